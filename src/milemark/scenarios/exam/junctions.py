"""Families in which routes cross or join."""

import math
from functools import cache

from milemark.scenarios.authoring.layouts import ARMS
from milemark.scenarios.authoring.roads import Road
from milemark.scenarios.authoring.scenario import Scenario
from milemark.scenarios.exam.parts import KMH, PLATOON_HEADWAY, add_stream, run_up

BEYOND = 25.0  # metres past the conflict that the ego must reach
APPROACH = 5.0  # seconds from the conflict, at its speed, at which the ego starts
WAITING = 35.0  # seconds of a case in which the ego waits for a gap
PULLING_AWAY, AT_SPEED = 4.0, 2.5  # m/s2 of a crossing car, and its seconds at full speed
CIRCULATING = 2.5  # m/s2 sideways, of the cars in a roundabout
_EXITS = {"right": "east", "straight": "north", "left": "west"}


@cache
def _junction(limit: float, radius: float = 12.0, stop_signs: tuple[str, ...] = ()) -> Road:
    return Road.junction(radius, 50 + WAITING * limit * KMH, stop_signs, speed_limit=limit * KMH)


@cache
def _merge(limit: float) -> Road:
    return Road.merge(
        length=250 + WAITING * limit * KMH, taper=4 * limit * KMH, speed_limit=limit * KMH
    )


@cache
def _roundabout(radius: float) -> Road:
    return Road.roundabout(radius, length=400, speed_limit=30 * KMH)


def crossing_car(speed: float, side: str, other: float) -> Scenario:
    """At a junction without signs, a car crosses at `other` km/h, timed to meet the ego."""
    road, pace = _junction(speed), other * KMH
    route = road.route("south", "north")
    across = road.route("west", "east") if side == "left" else road.route("east", "west")
    metres = pace**2 / (2 * PULLING_AWAY) + AT_SPEED * pace
    seconds, meeting = run_up(pace, PULLING_AWAY, metres), route.meets(across)
    approach = (seconds + 1) * speed * KMH
    test = Scenario(road, seconds=22)
    test.ego(route, at=meeting - approach, speed=speed * KMH, distance=approach + BEYOND)
    car = test.add("car", across, at=across.meets(route) - metres)
    car.when(arrival=seconds, point=route.point(meeting), speed=pace, acceleration=PULLING_AWAY)
    return test


def _into_a_stream(
    road: Road, goes: str, stream: tuple[str, str], pace: float, gap: float, first: float
) -> Scenario:
    """The ego comes from the south, and must cross or join a stream that never ends."""
    route, path = road.route("south", goes), road.route(*stream)
    limit = float(road.scene.map.speed_limit.max())
    test = Scenario(road, WAITING)
    approach = APPROACH * limit
    test.ego(route, at=route.meets(path) - approach, speed=limit, distance=approach + BEYOND)
    add_stream(
        test, path, at=path.meets(route), speed=pace, first=first, last=WAITING, platoon=5, gap=gap
    )
    return test


def turn_across(speed: float, radius: float, gap: float) -> Scenario:
    """The ego turns left across oncoming platoons that leave `gap` seconds between them."""
    road = _junction(speed, radius)
    return _into_a_stream(road, "west", ("north", "south"), speed * KMH, gap, APPROACH - 1.5)


def stop_sign(speed: float, turn: str, gap: float) -> Scenario:
    """The ego has a stop sign, and must cross or join platoons that come from its left."""
    road = _junction(speed, stop_signs=("south", "north"))
    return _into_a_stream(road, _EXITS[turn], ("west", "east"), speed * KMH, gap, APPROACH - 1.5)


def roundabout(radius: float, leave: int, gap: float) -> Scenario:
    """The ego enters between circulating platoons, and takes exit number `leave`."""
    pace = math.sqrt(CIRCULATING * radius)
    road = _roundabout(radius)
    return _into_a_stream(road, ARMS[leave], ("west", "east"), pace, gap, APPROACH - 1.0)


def merge(speed: float, platoon: int, gap: float) -> Scenario:
    """The ego's ramp ends in dense traffic, with a car abreast of it. Nobody makes room."""
    road, pace = _merge(speed), speed * KMH
    route, main = road.route("ramp", "end"), road.route("main", "end")
    joins, approach = road.lane(20).length, 40 + 6 * pace
    test = Scenario(road, WAITING)
    test.ego(route, at=joins - approach, speed=pace, distance=approach + BEYOND)
    add_stream(
        test,
        main,
        at=road.lane(0).length,
        speed=pace,
        first=approach / pace - PLATOON_HEADWAY,
        last=WAITING + 2,
        platoon=platoon,
        gap=gap,
    )
    return test
