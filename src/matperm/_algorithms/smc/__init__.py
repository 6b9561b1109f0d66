"""Unbiased estimates by sequential Monte Carlo."""
