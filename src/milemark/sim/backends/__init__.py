"""Launching the kernels, on the CPU or on CUDA."""
