"""Which algorithm each block gets, within the budget. All times and prices are in this folder.

``planner`` is the place to start. It reads the ``methods`` that users choose, the ``table`` of
algorithms and the prices in ``machine``, and returns ``steps``.
"""
