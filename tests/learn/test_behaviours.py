"""What a trained driver does in small scenes that it has never seen.

The driver learns briefly on a few demo towns. To check another, name its file in POLICY_TO_CHECK.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

from milemark import Simulator, load_policy
from milemark.metrics.braking import with_braking
from milemark.scene import AgentKind, SignalState
from support.driving import drive_out
from support.logs import car
from support.roads import FORK, ON, along, bend, kerbs, lane, road_scene, straight, through_fork
from support.stages import Pipeline

pytestmark = pytest.mark.xdist_group("behaviours")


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


def test_it_waits_15_s_at_a_red_light_and_then_goes(policy):
    speeds = np.interp(np.arange(331), [0, 60, 240, 280], [8, 0, 0, 8])
    light = np.where(np.arange(331) < 230, SignalState.STOP, SignalState.GO)
    x = drive(policy, road_scene([through_fork(ON, 30, speeds, steps=331)], FORK, {ON: light}))[
        :, 0
    ]
    assert -10 < x[80] <= x[230] < 0
    assert x[-1] > 30


def test_it_stops_behind_a_stalled_car(policy):
    movers = [through_fork(ON, 60, steps=251), car(-10, speed=0, steps=251)]
    x = drive(policy, road_scene(movers, FORK))[:, 0]
    assert -22 < x[-1] < -14


def test_it_yields_to_a_pedestrian_in_its_lane_and_then_goes(policy):
    crossing = straight((-20, -2), (-20, 30))
    speeds = np.interp(np.arange(201), [15, 20, 90, 95], [1.1, 0, 0, 1.3])  # waits in the lane
    walker = along(crossing, 0, speeds, steps=201)
    walker = replace(walker, kind=AgentKind.PEDESTRIAN, size=(0.7, 0.7, 1.7))
    x = drive(policy, road_scene([through_fork(ON, 60, steps=201), walker], FORK))[:, 0]
    assert x[90] < -22.4
    assert x[-1] > 0


def test_it_takes_two_corners_in_a_row_between_kerbs(policy):
    way = np.vstack(
        [
            straight((-40, 0), (-0.5, 0)),
            bend((0, 0), 0, 8, 90),
            straight((8, 8.5), (8, 19.5)),
            bend((8, 20), np.pi / 2, 8, -90),
            straight((16.5, 28), (300, 28)),
        ]
    )
    road = [lane(1, way), *kerbs(way, 2, 2)]
    x, y = drive(policy, road_scene([along(way, 0, 6, steps=201)], road))[-1]
    assert x > 22  # the second corner ends at 16
    assert abs(y - 28) < 1


def test_it_stops_behind_a_leader_that_brakes_hard(policy):
    log = road_scene([through_fork(ON, 60, steps=91), through_fork(ON, 35, steps=91)], FORK)
    drive(policy, with_braking(log, 1, 0, 6.0))
