"""Routes matched to logs, as the simulator gives them to its drivers."""

import numpy as np
import pytest
from shapely import LineString, distance, points

from milemark import SimConfig, Simulator
from milemark.routes.builder import Fit
from support.driving import assert_same
from support.logs import car
from support.roads import (
    FORK,
    LEFT,
    ON,
    RIGHT,
    WAYS,
    along,
    bend,
    lane,
    road_scene,
    straight,
    through_fork,
)

ROUTE = SimConfig(task="route")


def route_of(log):
    """The first agent's route in source coordinates, and its fit."""
    sim = Simulator([log], ROUTE, agents=[[0]])
    return sim.view(0).routes[0] + log.origin[:2], sim.route_fits[0]


def furthest(xy, line):
    return distance(points(xy), LineString(line)).max()


@pytest.mark.parametrize("way", [ON, LEFT, RIGHT])
def test_at_a_fork_the_route_takes_the_centre_of_the_lane_that_the_log_takes(way):
    route, fit = route_of(road_scene([through_fork(way, aside=0.7)], FORK))
    assert fit == Fit.ON_LANES
    assert furthest(route[:140], WAYS[way]) < 0.05
    assert np.hypot(*np.diff(route, axis=0).T) == pytest.approx(2, abs=0.01)


def test_past_the_logs_end_a_route_takes_seeded_random_successors():
    def way_taken(name):
        log = road_scene([through_fork(ON, before=80, speed=3)], FORK, agent_ids=[name])
        route, _ = route_of(log)
        (way,) = (way for way, line in WAYS.items() if furthest(route[:100], line) < 0.05)
        return way

    ways = [way_taken(name) for name in range(20)]
    assert set(ways) == {ON, LEFT, RIGHT}
    assert [way_taken(name) for name in range(20)] == ways


def test_past_the_last_lane_a_route_goes_straight_on():
    line = bend((0, 0), 0, 40, 90)
    route, _ = route_of(road_scene([along(line, 0, 5)], [lane(1, line)]))
    assert route[-1, 1] > 200
    assert furthest(route[:70], [*line, (40, 500)]) < 1


def test_a_lane_change_is_made_where_the_log_makes_it():
    lanes = [
        lane(1, straight((-20, 0), (400, 0)), left=[2]),
        lane(2, straight((-20, 3.6), (400, 3.6)), right=[1]),
    ]
    x = np.arange(0.0, 200)
    line = np.column_stack([x, 1.8 - 1.8 * np.cos(np.pi * np.clip((x - 40) / 40, 0, 1))])
    route, fit = route_of(road_scene([along(line, steps=131)], lanes))
    assert fit == Fit.ON_LANES
    assert route[route[:, 0] < 35, 1] == pytest.approx(0, abs=0.01)
    assert route[route[:, 0] > 85, 1] == pytest.approx(3.6, abs=0.01)
    assert furthest(route[:90], line) < 0.5
    assert np.abs(np.diff(route[:, 1])).max() < 0.5


@pytest.mark.parametrize(
    "lanes",
    [[], [lane(1, straight((90, 1), (-20, 1)))], [lane(1, straight((0, 1), (90, 1)), subtype=3)]],
    ids=["no lanes", "an oncoming lane", "a bike lane"],
)
def test_where_no_lane_fits_a_route_follows_the_smoothed_log(lanes):
    line = np.vstack([straight((0, 0), (29.5, 0)), bend((30, 0), 0, 25, -90)])
    mover = along(line)
    mover.position[:, 1] += np.random.default_rng(0).normal(0, 0.08, 61)
    route, fit = route_of(road_scene([mover], lanes))
    assert fit == Fit.OFF_LANES
    assert furthest(route[1:29], line) < 0.2


def test_a_log_that_turns_into_a_car_park_is_partly_on_lanes():
    line = np.vstack([straight((0, 0), (49.5, 0)), bend((50, 0), 0, 10, -90), [(60, -60)]])
    log = road_scene([along(line, aside=0.5, steps=101)], [lane(1, straight((-9, 0), (300, 0)))])
    route, fit = route_of(log)
    assert fit == Fit.PARTLY
    assert route[:15, 1] == pytest.approx(0, abs=0.01)
    assert furthest(route[:50], line) < 0.8


def test_a_car_that_never_moves_has_a_route_along_its_lane():
    route, fit = route_of(road_scene([through_fork(ON, before=100, speed=0)], FORK))
    assert fit == Fit.ON_LANES
    assert furthest(route[:45], WAYS[ON]) < 0.01


def first_observation(way, lanes, speed=8.0, steps=91, ends=91):
    speeds = np.concatenate([[8, 8], np.broadcast_to(speed, steps - 2)])
    me = through_fork(way, 20, speeds, steps=steps, aside=0.3, invalid=range(ends, steps))
    others = [through_fork(ON, 5, 4, steps=steps), car(9, -20, np.pi / 2, 5, steps=steps)]
    log = road_scene([me, *others], lanes, {way: 4} if lanes else {})
    return Simulator([log], ROUTE, agents=[[0]]).observe()


@pytest.mark.parametrize(("way", "lanes"), [(LEFT, FORK), (ON, FORK), (ON, ())])
@pytest.mark.parametrize(
    "future",
    [
        {"speed": 14.0},
        {"speed": np.interp(np.arange(89), [0, 15, 40, 60], [8, 0, 0, 12])},
        {"ends": 50},
        {"steps": 55},
        {"steps": 201},
    ],
    ids=["faster", "with a stop", "a shorter log", "a shorter scene", "a longer scene"],
)
def test_the_timing_and_length_of_the_future_change_no_first_observation(way, lanes, future):
    assert_same(first_observation(way, lanes, **future), first_observation(way, lanes), atol=1e-4)
