"""Synthetic driving logs."""
