"""Exact values, marginals, counts and draws.

``quick`` answers small blocks in one compiled loop. For each of the others, ``forecast`` takes the
cheapest of the algorithms' offers, ``budget`` refuses what is past a limit, and ``jobs`` runs it.

Each algorithm is a folder, to be read from its ``offer.py``:

- ``glynn``: a signed sum, for dense blocks.
- ``subsets``: dynamic programming over all sets of columns, for blocks with one short side.
- ``tree``: dynamic programming over the reachable sets, for sparse blocks and repeated lines.

The first two work on a ``dense`` matrix that is in ``balance``.
"""
