"""What counts as lawful driving, as a fault of the log, and as progress."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import milemark
from milemark import SimConfig, Simulator, TrafficConfig, WorldSpec
from milemark.metrics.outcomes import outcomes_of
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind, SignalState
from support.driving import drive_out
from support.logs import car
from support.roads import FORK, RIGHT, along, lane, road_scene, straight, through_fork

ROUTE = SimConfig(task="route")
EAST, WEST = straight((0, 0), (400, 0)), straight((400, 3.5), (0, 3.5))
TWO_WAY = [lane(1, EAST, speed_limit=10.0), lane(2, WEST, speed_limit=10.0)]
SIGNED = [
    lane(1, EAST[:121], successors=[2]),
    lane(2, EAST[120:]),
    Polyline(MapKind.STOP_SIGN, np.array([[59.0, -4.0]]), 9),
]


def cruising(speed, offset=0.0):
    """A planner that holds a speed, and an offset from a straight route."""

    def planner(obs):
        now, aside, heading = 40 * obs.ego[:, 0], 10 * obs.ego[:, 3], obs.ego[:, 4]
        acceleration = (speed - now).clamp(-3, 2)
        curvature = (((offset - aside) * 0.06).clamp(-0.12, 0.12) - heading) * 0.12
        steer = curvature / (6 / now.clamp(min=1) ** 2).clamp(max=0.3)
        return torch.stack([acceleration / torch.where(acceleration > 0, 4, 6), steer], dim=1)

    return planner


def outcome(scene, driver):
    """Of the first agent. `driver` is a planner, or the name of a simulator's own driver."""
    sim = Simulator([WorldSpec(scene, np.arange(1))], ROUTE)
    if isinstance(driver, str):
        drive_out(sim, getattr(Simulator, f"{driver}_actions"))
    else:
        drive_out(sim, lambda sim: driver(sim.observe()))
    return outcomes_of(sim)[0].outcome


@pytest.mark.parametrize(
    ("human", "driver", "expected"),
    [(10, 15, "speeding"), (10, 12, "success"), (15, 15, "success"), (15, 20, "speeding")],
)
def test_speeding_is_going_well_over_the_limit_where_the_human_did_not(human, driver, expected):
    scene = road_scene([along(EAST, 10, human, steps=91)], TWO_WAY)
    assert outcome(scene, cruising(driver)) == expected


def test_idm_slows_for_a_lower_limit_before_it_begins():
    lanes = [
        lane(1, EAST[:241], speed_limit=25.0, successors=[2]),
        lane(2, EAST[240:], speed_limit=8.0),
    ]
    speeds = np.maximum(20 - 0.15 * np.arange(151), 8)
    assert outcome(road_scene([along(EAST, 0, speeds, steps=151)], lanes), "idm") == "success"


@pytest.mark.parametrize(
    ("offset", "expected"),
    [(3.5, "wrong_way"), (2.3, "wrong_way"), (1.2, "success"), (-3.5, "success")],
)
def test_the_oncoming_lane_is_forbidden(offset, expected):
    assert (
        outcome(road_scene([along(EAST, 10, steps=91)], TWO_WAY), cruising(10, offset)) == expected
    )


def test_the_oncoming_lane_is_allowed_only_while_passing():
    def lasting(steps):
        stalled = car(60, 0, speed=0, steps=steps)
        return road_scene([along(EAST, 10, steps=steps), stalled], TWO_WAY)

    assert outcome(lasting(66), cruising(10, 3.5)) == "success"
    assert outcome(lasting(151), cruising(10, 3.5)) == "wrong_way"


def test_the_oncoming_lane_is_allowed_where_the_human_took_it():
    scene = road_scene([along(EAST, 10, steps=91, aside=1.6)], TWO_WAY)
    assert outcome(scene, cruising(10, 2.3)) == "success"


def test_a_stop_sign_must_be_heeded_unless_the_human_ran_it():
    halts = np.concatenate([np.linspace(10, 0, 91), np.linspace(0, 8, 50)])
    careful = road_scene([along(EAST, 11, halts, steps=141)], SIGNED)
    assert outcome(careful, cruising(10)) == "stop_sign"
    assert outcome(careful, "idm") == outcome(careful, "expert") == "success"
    careless = road_scene([along(EAST, 20, steps=101)], SIGNED)
    assert outcome(careless, cruising(10)) == "success"


def test_halting_for_a_sign_is_never_too_slow_but_staying_there_is():
    assert outcome(road_scene([along(EAST, 30, steps=101)], SIGNED), "idm") == "success"
    assert outcome(road_scene([along(EAST, 45, steps=201)], SIGNED), cruising(0)) == "too_slow"


@pytest.mark.parametrize(
    ("location", "expected"),
    [("USA_Peach", "success"), ("DEU_Muc", "red_light"), ("", "red_light")],
)
def test_a_right_turn_on_red_is_lawful_only_where_that_is_known(location, expected):
    scene = road_scene(
        [through_fork(RIGHT, speed=6)], FORK, {RIGHT: SignalState.STOP}, location=location
    )
    assert outcome(scene, "expert") == expected


@pytest.mark.parametrize("task", ["route", "goal"])
@pytest.mark.parametrize(("depth", "is_run"), [(0, True), (7, False)])
def test_a_light_on_the_road_below_is_not_this_road_s(task, depth, is_run):
    lanes = [lane(1, EAST), lane(2, straight((40, 0), (400, 0)))]
    scene = road_scene([along(EAST, 10)], lanes, {2: SignalState.ARROW_STOP})
    scene.map.points[scene.map.start[1] :, 2] = scene.signals.stop_point[:, 2] = -depth
    scene.agents.position[..., 2] = scene.agents.size[0, 2] / 2
    sim = Simulator([replace(scene, has_heights=True)], SimConfig(task=task))
    assert bool(sim.reset().light_mask.any()) == is_run
    drive_out(sim, Simulator.expert_actions)
    assert (sim.events().red_light_step[0] >= 0) == is_run


def test_a_reversing_car_s_route_goes_backwards():
    backing = car(50, 0, np.pi, speed=2, steps=61)
    backing.heading[:] = 0
    scene = road_scene([backing], TWO_WAY)
    obs = Simulator([scene], ROUTE).reset()
    assert obs.route[0, 3, 0] < 0
    assert obs.ego[0, 5] < 0  # the desired speed
    assert outcome(scene, "idm") == outcome(scene, "expert") == "success"
    assert outcome(scene, cruising(0)) == "too_slow"


@pytest.mark.parametrize(
    ("metres_ahead", "expected"), [(0, "success"), (14, "success"), (30, "collision")]
)
def test_a_contact_with_one_who_appeared_within_the_stopping_distance_is_excused(
    metres_ahead, expected
):
    late = car(30 + metres_ahead, 0, speed=0, steps=61, invalid=range(20))
    sim = Simulator([WorldSpec(road_scene([along(EAST, 10), late], TWO_WAY), np.arange(1))], ROUTE)
    drive_out(sim, lambda sim: cruising(10)(sim.observe()))
    assert outcomes_of(sim)[0].outcome == expected
    assert (sim.events().artefact_step[0] >= 0) == (expected == "success")


def test_one_who_was_only_briefly_out_of_sight_is_no_artefact():
    flickering = car(40, 0, speed=0, steps=61, invalid=range(20, 24))
    assert outcome(road_scene([along(EAST, 10), flickering], TWO_WAY), cruising(10)) == "collision"


def mileage(driver):
    alone = TrafficConfig(cars=1, seconds=70, pedestrians=0, erratic=0, jitter=0)
    world = milemark.generate_traffic(road_scene([], [lane(1, straight((0, 0), (900, 0)))]), alone)
    sim = Simulator([world], ROUTE)
    obs = sim.reset()
    for step in range(200):
        obs = sim.step(driver(obs, step), restart=True).obs
    return sim.mileage()


def test_rocking_and_creeping_are_stuck_and_make_only_their_progress():
    rocking = mileage(lambda obs, step: cruising(2 if step % 20 < 10 else -2)(obs))
    assert rocking.was_stuck[0]
    assert rocking.metres[0] < 40  # it rolls about 100 m
    assert mileage(lambda obs, _: cruising(0.7)(obs)).was_stuck[0]
    assert not mileage(lambda obs, _: cruising(0.8)(obs)).was_stuck[0]


def test_leaving_the_route_is_an_incident():
    assert mileage(lambda obs, _: cruising(8, 7)(obs)).incidents[0] > 2
    assert mileage(lambda obs, _: cruising(8)(obs)).incidents[0] == 0
