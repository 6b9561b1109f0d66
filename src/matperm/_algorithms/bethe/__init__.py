"""The Bethe and modified Bethe permanents, by belief propagation."""
