"""The maximum-weight assignment of a block, and the scaling that its duals give."""
