"""Proven bounds in polynomial time. docs/bounds.md gives the arguments."""
