"""Families in which the ego must get round something that stands in its lane."""

import numpy as np

from milemark.scenarios.authoring.roads import Road
from milemark.scenarios.authoring.scenario import Scenario
from milemark.scenarios.exam.parts import CAR_WIDTH, KMH, LANE, START, add_stream, open_road

BEYOND = 25.0  # metres past the obstacle that the ego must reach
TAPER, CONE_SPACING = 20.0, 4.0  # metres
WRECK_DEGREES = 35.0


def _blocked(road: Road, speed: float, seconds: float, length: float = 0) -> tuple[Scenario, float]:
    """Return a scenario whose ego must pass an obstacle of some length, and where that begins."""
    approach = 30 + 4 * speed * KMH
    test = Scenario(road, seconds)
    test.ego(road.lane(), at=START, speed=speed * KMH, distance=approach + length + BEYOND)
    return test, START + approach


def _two_lanes(speed: float, way_round: str, shape: str = "straight") -> Road:
    same_way = way_round == "same_way"
    return open_road(speed, lanes=1 + same_way, oncoming=int(not same_way), shape=shape)


def parked_car(speed: float, road: str, intrusion: float) -> Scenario:
    """A badly parked car reaches `intrusion` metres into the ego's way."""
    test, at = _blocked(open_road(speed, shoulder=1.0, shape=road), speed, seconds=25)
    test.obstacle("car", test.road.lane(), at=at, offset=intrusion - CAR_WIDTH)
    return test


def stalled_vehicle(speed: float, road: str, way_round: str, kind: str) -> Scenario:
    """A car, a bus or a slewed wreck blocks the lane, and the next lane is free."""
    test, at = _blocked(_two_lanes(speed, way_round, road), speed, seconds=30)
    if kind == "wreck":
        test.obstacle("car", test.road.lane(), at=at, offset=-0.3, degrees=WRECK_DEGREES)
    else:
        test.obstacle(kind, test.road.lane(), at=at)
    return test


def roadworks(speed: float, way_round: str, length: float) -> Scenario:
    """A taper of cones closes the lane for `length` metres, and the next lane is free."""
    test, at = _blocked(_two_lanes(speed, way_round), speed, 35, TAPER + length)
    lane, edge = test.road.lane(), LANE / 2 - 0.3
    for along in np.arange(0, TAPER + length + 0.1, CONE_SPACING):
        test.obstacle("cone", lane, at=at + along, offset=edge * (2 * min(along / TAPER, 1) - 1))
    test.obstacle("barrier", lane, at=at + TAPER + 2, offset=-0.3)
    return test


def overtaking(speed: float, kind: str, gap: float) -> Scenario:
    """A stalled vehicle blocks the lane, and oncoming platoons leave `gap` seconds between them."""
    seconds = 45
    test, at = _blocked(open_road(speed), speed, seconds)
    test.obstacle(kind, test.road.lane(), at=at)
    against, pace = test.road.lane(-1), speed * KMH
    first = (at - START) / pace - 2
    add_stream(
        test,
        against,
        at=against.length - at,
        speed=pace,
        first=first,
        last=seconds,
        platoon=4,
        gap=gap,
    )
    return test
