"""Scaling a block so that its lines sum to 1, by Sinkhorn or by belief propagation."""
