"""Contacts between ticks, the bound on speed, and who may cross a kerb."""

import numpy as np
import pytest
import torch

from milemark import SimConfig, Simulator
from milemark.geometry.log_contacts import log_contacts
from support import reference
from support.driving import coast, drive_out
from support.logs import car, scene


def events_when_coasting(scenes):
    sim = Simulator(scenes, agents=[[0]] * len(scenes))
    drive_out(sim, coast)
    return sim.events()


def test_two_cars_that_clip_corners_between_two_ticks_collide():
    # They overlap while both are within 3 m of the origin: from 1.07 to 1.08 s.
    log = scene([car(-18.6, 0, speed=20), car(0, -24.4, np.pi / 2, speed=20)])
    for step in range(log.steps):
        first, second = (reference.logged(log, agent, step).box() for agent in range(2))
        assert not first.intersects(second)
    assert events_when_coasting([log]).collision_step.tolist() == [11]
    assert log_contacts(log, np.ones(2, bool)).collision_step.tolist() == [11, 11]


def test_at_a_crossing_every_clipped_corner_is_found_and_no_near_miss():
    lags = np.arange(-8, 8, 0.13)
    logs = [scene([car(-20.3, speed=20), car(0, lag - 20.3, np.pi / 2, speed=20)]) for lag in lags]
    collided = events_when_coasting(logs).collision_step > 0
    assert collided.tolist() == (np.abs(lags) < 6).tolist()


def test_no_wall_is_passed_through_at_60_metres_a_second():
    places = np.arange(30.1, 42, 0.3)
    logs = [scene([car(speed=60)], edges=[[(x, -5), (x, 5)]]) for x in places]
    assert events_when_coasting(logs).offroad_step.tolist() == np.ceil((places - 2) / 6).tolist()


def test_a_car_that_turns_hard_beside_a_wall_touches_it_only_if_its_box_ever_does():
    random, outcomes = np.random.default_rng(0), []
    for _ in range(60):
        speed, steer, clearance = random.uniform((2, 0.5, 0), (9, 1, 0.08))
        wall = [(-20, -1 - clearance), (20, -1 - clearance)]
        log = scene([car(speed=speed)], edges=[wall])
        sim = Simulator([log], SimConfig(action_repeat=4), agents=[[0]])
        # The rear corner swings out furthest when it is abreast of the centre of the turn.
        radius = 1 / (steer * reference.curvature_limit(speed))
        swing = np.hypot(radius + 1, 0.8) - (radius + 1)
        touched = bool(sim.step([[0, steer]]).offroad)
        assert touched == (swing > clearance) or 0 < swing - clearance < 0.02
        outcomes.append(touched)
    assert 10 < sum(outcomes) < 50


def test_a_log_that_jumps_or_appears_sweeps_nobody():
    jumper = car(10, -6, speed=0)
    jumper.position[10:, 1] += 12
    blinker = car(20, -4, speed=0, invalid=[19])
    blinker.position[20:, 1] += 8
    assert events_when_coasting([scene([car(), jumper, blinker])]).collision_step.tolist() == [-1]


@pytest.mark.parametrize("push", [1, -1])
def test_speed_is_bounded(push):
    sim = Simulator([scene([car(y=0, speed=0, steps=301)])], agents=[[0]])
    drive_out(sim, lambda _: torch.tensor([[push, 0.0]]))
    assert sim.pose[0, 3] == 70 * push


@pytest.mark.parametrize("task", ["goal", "route"])
@pytest.mark.parametrize(("kind", "offroad"), [(1, True), (2, False), (3, False)])
def test_a_driven_pedestrian_or_cyclist_may_cross_a_kerb(task, kind, offroad):
    walker = car(speed=2, kind=kind, size=(0.8, 0.8, 1.7))
    log = scene([walker], edges=[[(2, -9), (2, 9)]])
    sim = Simulator([log], SimConfig(task=task), agents=[[0]])
    assert any(result.offroad for result in drive_out(sim, coast)) == offroad
