"""Roads from parameters, scenarios, sweeps and sampled futures."""

import math
from dataclasses import replace

import numpy as np
import pytest
import shapely

from milemark import (
    Curve,
    MilemarkError,
    Road,
    Scenario,
    SimConfig,
    Simulator,
    Uniform,
    sample_futures,
    sweep,
)
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.filters.controlled import controlled_agents
from milemark.filters.tagging import track_tags
from milemark.metrics.outcomes import outcomes_of
from milemark.scene import Link, MapKind
from milemark.store.codec import encode_scene
from support.roads import APPROACH, FORK, ON, WAYS, along, road_scene

ROUTE = SimConfig(task="route", action_repeat=1)


def driven(scene, driver="idm"):
    """The outcome of the first driven agent, and the scene as it was played."""
    sim = Simulator([scene], ROUTE, record=True)
    drive(sim, BUILT_IN[driver])
    return outcomes_of(sim)[0].outcome, sim.played(0)


def test_a_curve_has_the_geometry_of_its_straights_and_arcs():
    curve = Curve([(0, 0), (50, 0)]).bend(20, 90).straight(10)
    assert curve.length == pytest.approx(60 + 10 * math.pi, abs=0.01)
    assert curve.point(curve.length + 5, offset=2)[:2] == pytest.approx((68, 35), abs=0.01)
    assert curve.heading(49) == pytest.approx(0, abs=1e-4)
    on_the_arc = (50 + 18 * math.sin(0.5), 20 - 18 * math.cos(0.5))
    assert curve.locate(on_the_arc) == pytest.approx((60, 2), abs=0.02)
    assert curve.meets(Curve([(20, -5), (20, 5)])) == pytest.approx(20, abs=0.06)


@pytest.mark.parametrize(
    ("road", "start", "end", "tag"),
    [
        (Road.curved(40, -90, lanes=2, before=20, after=300), 1, 1, "right"),
        (Road.junction(9, 40), "south", "west", "left"),
        (Road.junction(9, 40, stop_signs=["east"]), "east", "north", "right"),
        (Road.roundabout(12, 30), "south", "west", "left"),
        (Road.merge(speed_limit=25), "ramp", "end", "straight"),
    ],
)
def test_idm_gets_through_each_kind_of_road_whose_edges_have_it_on_their_left(
    road, start, end, tag
):
    route = road.route(start, end)
    test = Scenario(road, seconds=25)
    test.ego(route, at=5, speed=8, distance=min(route.length - 10, 360 if start == "ramp" else 120))
    scene = test.scene("through")
    assert driven(scene)[0] == "success"
    assert track_tags(scene) == {0: [tag]}
    lines = {kind: np.flatnonzero(scene.map.kind == kind) for kind in MapKind}
    lanes = shapely.MultiLineString([scene.map.polyline(i)[:, :2] for i in lines[MapKind.LANE]])
    for edge in (Curve(scene.map.polyline(i)) for i in lines[MapKind.ROAD_EDGE]):
        inside, outside = shapely.points(edge.point([edge.length / 2] * 2, [1, -1])[:, :2])
        assert lanes.distance(inside) < lanes.distance(outside)


def test_neighbours_are_linked_only_if_they_run_the_same_way():
    road = Road.straight(lanes=2, oncoming=2).scene.map
    left = {(road.id[a], road.id[b]) for a, b, link in road.links if link == Link.LEFT}
    assert left == {(0, 1), (-2, -1)}


def test_a_driver_that_ignores_a_stop_sign_fails():
    road = Road.junction(length=60, stop_signs=["south"])
    test = Scenario(road, seconds=20)
    test.ego(road.route("south", "north"), speed=10, distance=90)
    assert driven(test.scene("sign"), "blind")[0] == "stop_sign"


@pytest.mark.parametrize("speed", [8, 14])
def test_a_cut_in_begins_at_its_gap_however_fast_the_ego_comes(speed):
    road = Road.straight(lanes=2, speed_limit=speed)
    test = Scenario(road, seconds=20)
    test.ego(road.lane(0), at=10, speed=speed, distance=50)
    test.add("bus", road.lane(1), at=70, speed=4).when(gap=15, offset=-3.5)
    agents = driven(test.scene("cut"), "blind")[1].agents
    begins = np.flatnonzero(agents.velocity[1, :, 1] < -0.5)[0] - 1
    gap = np.diff(agents.position[:, begins, 0])[0] - (12 + 4.6) / 2
    assert 15 - 0.1 * speed < gap <= 15


def test_traffic_heeds_an_obstacle_and_is_not_under_test():
    road = Road.straight(lanes=2)
    test = Scenario(road, seconds=20)
    test.traffic("van", road.lane(1), at=10, speed=10)
    test.obstacle("barrier", road.lane(1), at=80)
    test.ego(road.lane(0), at=10, speed=10, distance=100)
    scene = test.scene("beside")
    assert controlled_agents(scene).tolist() == [2]
    assert 65 < driven(scene)[1].agents.position[0, -1, 0] + scene.origin[0] < 77


def test_a_scenario_on_any_map_is_placed_in_its_source_coordinates():
    lanes = [line._replace(points=line.points + 5e5) for line in FORK]
    road = Road(road_scene([], lanes))
    route = road.route((5e5 - 50, 5e5), (5e5 + 20, 5e5 + 100))
    assert route.length == pytest.approx(50 + 10 * math.pi + 80, abs=0.1)
    test = Scenario(road)
    test.ego(route, speed=8, distance=100)
    outcome, played = driven(test.scene("far"))
    assert (outcome, played.derived_from) == ("success", "road")
    assert played.agents.position[0, -1, 0] + played.origin[0] == pytest.approx(5e5 + 20, abs=0.1)


def alone(speed=10.0, kind="car"):
    test = Scenario(Road.straight(length=100), seconds=1)
    test.ego(test.road.lane(), speed=speed, distance=5, kind=kind)
    return test


def test_a_sweep_gives_every_combination_or_repeatable_draws():
    ids = [scene.id for scene in sweep(alone, speed=[1, 2.5], kind="van")]
    assert ids == ["alone-speed=1-kind=van", "alone-speed=2.5-kind=van"]

    def speeds(samples, seed):
        scenes = sweep(alone, samples=samples, seed=seed, speed=Uniform(5, 9))
        return [scene.agents.velocity[0, 0, 0] for scene in scenes]

    assert len(set(drawn := speeds(6, 0))) == 6
    assert all(5 <= speed <= 9 for speed in drawn)
    assert speeds(3, 0) == drawn[:3] != speeds(3, 1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: t.add("tram", t.road.lane()), "'tram' is not one of car"),
        (lambda t: t.add("car", t.road.lane(), at=150), "at is 150"),
        (lambda t: t.add("car", t.road.lane(), speed=math.nan), "speed is nan"),
        (lambda t: t.add("car", t.road.lane(), name="ego"), "Two road users"),
        (lambda t: t.add("car", t.road.lane()).when(time=1, gap=2, speed=0), "exactly one"),
        (lambda t: t.add("car", t.road.lane()).when(arrival=1, speed=0), "point goes with"),
        (lambda t: t.add("car", t.road.lane()).when(time=1), "a speed or an offset"),
        (lambda t: t.road.lane(3), "no lane 3. It has 0, -1"),
        (lambda t: t.road.route(0, -1), "No lanes lead"),
        (lambda t: Road.junction().route("south", "up"), "names are south, east"),
        (lambda t: Scenario(t.road).scene("empty"), "has no ego"),
        (lambda t: Scenario(t.road).ego(t.road.lane(), distance=200), "has only 100"),
        (lambda t: sweep(alone, speed=[-1]), "alone-speed=-1: speed is -1"),
        (lambda t: sweep(alone, speed=Uniform(1, 2)), "needs `samples`"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(MilemarkError, match=message):
        mistake(alone())


def test_sampled_futures_take_every_branch_and_know_nothing_of_the_logs_future():
    def log(later_speed):
        speeds = np.where(np.arange(61) <= 10, 10.0, later_speed)
        cars = [along(WAYS[ON], 100, speeds), along(APPROACH, 60, 0.0, aside=-3)]
        return replace(road_scene(cars, FORK, ego=0), current_time_index=10)

    futures = sample_futures(log(10.0), count=12, seconds=15)
    others = sample_futures(log(2.0), count=12, seconds=15)
    assert list(map(encode_scene, futures)) == list(map(encode_scene, others))
    assert {track_tags(scene)[0][0] for scene in futures} == {"straight", "left", "right"}
    first = futures[0]
    assert (first.steps, first.derived_from, controlled_agents(first).tolist()) == (
        151,
        "road",
        [0],
    )
    assert first.agents.position[0, 0, 0] + first.origin[0] == pytest.approx(-40)
    assert first.agents.valid[1].all()
    assert (driven(first)[0], first.missions[0].distance > 70) == ("success", True)
