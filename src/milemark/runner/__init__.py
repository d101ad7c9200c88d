"""The folder that a pipeline runs in: its settings, its graph and its runs."""
