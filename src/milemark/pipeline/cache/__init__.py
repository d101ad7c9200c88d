"""The cache stage."""
