"""The kernels that write observations. `sim/observation.py` declares their groups."""
