"""Marginals and draws from a Markov chain on assignments."""
