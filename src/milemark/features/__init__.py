"""Fixed-size, agent-centred arrays for training your own models."""
