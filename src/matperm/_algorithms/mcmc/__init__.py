"""Thermodynamic integration, marginals and draws from a Markov chain on assignments."""
