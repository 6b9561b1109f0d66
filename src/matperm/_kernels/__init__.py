"""How kernels are compiled, and the vectors, containers and random numbers that they share."""
