"""Exact values, marginals, counts and draws. Each algorithm's folder starts at ``candidate.py``.

- ``glynn`` is a signed sum, for dense blocks.
- ``subsets`` is dynamic programming over all sets of columns, for blocks with one short side.
- ``tree`` is dynamic programming over the reachable sets, for sparse blocks and repeated lines.
- ``planar`` is Kasteleyn's determinant, for blocks that can be drawn in the plane.
- ``rooks`` is inclusion and exclusion, for equal weights with few forbidden pairs.
- ``signed`` is Glynn's formula for negative and complex entries. It has no candidate.
- ``simplify`` changes weights within rounding, so that a block falls into easier pieces.

The first two work on a scaled ``dense`` matrix, and ``quick`` runs them on many small blocks in one
compiled loop. ``unsplit`` does so for members with no zeros, straight from their weights.
Counts use the arithmetic of ``modular``.
"""
