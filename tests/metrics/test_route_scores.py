"""The route task's success rule, the braking test and endurance."""

import math

import numpy as np
import pytest
import torch

from milemark import SimConfig
from milemark.drivers.built_in import BUILT_IN
from milemark.filters.controlled import controlled_agents
from milemark.metrics.braking import braking_pairs, braking_scores, braking_test, with_braking
from milemark.metrics.endurance import (
    Endurance,
    drive_endurance,
    endurance_scores,
    endurance_worlds,
)
from milemark.scenarios.traffic import TrafficMap
from milemark.sim.observation import SPEED
from milemark.sim.results import Mileage
from milemark.sim.spec import WorldSpec
from support.logs import KERBS, LANES, car, scene
from support.scoring import score

ROUTE = SimConfig(task="route")
SIMPLE = {name: BUILT_IN[name] for name in ("idm", "blind", "expert")}


def pushing(push):
    """A driver that steers along its route, with the acceleration action `push(speed)`."""

    def driver(sim, obs):
        steering = sim.idm_actions(blind=True)[:, 1]
        return torch.stack([push(obs.ego[:, 0] * SPEED).clamp(-1, 1), steering], dim=1)

    return driver


PARKED = pushing(lambda speed: -speed / 2)
RACER = pushing(torch.ones_like)


def on_lanes(*movers):
    return scene(list(movers), edges=KERBS, lanes=LANES)


def own_row(log, driver):
    """Of the first agent, among the replayed others."""
    rows, _ = score([WorldSpec(log, np.array([0]))], SIMPLE | {"d": driver}, ROUTE)
    return rows["d", "log_replay", "s/1"]


def test_only_a_driver_that_moves_and_looks_ahead_scores_well(demo_scenes):
    worlds = [WorldSpec(log, controlled_agents(log)) for log in demo_scenes]
    drivers = SIMPLE | {"parked": PARKED, "racer": RACER}
    _, by_driver = score([world for world in worlds if len(world.agents)], drivers, ROUTE)
    scores = {name: modes["log_replay"] for name, modes in by_driver.items()}
    assert scores["expert"]["success"] >= 0.98
    for name in ("parked", "blind", "racer"):
        assert scores[name]["success"] < scores["idm"]["success"] - 0.2, name
    assert scores["blind"]["success_hard"] == 0


@pytest.mark.parametrize(("braking", "outcome"), [(0.6, "success"), (0.9, "too_slow")])
def test_success_takes_seven_tenths_of_the_humans_progress(braking, outcome):
    # From 4 m/s, the log covers 12 m in 3 s, and a driver that brakes 12 - 4.5 x braking.
    driver = pushing(lambda speed: torch.full_like(speed, -braking / 6))
    row = own_row(on_lanes(car(speed=4)), driver)
    assert row["outcome"] == outcome
    assert row["progress"] == pytest.approx(1 - 4.5 * braking / 12, abs=0.02)


@pytest.mark.parametrize(("acceleration", "outcome"), [(0.9, "success"), (1.1, "too_rough")])
def test_success_allows_1_m_s2_more_than_the_expert(acceleration, outcome):
    driver = pushing(lambda speed: torch.full_like(speed, acceleration / 4))
    assert own_row(on_lanes(car()), driver)["outcome"] == outcome


def test_being_hit_from_behind_is_no_success_but_is_not_at_fault():
    row = own_row(on_lanes(car(), car(-6)), pushing(lambda speed: torch.full_like(speed, -0.15)))
    assert (row["outcome"], row["at_fault_collision"]) == ("collision", False)


@pytest.mark.parametrize(
    ("others", "pairs"),
    [
        ([car(8.1)], [(0, 1)]),
        ([car(7.9)], []),
        ([car(44.9)], [(0, 1)]),
        ([car(45.1)], []),
        ([car(20, 1.1)], [(0, 1)]),
        ([car(20, 1.3)], []),
        ([car(20, heading=math.radians(13))], [(0, 1)]),
        ([car(20, heading=math.radians(15))], []),
        ([car(40, speed=4.1)], [(0, 1)]),
        ([car(40, speed=3.9)], []),
        ([car(20, invalid=[9])], []),
        ([car(20), car(10, kind=3)], []),
        ([car(20), car(10, 4, kind=3)], [(0, 1)]),
        ([car(40), car(20)], [(0, 2), (2, 1)]),
    ],
)
def test_which_cars_make_a_pair(others, pairs):
    assert list(braking_pairs(scene([car(), *others]), 0)) == pairs


def test_the_leader_stops_on_its_path_after_its_braking_distance():
    log = scene([car(heading=math.pi / 2, speed=12, steps=61)])
    agents = with_braking(log, 0, 0, 3.0).agents
    moved = agents.position[0, :, :2] - agents.position[0, 0, :2]
    assert moved[[20, 40, 60]].ravel() == pytest.approx([0, 18, 0, 24, 0, 24], abs=1e-3)
    assert agents.velocity[0, [20, 40, 60], 1] == pytest.approx([6, 0, 0], abs=1e-3)


def test_idm_stops_behind_a_braking_leader_and_the_blind_driver_hits_it():
    log = on_lanes(car(steps=61), car(20, steps=61))
    results = braking_test([WorldSpec(log, np.array([0, 1]))], SIMPLE, ROUTE)
    assert (results["idm"], results["blind"]) == ({"s/1": [False] * 2}, {"s/1": [True] * 2})


def test_being_hit_by_the_replayed_car_behind_is_no_hit():
    log = on_lanes(car(steps=61), car(20, steps=61), car(-6, steps=61))
    results = braking_test([WorldSpec(log, np.array([0]))], {"parked": PARKED}, ROUTE)
    assert results["parked"] == {"s/1": [False, False]}


def steering(curvature):
    return lambda sim, _: torch.tensor([[0, curvature]]).expand(len(sim), 2)


@pytest.mark.parametrize("edges", [KERBS, ()])
def test_leaving_the_road_fails_the_braking_test(edges):
    log = scene([car(steps=61), car(20, steps=61)], edges=edges, lanes=LANES)
    results = braking_test([WorldSpec(log, np.array([0]))], {"lock": steering(1.0)}, ROUTE)
    assert results["lock"] == {"s/1": [True, True]}


def test_swerving_into_a_parked_car_fails_the_braking_test():
    def swerves_and_stops(sim, obs):
        return torch.tensor([[-0.8, 0.15]]) * (obs.ego[:, :1] > 0.01)

    def fails(*others):
        log = scene([car(steps=61), car(40, steps=61), *others], lanes=LANES)
        return braking_test([WorldSpec(log, np.array([0]))], {"d": swerves_and_stops}, ROUTE)["d"]

    assert fails() == {"s/1": [False, False]}
    assert fails(car(12, 2.5, speed=0, steps=61)) == {"s/1": [True, True]}


def test_with_no_pair_the_braking_test_is_unavailable():
    assert braking_scores([]) == {"pairs": 0, "hits": None, "hits_at_6": None}
    assert braking_scores([[False, True], [True, True]]) == {"pairs": 2, "hits": 1, "hits_at_6": 2}


def worlds_of(count, driver="d", cars=10, **each):
    """So many worlds, in each of which the cars' `Mileage` sums to `each`."""
    columns = [cars, *(dict.fromkeys(Mileage._fields, 0) | each).values()]
    sums = np.column_stack([np.broadcast_to(column, count) for column in columns]).astype(float)
    return Endurance([f"m~traffic{n}" for n in range(count)], {driver: sums}, {"m": (1000, 250)})


def test_endurance_figures_are_ratios_of_sums_over_all_worlds():
    parts = [
        worlds_of(10, metres=9000, seconds=600, incidents=1, lights_passed=30, red_lights_run=1),
        worlds_of(
            10,
            cars=30,
            metres=1000,
            seconds=1400,
            incidents=3,
            lights_passed=10,
            was_stuck=2,
            violations=3,
        ),
    ]
    scores = endurance_scores(parts, "d")
    low, high = scores.pop("km_per_incident_interval")
    assert 1 < low == scores.pop("km_per_incident_lower_bound") < 2.5 < high < 6
    assert scores == {
        "km": 100,
        "incidents": 40,
        "km_per_incident": 2.5,
        "creeps": False,
        "violations": 30,
        "violations_per_100_km": 30,
        "lawless": False,
        "mean_speed": 5,
        "stuck": 0.05,
        "red_light": 0.025,
        "lights_passed": 400,
        "worlds": 20,
        "cars": 400,
        "lanes_left_out": 0.25,
    }
    assert endurance_scores(parts, "another driver") is None


@pytest.mark.parametrize(
    ("km", "incidents", "figure"),
    [(700, 35, 20), (700, 34, None), (5000, 4, 1250), (4999, 4, None), (6000, 0, None)],
)
def test_km_per_incident_rests_on_35_incidents_or_5000_km(km, incidents, figure):
    worlds = worlds_of(100, metres=km * 10, incidents=np.arange(100) < incidents)
    scores = endurance_scores([worlds], "d")
    low, high = scores["km_per_incident_interval"]
    assert (scores["km_per_incident"], high is None) == (figure, figure is None)
    assert 0 < low < km / max(incidents, 1)


def test_an_incident_never_raises_the_lower_bound():
    def bound(incidents):
        worlds = worlds_of(4, metres=3000, incidents=np.arange(4) < incidents)
        return endurance_scores([worlds], "d")["km_per_incident_lower_bound"]

    # With no collision in 12 km there could be 3.69 of them, each of two incidents.
    assert 12 / (2 * 3.69) >= bound(0) > bound(1) > bound(2) > 0


@pytest.mark.parametrize("creeper", [{"metres": 3000, "was_stuck": 6}, {"metres": 1900}])
def test_a_driver_that_creeps_without_incident_ranks_below_idm(creeper):
    parts = [worlds_of(100, **creeper), worlds_of(100, "idm", metres=4000, incidents=2)]
    own, idm = (endurance_scores(parts, name) for name in ("d", "idm"))
    assert (own["creeps"], own["km_per_incident"], idm["creeps"]) == (True, None, False)
    assert own["km_per_incident_lower_bound"] < idm["km_per_incident_lower_bound"]


def test_parked_cars_are_stuck_and_racers_crash_where_idm_flows():
    traffic = TrafficMap(on_lanes(car()))
    drivers = {"idm": BUILT_IN["idm"], "parked": PARKED, "racer": RACER}
    worlds = endurance_worlds(traffic, 2)
    driven = Endurance.on([traffic], worlds, drive_endurance(worlds, drivers, ROUTE))
    idm, parked, racer = (endurance_scores([driven], name) for name in drivers)
    assert (idm["worlds"], idm["cars"]) == (2, 16)  # one for each 50 m of 400
    assert (idm["incidents"], idm["stuck"]) == (0, 0)
    assert idm["km"] == pytest.approx(16 * 60 * idm["mean_speed"] / 1000, rel=0.2)
    assert parked["stuck"] > 0.7
    assert racer["incidents"] > 0


def test_a_standing_drivers_progress_counts_as_2_m():
    mover = car(speed=0)
    mover.position[:, 0], mover.velocity[:, 0] = np.arange(31) ** 2 / 100, np.arange(31) / 5
    row = own_row(on_lanes(mover), pushing(torch.zeros_like))
    assert (row["outcome"], row["progress"]) == ("too_slow", pytest.approx(2 / 9, abs=0.01))
