"""The mathematics. Each algorithm counts its work, and leaves time and budgets to the planner."""
