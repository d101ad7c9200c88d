"""params.yaml: its schema, its presets, and reading and writing it."""
