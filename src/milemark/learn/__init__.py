"""The policy network, its file, and behaviour cloning."""
