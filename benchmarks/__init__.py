"""Measurements beside other libraries. ``python -m benchmarks`` rebuilds docs/benchmarks.md."""
