"""Contact tests and the spatial grid, as Numba functions."""
