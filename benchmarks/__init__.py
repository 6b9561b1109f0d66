"""Measurements beside other libraries. ``python -m benchmarks`` rebuilds docs/benchmarks.md."""

import os

# A first call must compile, or else the timed calls that follow it might be interpreted.
os.environ.setdefault("MATPERM_INTERPRET", "0")
