"""What the exam's families share: units, roads, and ways to time others against the ego."""

from functools import cache
from itertools import count

from milemark.scenarios.authoring.curves import Curve
from milemark.scenarios.authoring.roads import WIDTH, Road
from milemark.scenarios.authoring.scenario import BODIES, Scenario

KMH = 1 / 3.6  # in m/s
START = 10.0  # metres along its lane at which the ego starts
LANE = WIDTH
CAR_LENGTH, CAR_WIDTH, _ = BODIES["car"].size
BEND_RADIUS, BEND_DEGREES = 180.0, 90.0  # metres, at which 70 km/h needs 2.1 m/s2
PLATOON_HEADWAY = 1.5  # seconds from one car's front to the next one's


def length_of(kind: str) -> float:
    return BODIES[kind].size[0]


def ahead_by(gap: float, kind: str = "car") -> float:
    """Return the `at` of a road user whose rear is `gap` metres ahead of the ego's front."""
    return START + (CAR_LENGTH + length_of(kind)) / 2 + gap


@cache  # cases that share a road share its packed map
def open_road(
    speed: float, lanes: int = 1, oncoming: int = 1, shoulder: float = 0.5, shape: str = "straight"
) -> Road:
    """Return a road with a limit of `speed` km/h that is straight, or bends left or right."""
    limit = speed * KMH
    length = 100 + 60 * limit
    if shape == "straight":
        return Road.straight(lanes, oncoming, length, speed_limit=limit, shoulder=shoulder)
    degrees = BEND_DEGREES if shape == "left" else -BEND_DEGREES
    return Road.curved(
        BEND_RADIUS, degrees, lanes, oncoming, 30, length, speed_limit=limit, shoulder=shoulder
    )


def run_up(speed: float, acceleration: float, metres: float) -> float:
    """Return the seconds to cover `metres` from rest, speeding up to at most `speed`."""
    if metres < speed**2 / (2 * acceleration):
        return float((2 * metres / acceleration) ** 0.5)
    return metres / speed + speed / (2 * acceleration)


def add_stream(
    test: Scenario,
    path: Curve,
    *,
    at: float,
    speed: float,
    first: float,
    last: float,
    platoon: int,
    gap: float,
) -> None:
    """Add cars that pass `at` from `first` seconds until `last`, and give way to nobody.

    They come in platoons, with `gap` seconds from the last of one to the first of the next.
    """
    for number in count():
        waves, place = divmod(number, platoon)
        time = first + waves * ((platoon - 1) * PLATOON_HEADWAY + gap) + place * PLATOON_HEADWAY
        if time > last:
            return
        test.add("car", path, at=at - speed * time, speed=speed)
