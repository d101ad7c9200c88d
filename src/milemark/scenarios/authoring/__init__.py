"""Scenarios that need no log: curves, roads, road users with triggers, and sweeps."""
