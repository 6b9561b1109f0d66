"""Which algorithm each block gets, within the budget."""
