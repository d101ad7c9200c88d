"""The stages of a workspace of traces: trajectories that were recorded elsewhere."""
