"""Exact values, marginals, counts and draws.

``quick`` and ``quick_counts`` answer small blocks in compiled loops. For each of the others,
``forecast`` takes the cheapest ``offer``, ``budget`` refuses what is past a limit, and ``jobs``
runs it. One more offer may come from ``simplify``, whose block falls into ``pieces``.

Each algorithm is a folder, to be read from its ``offer.py``:

- ``glynn``: a signed sum, for dense blocks.
- ``subsets``: dynamic programming over all sets of columns, for blocks with one short side.
- ``tree``: dynamic programming over the reachable sets, for sparse blocks and repeated lines.

The first two work on a ``dense`` matrix that is in ``balance``. Counts take ``integers``
through ``modular`` arithmetic.
"""
