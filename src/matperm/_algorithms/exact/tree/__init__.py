"""Dynamic programming over only the sets that occur, along a tree of joins.

A block becomes a ``graph``. ``search`` starts from greedy ``orders`` and prices each tree by its
``outline``. A ``run`` fills the ``tables``, and ``circuit`` reads marginals and draws from them.
"""
