"""The pieces of the kernels. Each handles one row or slot, for the CPU and for CUDA alike."""
