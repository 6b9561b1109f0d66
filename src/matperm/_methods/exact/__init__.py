"""Exact values, marginals, counts and draws for one block."""
