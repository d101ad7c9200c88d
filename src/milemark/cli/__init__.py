"""The milemark command."""
