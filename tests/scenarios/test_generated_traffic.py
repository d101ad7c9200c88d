"""Worlds of generated traffic, and the survey of the lanes that they use."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from benchmarks.device_checks import Cruiser
from shapely import LineString, MultiLineString, distance, points

import milemark
from milemark import MilemarkError, SimConfig, Simulator, TrafficConfig, generate_traffic
from milemark.scenarios.lane_survey import Obstacle
from milemark.scenarios.traffic import NoTraffic, TrafficMap
from milemark.scene import Signals, SignalState
from support.driving import assert_same, coast
from support.real_data import WAYMO, needs_waymo
from support.roads import bend, edge, lane, road_scene, straight

ROUTE = SimConfig(task="route")
ORDERLY = TrafficConfig(cars=12, erratic=0, pedestrians=0, signals=1)


def crossroads():
    """Four arms of 150 m with a lane each way. Cars go straight on or turn right."""
    lanes = []
    for arm in range(4):
        angle = arm * np.pi / 2
        turned = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        lanes += [
            lane(
                10 + arm, straight((-160, -2), (-12, -2)) @ turned, successors=[20 + arm, 30 + arm]
            ),
            lane(20 + arm, straight((-12, -2), (12, -2)) @ turned, successors=[40 + arm]),
            lane(30 + arm, bend((-12, -2), 0, 10, -90) @ turned, successors=[40 + (arm - 1) % 4]),
            lane(40 + arm, straight((12, -2), (160, -2)) @ turned),
        ]
    return road_scene([], lanes)


@pytest.fixture(scope="module")
def town():
    return crossroads()


def drive(sim, steps, driver=Simulator.idm_actions):
    return [field for _ in range(steps) for field in sim.step(driver(sim), restart=True)]


def recorded(world, seconds, **options):
    """The agents of a world that nobody else drives, as they played."""
    sim = Simulator([world], ROUTE, record=True, **options)
    drive(sim, round(seconds / 0.3))
    return sim.played(0).agents


def test_a_seed_repeats_a_world_on_any_number_of_threads_and_among_any_others(town):
    def worlds(seeds):
        return [generate_traffic(town, seed=seed) for seed in seeds]

    alone = Simulator(worlds([3]), ROUTE, threads=1)
    among = Simulator(worlds([3, *range(4, 18)]), ROUTE, threads=3)
    for _ in range(100):
        expected = alone.step(alone.idm_actions(), restart=True).obs
        found = among.step(among.idm_actions(), restart=True).obs
        assert_same([field[: len(alone)] for field in found], expected)
    assert not torch.equal(among.pose[len(alone) :][: len(alone)], alone.pose)


def test_a_reset_repeats_the_traffic_and_a_restart_or_another_seed_changes_it(town):
    sim = Simulator([generate_traffic(town, replace(ORDERLY, seconds=3))], ROUTE)
    first = sim.pose
    drive(sim, 5)
    sim.reset()
    assert torch.equal(sim.pose, first)
    drive(sim, 10)
    second = sim.pose
    assert (sim.steps.tolist(), sim.seeds.tolist()) == ([0], [1])
    assert not torch.equal(second, first)
    sim.seeds[0] = 0
    sim.reset()
    assert torch.equal(sim.pose, first)


@pytest.mark.parametrize(
    ("cars", "lane_per_car", "count"), [(1, 50, 1), (12, 50, 12), (99, 100, 13)]
)
def test_cars_start_apart_on_the_lanes_and_are_as_many_as_there_is_lane_for(
    town, cars, lane_per_car, count
):
    config = replace(ORDERLY, cars=cars, lane_per_car=lane_per_car, jitter=0)
    sim = Simulator([generate_traffic(town, config)], ROUTE)
    assert sim.active.tolist() == [True] * count
    lanes = MultiLineString([town.map.polyline(index)[:, :2] for index in range(len(town.map))])
    assert distance(points(sim.pose[:, :2].numpy()), lanes).max() < 0.05
    assert not sim.step(coast(sim)).collision.any()


def test_idm_drives_a_minute_through_the_lights_and_those_who_leave_appear_again(town):
    sim = Simulator([generate_traffic(town, ORDERLY, seed=seed) for seed in range(4)], ROUTE)
    results = [sim.step(sim.idm_actions(), restart=True) for _ in range(199)]
    mileage = sim.mileage()
    assert sum(result.truncated.sum() for result in results) > len(sim)
    assert np.mean([result.active.float().mean() for result in results]) > 0.9
    assert mileage.lights_passed.sum() > len(sim)
    assert (mileage.red_lights_run.sum(), mileage.incidents.sum()) == (0, 0)
    assert 3 < mileage.metres.sum() / mileage.seconds.sum() < 12


def test_mileage_counts_each_incident_and_without_restart_nobody_appears_again(town):
    sim = Simulator([generate_traffic(town, ORDERLY)], ROUTE)
    results = [sim.step(sim.idm_actions(blind=True), restart=True) for _ in range(199)]
    contacts = sum((result.collision | result.offroad).int() for result in results)
    assert sim.mileage().incidents.tolist() == contacts.tolist()
    assert contacts.sum() > 0
    assert sim.mileage().red_lights_run.sum() == sum(result.red_light.sum() for result in results)
    sim.reset()
    active = torch.stack([sim.step(sim.idm_actions()).active for _ in range(199)]).int()
    assert (active.diff(dim=0) <= 0).all()
    assert active[-1].sum() < len(sim) / 2


def test_a_signal_plan_gives_one_axis_green_at_a_time_with_amber_and_all_red_between(town):
    signals = generate_traffic(town, replace(ORDERLY, seconds=120)).scene.signals
    assert sorted(signals.lane_id.tolist()) == [*range(20, 24), *range(30, 34)]
    states = dict(zip(signals.lane_id.tolist(), signals.state, strict=True))
    may_go = {
        name: np.isin(own, [SignalState.GO, SignalState.CAUTION]) for name, own in states.items()
    }
    np.testing.assert_array_equal(may_go[20], may_go[22])
    for shift in range(-19, 20):
        assert not (may_go[20] & np.roll(may_go[21], shift))[20:-20].any()
    for own in states.values():
        ends_of_green = np.flatnonzero(
            (own[:-31] == SignalState.GO) & (own[1:-30] != SignalState.GO)
        )
        assert len(ends_of_green) >= 2
        assert all((own[end + 1 : end + 30] == SignalState.CAUTION).all() for end in ends_of_green)
    assert not len(generate_traffic(town, replace(ORDERLY, signals=0)).scene.signals)


def test_lights_that_a_map_groups_change_together_and_apart_from_the_others(town):
    index = {name: i for i, name in enumerate(town.map.id.tolist())}
    lit = [10, 21, 22, 23]  # the first stands before the junction
    groups = np.array([(index[name], group) for name, group in zip(lit, (0, 0, 1, 2), strict=True)])
    points = np.array([town.map.polyline(index[name])[0] for name in lit])
    unknown = np.zeros((4, 1), np.uint8)
    grouped = replace(
        town,
        map=replace(town.map, light_groups=groups),
        signals=Signals(np.array(lit), points, unknown, unknown > 0),
    )
    signals = generate_traffic(grouped, replace(ORDERLY, seconds=120)).scene.signals
    green = dict(zip(signals.lane_id.tolist(), signals.state == SignalState.GO, strict=True))
    assert all(np.array_equal(green[20], green[name]) for name in (30, 21, 31))
    assert all(own.any() for own in green.values())
    assert np.sum([green[20], green[22], green[33]], axis=0).max() == 1


def test_erratic_cars_are_not_the_callers_and_stop_on_an_open_road():
    road = road_scene([], [lane(1, straight((0, 0), (1500, 0)))])
    config = replace(ORDERLY, cars=8, lane_per_car=180, seconds=30)
    assert len(generate_traffic(road, replace(config, erratic=0.25)).agents) == 6
    slowest = []
    for erratic in (0, 1):
        agents = recorded(generate_traffic(road, replace(config, erratic=erratic), driven=0), 29)
        slowest.append(agents.velocity[..., 0][agents.valid].min())
    assert slowest[0] > 1
    assert slowest[1] == pytest.approx(0, abs=0.01)


def test_pedestrians_cross_the_lanes_at_a_walk():
    road = road_scene([], [lane(1, straight((0, 0), (600, 0)))])
    agents = recorded(generate_traffic(road, replace(ORDERLY, cars=1, pedestrians=5)), 50)
    assert agents.kind.tolist() == [1] + [2] * 5
    y = np.where(agents.valid[1:], agents.position[1:, :, 1] + road.origin[1], np.nan)
    assert (y[:, :-1] * y[:, 1:] <= 0).any(axis=1).all()
    assert np.hypot(*agents.velocity[1:].T).max() < 2.5


def test_learned_traffic_drives_the_orderly_cars_that_the_caller_does_not():
    road = road_scene([], [lane(1, straight((0, 0), (1500, 0)))])
    world = generate_traffic(road, replace(ORDERLY, cars=5, lane_per_car=300), driven=1)
    agents = recorded(world, 20, traffic=Cruiser(ROUTE))
    speeds = agents.velocity[1:, :, 0][agents.valid[1:]]
    assert np.median(speeds) == pytest.approx(8, abs=0.1)


def test_lanes_that_a_car_cannot_drive_are_left_out_with_the_reason():
    good = straight((0, 0), (300, 0))
    hairpin = [straight((0, 90), (39.5, 90)), bend((40, 90), 0, 2.5, 120), [(20, 132)]]
    polylines = [
        lane(1, good),
        lane(2, straight((0, 30), (100, 30))),
        lane(3, straight((0, 60), (100, 60))),
        lane(4, straight((100, 62), (0, 62))),
        lane(5, np.vstack(hairpin)),
        edge((40, 30.8), (60, 30.8)),
    ]
    road = road_scene([], polylines)
    survey = TrafficMap(road).survey
    assert survey.obstacles == {
        1: Obstacle.TOUCHES_EDGE,
        2: Obstacle.ONCOMING,
        3: Obstacle.ONCOMING,
        4: Obstacle.TOO_TIGHT,
    }
    assert survey.drivable_metres == pytest.approx(300)
    agents = recorded(generate_traffic(road, ORDERLY), 20)
    xy = agents.position[agents.valid][:, :2] + road.origin[:2]
    assert distance(points(xy), LineString(good)).max() < 1


def test_narrow_lanes_carry_small_cars_only_and_as_densely_as_the_others():
    polylines = [
        lane(1, straight((0, 0), (600, 0))),
        lane(2, straight((0, 30), (150, 30))),  # 2.3 m from its oncoming lane
        lane(3, straight((150, 32.3), (0, 32.3))),
        lane(4, straight((0, 60), (300, 60))),  # between edges 2 m apart
        edge((0, 59), (300, 59)),
        edge((300, 61), (0, 61)),
    ]
    road = road_scene([], polylines)
    survey = TrafficMap(road).survey
    assert (survey.obstacles, np.flatnonzero(survey.narrow).tolist()) == ({}, [1, 2, 3])
    sim = Simulator([generate_traffic(road, replace(ORDERLY, cars=24))], ROUTE, record=True)
    drive(sim, 100)
    agents = sim.played(0).agents
    is_narrow = (agents.valid & (agents.position[..., 1] + road.origin[1] > 15)).any(axis=1)
    assert is_narrow.sum() == 12
    assert agents.size[is_narrow, 1].max() <= 1.6 < agents.size[~is_narrow, 1].min()
    assert sim.mileage().incidents.sum() == 0
    assert sim.mileage().metres.min() > 100


def test_a_map_of_narrow_lanes_alone_carries_all_kinds_of_road_user():
    lanes = [lane(1, straight((0, 0), (300, 0))), lane(2, straight((300, 2.3), (0, 2.3)))]
    config = replace(ORDERLY, cars=4, pedestrians=1, cyclists=1, obstacles=1)
    agents = recorded(generate_traffic(road_scene([], lanes), config), 3)
    assert agents.valid.any(axis=1).tolist() == [True] * 6


@pytest.mark.parametrize(
    "polylines", [[], [edge((0, 0), (90, 0))], [lane(1, straight((0, 0), (12, 0)))]]
)
def test_a_map_without_enough_lane_is_refused(polylines):
    with pytest.raises(MilemarkError, match=r"Scene road has no .* lane"):
        generate_traffic(road_scene([], polylines))


def test_generated_traffic_is_refused_on_the_goal_task(town):
    with pytest.raises(MilemarkError, match='task="route"'):
        Simulator([generate_traffic(town)])


@needs_waymo
def test_on_real_maps_random_driving_among_generated_traffic_stays_in_bounds():
    worlds = []
    for seed, scene in enumerate(milemark.read(WAYMO / "validation")):
        with suppress(NoTraffic):
            worlds.append(generate_traffic(scene, TrafficConfig(cars=10, seconds=9), seed=seed))
    assert len(worlds) > 60
    sim, random = Simulator(worlds, ROUTE), np.random.default_rng(0)
    for _ in range(40):
        result = sim.step(random.uniform(-1, 1, (len(sim), 2)), restart=True)
        assert result.reward.isfinite().all()
        assert all((field.float().abs() <= 1).all() for field in result.obs)
