"""What a trained network does, without the shield, in small scenes that it has never seen.

It learns briefly on a few demo towns. To check another, name its file in POLICY_TO_CHECK.
Each behaviour must be beyond a network that has learned nothing.
"""

import copy
import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from milemark import Simulator, load_policy
from milemark.metrics.braking import with_braking
from milemark.scene import AgentKind, SignalState
from milemark.sim.observation import ON_ROUTE, TABLE_SLOTS
from support.driving import drive_out
from support.logs import car
from support.roads import (
    APPROACH,
    ON,
    ONWARD,
    WAYS,
    along,
    bend,
    kerbs,
    lane,
    road_scene,
    straight,
    through_fork,
)
from support.stages import Pipeline

pytestmark = pytest.mark.xdist_group("behaviours")
# One lane, with no way round anything.
NARROW = [lane(1, APPROACH, successors=[ON]), lane(ON, ONWARD), *kerbs(WAYS[ON], 2.2, 2.2)]


@pytest.fixture(scope="module")
def policy(request, tmp_path_factory):
    if path := os.environ.get("POLICY_TO_CHECK"):
        return load_policy(path)
    logs = next(request.getfixturevalue("demo_folder").glob("synthetic.*"))
    settings = ["train.cloning.updates=500", "train.ppo.steps=1500000", "train.ppo.scenes=8"]
    run = Pipeline(tmp_path_factory.mktemp("driver") / "w", [logs], settings=settings).run("train")
    return load_policy(run.outputs / "train/policy.safetensors")


def drive(policy, log):
    """Drive the first agent, which must make no fault. Returns its x and y [T, 2]."""
    sim = Simulator([log], policy.sim, agents=[[0]], record=True)
    drive_out(sim, lambda sim: policy(sim.observe()))
    events = sim.events()
    faults = ("collision_step", "offroad_step", "red_light_step", "off_route_step")
    assert {name: getattr(events, name)[0] for name in faults} == dict.fromkeys(faults, -1)
    return sim.played(0).agents.position[0, :, :2] + log.origin[:2]


def waits_15_s_at_a_red_light_and_then_goes(policy):
    speeds = np.interp(np.arange(331), [0, 60, 240, 280], [8, 0, 0, 8])
    light = np.where(np.arange(331) < 230, SignalState.STOP, SignalState.GO)
    log = road_scene([through_fork(ON, 30, speeds, steps=331)], NARROW, {ON: light})
    x = drive(policy, log)[:, 0]
    assert -10 < x[80] <= x[230] < 0
    assert x[-1] > 30


def stops_behind_a_stalled_car_where_there_is_no_way_round(policy):
    movers = [through_fork(ON, 60, steps=251), car(-10, speed=0, steps=251)]
    assert -24 < drive(policy, road_scene(movers, NARROW))[-1, 0] < -14


def passes_a_stalled_car_and_returns_to_its_lane(policy):
    way = straight((-100, 0), (400, 0))
    road = [lane(1, way), lane(2, straight((-100, 3.5), (400, 3.5))), *kerbs(way, 5.7, 2.2)]
    movers = [along(way, 40, steps=251), car(0, speed=0, steps=251)]
    x, y = drive(policy, road_scene(movers, road))[-1]
    assert x > 40
    assert abs(y) < 1


def yields_to_a_pedestrian_in_its_lane_and_then_goes(policy):
    crossing = straight((-20, -2), (-20, 30))
    speeds = np.interp(np.arange(201), [15, 20, 90, 95], [1.1, 0, 0, 1.3])  # waits in the lane
    walker = along(crossing, 0, speeds, steps=201)
    walker = replace(walker, kind=AgentKind.PEDESTRIAN, size=(0.7, 0.7, 1.7))
    x = drive(policy, road_scene([through_fork(ON, 60, steps=201), walker], NARROW))[:, 0]
    assert x[90] < -22.4
    assert x[-1] > 0


def slows_for_two_corners_in_a_row_between_kerbs(policy):
    way = np.vstack(
        [
            straight((-50, 0), (-0.5, 0)),
            bend((0, 0), 0, 8, 90),
            straight((8, 8.5), (8, 19.5)),
            bend((8, 20), np.pi / 2, 8, -90),
            straight((16.5, 28), (300, 28)),
        ]
    )
    road = [lane(1, way), *kerbs(way, 2, 2)]
    speeds = np.interp(np.arange(201), [0, 50], [11, 5])
    x, y = drive(policy, road_scene([along(way, 0, speeds, steps=201)], road))[-1]
    assert x > 22  # the second corner ends at 16
    assert abs(y - 28) < 1


def stops_behind_a_leader_that_brakes_hard(policy):
    log = road_scene([through_fork(ON, 60, steps=91), through_fork(ON, 35, steps=91)], NARROW)
    drive(policy, with_braking(log, 1, 0, 6.0))


@pytest.mark.parametrize(
    "behaviour",
    [
        waits_15_s_at_a_red_light_and_then_goes,
        stops_behind_a_stalled_car_where_there_is_no_way_round,
        passes_a_stalled_car_and_returns_to_its_lane,
        yields_to_a_pedestrian_in_its_lane_and_then_goes,
        slows_for_two_corners_in_a_row_between_kerbs,
        stops_behind_a_leader_that_brakes_hard,
    ],
)
def test_the_network_does_what_one_with_its_weights_at_zero_cannot(policy, behaviour):
    behaviour(policy)
    blank = copy.deepcopy(policy)
    for weights in blank.parameters():
        weights.zero_()
    with pytest.raises(AssertionError):
        behaviour(blank)
    # That one takes the first slot. Nor is it enough to coast along the route.
    on_route = torch.eye(2 * TABLE_SLOTS)[TABLE_SLOTS + ON_ROUTE]
    blank.network.register_forward_hook(lambda _, inputs, outputs: outputs + on_route)
    with pytest.raises(AssertionError):
        behaviour(blank)
