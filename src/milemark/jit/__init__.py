"""Compiling with Numba: the kernel cache, and SIMD vectors."""
