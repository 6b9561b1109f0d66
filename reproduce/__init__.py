"""Reproduces the paper: ``python -m reproduce`` rebuilds docs/paper.md and its pictures."""
