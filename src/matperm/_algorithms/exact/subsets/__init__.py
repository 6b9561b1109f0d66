"""Dynamic programming over all sets of the shorter side's lines."""
