"""The rules of endurance that both scoring and comparing apply. They need no simulator."""

from collections.abc import Sequence

import numpy as np

from milemark.base.arrays import Array

# A driver creeps if a larger share of its cars is stuck, or it covers a smaller share of IDM's km.
MAX_STUCK, MIN_DISTANCE = 0.5, 0.5
# It is lawless above so many. Speeding counts once a second, and the wrong side once in 6 m.
MAX_VIOLATIONS_PER_KM = 1.0
MIN_MAPS = 10  # from so many on, intervals resample maps, since one map's worlds are alike


def map_of(world_id: str) -> str:
    """Return the id of the scene on whose map a world, named MAP~trafficSEED, was generated."""
    return world_id.rpartition("~")[0]


def independent_units(worlds: Sequence[str]) -> Array:
    """Return, for each world id, the number of the unit that it is resampled with."""
    maps, numbers = np.unique([map_of(world) for world in worlds], return_inverse=True)
    return numbers if len(maps) >= MIN_MAPS else np.arange(len(worlds))


def creeps(stuck_share: float, metres: float, idm_metres: float) -> bool:
    """Return whether a driver avoids incidents by hardly driving, beside IDM on the same worlds."""
    return bool(stuck_share > MAX_STUCK or metres < MIN_DISTANCE * idm_metres)


def is_lawless(violations: float, metres: float) -> bool:
    """Return whether a driver's distance is no lawful one, so that it may not count."""
    return bool(violations > MAX_VIOLATIONS_PER_KM * metres / 1000)
