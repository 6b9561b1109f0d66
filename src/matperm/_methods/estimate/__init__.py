"""Unbiased estimates, and the Markov chain behind their marginals and near-exact draws."""
