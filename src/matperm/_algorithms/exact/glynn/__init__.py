"""Glynn's formula: a signed sum over the signs of one side's lines, in little memory."""
