"""Units of speed that formats use, in m/s."""

import re

KMH = 1 / 3.6
MPH = 0.44704
_SPEED = re.compile(r"([0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?)\s*([a-z/]*)")
SPEED_UNITS = {"m/s": 1.0, "mps": 1.0, "kmh": KMH, "km/h": KMH, "kph": KMH, "mph": MPH}


def speed_of(text: str, default_unit: float = 1.0) -> float | None:
    """Return a speed in m/s, from a number and perhaps its unit; None if it is neither."""
    match = _SPEED.fullmatch(text.strip().lower())
    if not match or (match[2] and match[2] not in SPEED_UNITS):
        return None
    return float(match[1]) * SPEED_UNITS.get(match[2], default_unit)
