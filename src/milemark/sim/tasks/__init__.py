"""The tasks: how an episode starts and ends, its faults, and its reward."""
