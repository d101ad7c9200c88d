"""Closed-loop scores."""
