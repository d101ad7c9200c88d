"""Units of speed that formats use, in m/s."""

KMH = 1 / 3.6
MPH = 0.44704
