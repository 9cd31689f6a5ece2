"""The inner loops. Numba compiles those for a CPU, and Triton the one for a GPU."""
