"""The loop correction to the modified Bethe permanent; docs/theory.md derives it.

To second order, the loops that belief propagation misses add -½ log det(I - J), where J is the
Jacobian of a parallel sweep at the fixed point. Eliminating the edges leaves a symmetric matrix
with a 3 x 3 block for each node. Its pivots are saturated, so that no soft mode diverges, and the
marginals come from running each step backwards.
"""
