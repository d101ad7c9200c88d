"""Each tag's rule, on a case that has it and a near one that has not."""

import math

import numpy as np
import pytest

from milemark.filters.tagging import track_tags
from milemark.filters.tags import TAGS
from milemark.scene import SignalState
from support.logs import car
from support.roads import FORK, LEFT, ON, along, bend, lane, road_scene, straight, through_fork

STEPS = 61
TWO_LANES = [lane(n, straight((-50, y), (200, y))) for n, y in enumerate((0, 3.6))]
RED, GREEN = SignalState.STOP, SignalState.GO


def turning(degrees):
    arc = bend((0, 0), 0, 8, degrees)
    way = np.array([math.cos(math.radians(degrees)), math.sin(math.radians(degrees))])
    path = np.vstack([straight((-10, 0), (-0.5, 0)), arc, arc[-1] + 100 * way])
    return road_scene([along(path, speed=8)])


def steady(x=0.0, y=0.0, heading=0.0, speed=10.0, **options):
    return car(x, y, heading, speed, steps=STEPS, **options)


def left_turn(other, light=GREEN):
    return road_scene([through_fork(LEFT, before=15, speed=8), other], FORK, {LEFT: light})


def shifting(start, old, new):
    """Moves sideways between 10 and 40 m on."""
    corners = [(start, old), (start + 10, old), (start + 40, new), (start + 150, new)]
    return along(np.array(corners))


def behind(loss, y=0.0):
    speed = 10 - loss * np.clip((np.arange(STEPS) - 10) / 15, 0, 1)
    return road_scene([steady(), along(straight((30, y), (200, y)), speed=speed)])


def at_light(speeds, states, before=20.0):
    speed = np.interp(np.arange(STEPS), [0, 30, 60], speeds)
    lights = {ON: np.where(np.arange(STEPS) < 25, *states)}
    return road_scene([through_fork(ON, before, speed)], FORK, lights)


def by_pedestrian(aside):
    return road_scene([steady(), steady(30, aside, speed=0, kind=2)])


# Two lanes in a row, whose link the map lacks, with a third beside them.
UNLINKED = [
    lane(5, straight((-50, 0), (20, 0))),
    lane(6, straight((23, 0), (200, 0))),
    TWO_LANES[1],
]
CASES = {
    "straight": (turning(44), [turning(46)]),
    "left": (turning(46), [turning(44), turning(-46), turning(152)]),
    "right": (turning(-46), [turning(-44), turning(46), turning(-152)]),
    "u_turn": (turning(152), [turning(148)]),
    "unprotected_left": (
        left_turn(steady(60, 4, math.pi)),
        [
            left_turn(steady(60, 4, math.pi), SignalState.ARROW_GO),
            left_turn(steady(60, 4, math.pi, speed=0)),
            left_turn(steady(160, 4, math.pi)),
            left_turn(steady(-40, 4)),
        ],
    ),
    "lane_change": (
        road_scene([shifting(0, 0, 3.6)], TWO_LANES),
        [
            road_scene([shifting(0, 0, 1.5)], TWO_LANES),
            road_scene([through_fork(LEFT)], FORK),
            road_scene([steady()], UNLINKED),
        ],
    ),
    "cut_in": (
        road_scene([steady(), shifting(20, 3.6, 0)], TWO_LANES),
        [
            road_scene([steady(), shifting(28, 3.6, 0)], TWO_LANES),
            road_scene([steady(), shifting(20, 0, 3.6)], TWO_LANES),
        ],
    ),
    "lead_brakes": (behind(3.2), [behind(2.8), behind(3.2, y=3.6)]),
    "stops_at_light": (
        at_light([8, 0, 0], (RED, RED)),
        [
            at_light([8, 1, 1], (RED, RED)),
            at_light([8, 0, 0], (GREEN, GREEN)),
            at_light([8, 0, 0], (RED, RED), before=45),
        ],
    ),
    "starts_at_light": (
        at_light([0, 0, 6], (RED, GREEN)),
        [at_light([0, 0, 6], (RED, RED)), at_light([3, 3, 6], (RED, GREEN))],
    ),
    "near_pedestrian": (by_pedestrian(5.9), [by_pedestrian(6.1)]),
    "high_speed": (road_scene([steady(speed=20.1)]), [road_scene([steady(speed=19.9)])]),
}


@pytest.mark.parametrize("tag", TAGS)
def test_a_tag_is_found_in_its_case_and_not_in_those_near_it(tag):
    case, near_ones = CASES[tag]
    assert tag in track_tags(case)[0]
    assert [tag in track_tags(near)[0] for near in near_ones] == [False] * len(near_ones)


def test_only_vehicles_and_cyclists_that_move_have_tags():
    movers = [steady(speed=0.3), steady(y=10, kind=2), steady(y=20, kind=3)]
    assert track_tags(road_scene(movers)) == {2: ["straight"]}
    assert track_tags(road_scene([], FORK)) == {}


def test_a_box_that_flips_round_or_a_gap_in_the_log_is_no_turn():
    flipped = steady()
    flipped.heading[30:] = math.pi
    gapped = steady(y=10, heading=2.0, invalid=[0, 1, *range(20, 30), 60])
    assert track_tags(road_scene([flipped, gapped])) == {0: ["straight"], 1: ["straight"]}


def test_a_box_that_spins_almost_on_the_spot_has_no_direction():
    spinning = steady(speed=0.5)
    spinning.heading[:] = np.linspace(0, 3, STEPS)
    assert track_tags(road_scene([spinning])) == {0: []}
