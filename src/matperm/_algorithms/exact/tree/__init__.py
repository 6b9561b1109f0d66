"""Dynamic programming over only the sets that occur, along a tree of joins.

A block becomes a ``graph``. ``search`` starts from greedy ``orders``, and judges each tree by an
outline of its tables. A ``run`` fills the ``tables``, and ``circuit`` reads marginals and draws
from them. All work is counted in *steps*, of which trying one pair of states takes three.
"""
