"""The simulator's tables: the map bank that stays on the device, and the pool of worlds."""
