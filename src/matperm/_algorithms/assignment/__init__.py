"""The heaviest assignments of a block, and the scaling that the duals of the best one give."""
