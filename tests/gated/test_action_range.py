"""The range that a gated policy's actions keep to, and the way round a standing vehicle."""

import numpy as np
import pytest
import torch

from milemark import Simulator
from milemark.gated.observation import GatedSimConfig
from milemark.gated.policy import GatedPolicy, unpacked
from milemark.learn.config import NetworkConfig
from milemark.scene import SignalState
from support.driving import coast, drive_out
from support.gated import gated_column
from support.logs import car
from support.roads import FORK, ON, along, kerbs, lane, road_scene, straight, through_fork

ROUTE = GatedSimConfig(task="route")
ROAD = straight((0, 0), (400, 0))
STEPS = 301
ACROSS = np.pi + 0.5  # the heading of an oncoming car that has begun a left turn


def actions_for(push, obs):
    """The actions of a gated policy whose network gives this acceleration and no steering."""
    policy = GatedPolicy(ROUTE, NetworkConfig(kind="mlp", inputs=("ego",), width=1))
    policy.outputs = lambda fields: torch.stack([push, torch.zeros_like(push)], dim=1)
    return policy(obs)


def within_range(sim):
    """Speed up to 8 m/s as far as all ceilings allow, and steer by pure pursuit."""
    obs = sim.observe()
    ceiling = unpacked(obs.extra)["ceilings"].amin(dim=(1, 2))
    return actions_for(ceiling.minimum((8 - sim.pose[:, 3]) / 20), obs)


def drive(movers, road, lights=None):
    """Drive the first of the movers. Returns its events, and its x and y [T, 2]."""
    log = road_scene(movers, road, lights)
    sim = Simulator([log], ROUTE, agents=[[0]], record=True)
    drive_out(sim, within_range)
    return sim.events(), sim.played(0).agents.position[0, :, :2] + log.origin[:2]


@pytest.mark.parametrize(("speed", "most"), [(3, 0.9), (9, 0.5), (18, 0.2)])
def test_a_correction_is_smaller_at_a_higher_speed(speed, most):
    sim = Simulator([road_scene([along(ROAD, 0, speed)], [lane(1, ROAD)])], ROUTE, agents=[[0]])
    for side in ("most_left", "most_right"):
        assert gated_column(sim.observe(), "ego", side)[0] == pytest.approx(most, abs=1e-3)


def test_braking_ends_at_a_standstill():
    sim = Simulator([road_scene([along(ROAD, 0, 3)], [lane(1, ROAD)])], ROUTE, agents=[[0]])
    for _ in range(5):
        sim.step(actions_for(torch.tensor([-1.0]), sim.observe()))
    assert sim.pose[0, 3] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize(
    ("other", "right_room", "passes"),
    [
        (car(40, 2, ACROSS, speed=0, steps=STEPS), 6, True),  # its nose is in the lane
        (car(40, 2, ACROSS, speed=0, steps=STEPS), 1.8, False),  # the kerb leaves no room
        (car(40, 1.2, speed=0, steps=STEPS), 6, False),  # it could be the end of a queue
    ],
)
def test_after_a_wait_a_car_creeps_round_a_vehicle_across_its_route(other, right_room, passes):
    road = [lane(1, ROAD), *kerbs(ROAD, 6, right_room)]
    events, places = drive([along(ROAD, 0, 6, steps=STEPS), other], road)
    assert (events.collision_step[0], events.offroad_step[0]) == (-1, -1)
    assert (places[-1, 0] > 60) == passes
    is_standing = np.hypot(*np.diff(places, axis=0).T) < 0.05
    assert is_standing.sum() > 50
    if passes:
        assert abs(places[-1, 1]) < 0.1  # it is back on its route


@pytest.mark.parametrize("state", [SignalState.STOP, SignalState.GO])
def test_the_way_round_does_not_lead_over_a_red_light(state):
    movers = [through_fork(ON, 40, steps=STEPS), car(3, 2, ACROSS, speed=0, steps=STEPS)]
    events, places = drive(movers, FORK, lights={ON: state})
    assert events.red_light_step[0] == -1
    assert (places[-1, 0] > 10) == (state == SignalState.GO)


@pytest.mark.parametrize(("gap", "rate", "brakes"), [(10, 6, True), (60, 6, False), (3, 0, False)])
def test_a_policy_brakes_fully_in_an_emergency_whatever_its_network_gives(gap, rate, brakes):
    speeds = np.maximum(20 - rate * 0.1 * np.arange(61), 0)
    movers = [along(ROAD, 0, 20), along(ROAD, gap + 4, speeds)]
    sim = Simulator([road_scene(movers, [lane(1, ROAD)])], ROUTE, agents=[[0]])
    policy = GatedPolicy(
        ROUTE, NetworkConfig(kind="mlp", inputs=("ego", "hazards"))
    ).requires_grad_(False)
    for weights in policy.parameters():
        weights.zero_()
    obs = sim.step(coast(sim)).obs
    assert policy(obs)[0, 0] == (-1 if brakes else 0)
