"""Families with another vehicle ahead on the open road."""

from milemark.scenarios.authoring.scenario import Scenario
from milemark.scenarios.exam.parts import (
    CAR_WIDTH,
    KMH,
    LANE,
    START,
    ahead_by,
    length_of,
    open_road,
)

CLOSE_UP = 20.0  # metres: the ego must come this near to where the one ahead ends up
FOLLOWING = 3.0  # seconds, added to that if it still moves
SIDE_GAP = LANE - CAR_WIDTH  # between two cars abreast


def standing_lead(speed: float, kind: str, offset: float) -> Scenario:
    """A vehicle stands in the only lane. The ego must come up to it."""
    road, gap = open_road(speed, oncoming=0), 25 + 5 * speed * KMH
    test = Scenario(road, seconds=20)
    test.ego(road.lane(), at=START, speed=speed * KMH, distance=gap - CLOSE_UP)
    test.obstacle(kind, road.lane(), at=ahead_by(gap, kind), offset=offset)
    return test


def slow_lead(speed: float, kind: str, slower: float) -> Scenario:
    """A slower vehicle is ahead in the only lane. The ego must catch up, and follow it."""
    road, lead, seconds = open_road(speed, oncoming=0), (speed - slower) * KMH, 20
    following = CLOSE_UP + FOLLOWING * lead
    gap = 1.5 * lead + 4 * slower * KMH
    test = Scenario(road, seconds)
    test.ego(road.lane(), at=START, speed=speed * KMH, distance=gap + lead * seconds - following)
    test.add(kind, road.lane(), at=ahead_by(gap, kind), speed=lead)
    return test


def braking_lead(speed: float, headway: float, braking: float) -> Scenario:
    """The car ahead, `headway` seconds away, brakes to a stop at `braking` m/s2."""
    road, pace, begins = open_road(speed, oncoming=0), speed * KMH, 1.0
    rests = pace * (headway + begins) + pace**2 / (2 * braking)
    test = Scenario(road, seconds=20)
    test.ego(road.lane(), at=START, speed=pace, distance=max(rests - CLOSE_UP, rests / 2))
    lead = test.add("car", road.lane(), at=ahead_by(headway * pace), speed=pace)
    lead.when(time=begins, speed=0, acceleration=braking)
    return test


def cut_in(speed: float, slower: float, lateral: float, ttc: float) -> Scenario:
    """A slower car cuts in at `lateral` m/s, and is in the way `ttc` seconds before a collision.

    It waits for the ego to come near, and later speeds up. An ego that hangs back cannot get far
    enough.
    """
    road, closing, seconds = open_road(speed, lanes=2, oncoming=0), slower * KMH, 26
    pace, gap = (speed - slower) * KMH, closing * (SIDE_GAP / lateral + ttc)
    head_start = 2 * closing
    test = Scenario(road, seconds)
    test.ego(road.lane(), at=START, speed=speed * KMH, distance=head_start + pace * seconds + 1)
    other = test.add("car", road.lane(1), at=ahead_by(gap + head_start), speed=pace)
    other.when(gap=gap, offset=-LANE, lateral_speed=lateral).when(time=9, speed=speed * KMH)
    return test


def cut_out(speed: float, headway: float, ttc: float) -> Scenario:
    """The van ahead swerves `ttc` seconds before a standing car, which it has hidden."""
    road, pace, swerves = open_road(speed, lanes=2, oncoming=0), speed * KMH, 2.0
    gap = pace * (headway + swerves + ttc) + length_of("van")
    test = Scenario(road, seconds=20)
    test.ego(road.lane(), at=START, speed=pace, distance=gap - CLOSE_UP)
    van = test.add("van", road.lane(), at=ahead_by(headway * pace, "van"), speed=pace)
    van.when(time=swerves, offset=LANE, lateral_speed=2.5)
    test.obstacle("car", road.lane(), at=ahead_by(gap))
    return test


def head_on(speed: float, other: float, ttc: float, overlap: float) -> Scenario:
    """An oncoming car drifts over, to `overlap` % of the ego's width. The shoulder is wide."""
    road, closing = open_road(speed, shoulder=2.5), (speed + other) * KMH
    against, gap = road.lane(-1), closing * (ttc + 1.5)
    behind = 300  # metres of road for the other to drive on along
    test = Scenario(road, seconds=15)
    test.ego(road.lane(), at=START + behind, speed=speed * KMH, distance=8 * speed * KMH)
    car = test.add("car", against, at=against.length - behind - ahead_by(gap), speed=other * KMH)
    car.when(gap=closing * ttc, offset=SIDE_GAP + CAR_WIDTH * overlap / 100, lateral_speed=1.5)
    return test
