"""The default method: for each block, the best answer that the budget allows."""
