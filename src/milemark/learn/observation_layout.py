"""What each input of a driving policy means. A policy file records it, and is checked by it."""

from collections.abc import Sequence
from itertools import zip_longest

from milemark.base.errors import MilemarkError
from milemark.sim.config import SimConfig
from milemark.sim.kernels import observe, rays
from milemark.sim.observation import ACCELERATIONS, CONFLICT, EGO, LIGHT, PARTNER, RAY, ROAD

# By observation group: each column's name, and the quantity that its value is measured against.
Layout = dict[str, list[tuple[str, float]]]


def observation_layout(sim: SimConfig, groups: Sequence[str]) -> Layout:
    """Return the columns and scales that the simulator gives these groups."""
    speed = 1 / observe.PER_SPEED
    box = {"length": 2 / observe.PER_HALF_LENGTH, "width": 2 / observe.PER_HALF_WIDTH}
    goal = {"goal_distance": 1 / observe.PER_LOG_DISTANCE, "time_left": 1 / observe.PER_SECOND}
    place = dict.fromkeys(("x", "y"), sim.radius)
    road_place = dict.fromkeys(("x", "y"), sim.radius + observe.HALF_SEGMENT)
    manoeuvres = [f"{way} at {rate:g}" for rate in ACCELERATIONS for way in CONFLICT]
    declared = {
        "ego": (EGO, {"speed": speed} | box | goal),
        "partners": (PARTNER, place | {"vx": speed, "vy": speed} | box),
        "road": (ROAD, road_place | {"length": 2 * observe.HALF_SEGMENT, "speed_limit": speed}),
        "lights": (LIGHT, place),
        "rays": (RAY, dict.fromkeys(RAY, rays.GAP_SCALE)),
        "conflicts": (manoeuvres, {}),
    }
    return {
        group: [(column, float(scales.get(column, 1))) for column in columns]
        for group, (columns, scales) in declared.items()
        if group in groups
    }


def check_layout(what: object, recorded: Layout, present: Layout) -> None:
    """Refuse a policy that would be given other inputs than those that it learned from."""
    for group, columns in recorded.items():
        pairs = zip_longest(map(_describe, columns), map(_describe, present.get(group, [])))
        for number, (then, now) in enumerate(pairs):
            if then != now:
                raise MilemarkError(
                    f"{what} was trained on another observation: column {number} of {group} was "
                    f"{then or 'absent'}, and is now {now or 'absent'}. Train it again, or use "
                    "the release that wrote it."
                )


def _describe(column: tuple[str, float]) -> str:
    name, scale = column
    return f"{name} / {scale:.5g}"  # the digits that float32 is sure of
