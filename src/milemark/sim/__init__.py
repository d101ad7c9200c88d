"""The simulator: kernels, the CPU launcher, the expert and the baselines."""
