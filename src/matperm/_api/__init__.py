"""The public functions: split the weights, run a method, combine its answers."""
