"""What blocks lanes in generated traffic: stalled cars, badly parked cars and roadworks."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.routes import points
from milemark.scenarios.lane_survey import LARGEST_CAR, SMALLEST_CAR
from milemark.scene import AgentKind

WAY_ROUND = 4.6  # metres from a lane's centre to the road edge, on one side at least
CLEAR_POINTS = 8  # of the route before and after a place, which must have that room and no junction
APART = 45.0  # metres between places
CONE = (0.5, 0.5, 0.8)  # metres
CONE_SPACING = 2.5
TRIES = 8  # for each place


class Obstacles(NamedTuple):
    spawns: Array  # of `tables.Spawn`
    kind: Array
    size: Array  # [n, 3]


def _layout(near_side: int, random: np.random.Generator) -> list[tuple[float, ...]]:
    """Return one place's bodies: metres ahead and left of it, a turn, a kind and a size."""
    car = (AgentKind.VEHICLE, *random.uniform((*SMALLEST_CAR, 1.4), (*LARGEST_CAR, 1.9)))
    choice = random.integers(3)
    if choice == 0:  # stalled
        return [(0, random.uniform(-0.4, 0.4), random.uniform(-0.1, 0.1), *car)]
    if choice == 1:  # parked
        return [(0, near_side * random.uniform(1.0, 2.0), random.uniform(-0.1, 0.1), *car)]
    asides = near_side * np.array([1.2, 0.4, -0.4, -0.9, -0.9]) + random.uniform(-0.3, 0.3)
    return [
        (CONE_SPACING * (k - 2), aside, 0, AgentKind.OTHER, *CONE) for k, aside in enumerate(asides)
    ]


def draw_obstacles(
    spawns: Array, routes: Array, count: int, random: np.random.Generator
) -> Obstacles:
    """Return the bodies of up to `count` places, among the cars' `spawns` on these flat routes."""
    placed, bodies, taken = [], [], np.zeros((0, 2))
    for spawn in spawns[: count * TRIES]:
        route = routes[spawn["route_offset"] :][: spawn["route_size"]].reshape(-1, points.FIELDS)
        here = round(spawn["arc"] / points.SPACING)
        near = route[max(here - CLEAR_POINTS, 0) : here + CLEAR_POINTS]
        left, right = near[:, [points.LEFT_ROOM, points.RIGHT_ROOM]].min(axis=0)
        xy = np.array([spawn["x"], spawn["y"]])
        if (
            len(taken) == count
            or max(left, right) < WAY_ROUND
            or near[:, points.CROSSING].max() > points.IN_JUNCTION
            or (np.hypot(*(taken - xy).T) < APART).any()
        ):
            continue
        taken, heading = np.vstack([taken, xy]), np.arctan2(spawn["sin"], spawn["cos"])
        for ahead, aside, turn, *body in _layout(-1 if left >= right else 1, random):
            own = spawn.copy()
            own["x"] += ahead * spawn["cos"] - aside * spawn["sin"]
            own["y"] += ahead * spawn["sin"] + aside * spawn["cos"]
            own["cos"], own["sin"] = np.cos(heading + turn), np.sin(heading + turn)
            placed.append(own)
            bodies.append(body)
    table = np.array(bodies, np.float32).reshape(-1, 4)
    return Obstacles(np.array(placed, spawns.dtype), table[:, 0].astype(np.uint8), table[:, 1:])
