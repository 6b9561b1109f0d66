"""Dynamic programming over only the sets that occur, along a tree of joins.

A block becomes a ``graph``. ``search`` starts from greedy ``orders``, and judges each tree by an
``outline`` of its tables; a huge block's ``neighbourhood`` is judged first. A ``run`` follows the
tree's ``instructions`` to fill the ``tables`` from the ``leaves``, and ``circuit`` reads marginals
and draws from them. All work is counted in *steps*, of which trying one pair of states takes three.
"""
