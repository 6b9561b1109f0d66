"""A second-order step on the fixed-point equations, for blocks on which sweeps crawl.

Near ties, degenerate optima and optima on the boundary all leave the sweeps a mode that barely
moves. Newton's method, on the logs of the messages, takes every such mode at once. A message
depends only on its sender's three sums and on the reply along its own edge, so each edge is
eliminated locally, and a sparse system in at most three unknowns a node remains.
"""
