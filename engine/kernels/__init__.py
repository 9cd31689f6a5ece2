"""Loops for the CPU, which Numba compiles for the processor at hand. A GPU needs none of them."""
