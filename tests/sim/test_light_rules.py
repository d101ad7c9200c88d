"""When a red light must be obeyed, and what a driver on its route is shown of it."""

import numpy as np
import pytest

from milemark import SimConfig, Simulator
from milemark.scene import SignalState as State
from milemark.sim.observation import STOP_SLOTS
from support.driving import column, drive_out, hold
from support.roads import FORK, LEFT, ON, RIGHT, road_scene, through_fork

LIGHT = STOP_SLOTS.index("light")
TASKS = pytest.mark.parametrize("task", ["goal", "route"])


def changing(before, step, after, steps=101):
    return np.where(np.arange(steps) < step, before, after)


def expert_runs_red(log, task):
    sim = Simulator([log], SimConfig(task=task), agents=[[0]])
    drive_out(sim, Simulator.expert_actions)
    return sim.events().red_light_step[0] >= 0


def shown(log, agent=0, name="stop"):
    """One column of the next light, at each tick, for an agent that stands still."""
    sim = Simulator([log], SimConfig(task="route", action_repeat=1), agents=[[agent]])
    observations = [sim.observe(), *(result.obs for result in drive_out(sim, hold))][:-1]
    return [int(column(sim, obs, "stops", name)[0, LIGHT]) for obs in observations]


@TASKS
@pytest.mark.parametrize(
    ("way", "state", "location", "is_run"),
    [
        (RIGHT, State.STOP, "us-ma-boston", False),
        (RIGHT, State.ARROW_STOP, "us-ma-boston", True),
        (RIGHT, State.STOP, "sg-one-north", True),
        (LEFT, State.STOP, "us-ma-boston", True),
        (ON, State.STOP, "us-ma-boston", True),
        (ON, State.FLASHING_STOP, "", False),
        (ON, State.CAUTION, "", False),
    ],
)
def test_only_a_right_turn_may_be_made_on_a_round_red(task, way, state, location, is_run):
    lights = dict.fromkeys((ON, LEFT, RIGHT), state)
    log = road_scene([through_fork(way, 10.3, 6, steps=81)], FORK, lights, location=location)
    assert expert_runs_red(log, task) == is_run


@pytest.mark.parametrize(("way", "is_run"), [(LEFT, True), (ON, False)])
def test_a_route_is_judged_by_the_light_of_its_own_lane(way, is_run):
    lights = {ON: State.GO, LEFT: State.ARROW_STOP}
    assert (
        expert_runs_red(road_scene([through_fork(way, 10.3, 6)], FORK, lights), "route") == is_run
    )


@TASKS
@pytest.mark.parametrize(
    ("green_at", "is_run"), [(35, False), (70, False), (75, True), (999, True)]
)
def test_a_red_that_a_logged_car_crosses_within_4_s_of_its_end_was_green(task, green_at, is_run):
    lights = {ON: changing(State.STOP, green_at, State.GO)}
    crossing_at_31 = through_fork(ON, before=30.5, steps=101)
    assert expert_runs_red(road_scene([crossing_at_31], FORK, lights), task) == is_run


def test_a_late_label_is_shown_green_from_1_5_s_before_the_crossing():
    speeds = np.where(np.arange(101) < 60, 0.0, 12.0)
    movers = [through_fork(ON, 40, speeds, steps=101), through_fork(ON, 30.5, steps=101)]
    log = road_scene(movers, FORK, {ON: changing(State.STOP, 50, State.GO)})
    assert shown(log) == [1] * 16 + [0] * 84


@TASKS
def test_jumping_a_red_that_the_logged_car_waits_for_is_running_it(task):
    waiting = through_fork(ON, 5, np.where(np.arange(101) < 40, 0.0, 6.0), steps=101)
    log = road_scene([waiting], FORK, {ON: changing(State.STOP, 35, State.GO)})
    sim = Simulator([log], SimConfig(task=task))
    assert any(sim.step([[1, 0]]).red_light for _ in range(8))


def test_a_light_that_goes_out_of_sight_is_remembered_for_2_s_but_not_enforced():
    lights = {ON: changing(State.STOP, 10, State.UNKNOWN, 61)}
    log = road_scene([through_fork(ON, 20.5)], FORK, lights)
    assert shown(log) == [1] * 30 + [0] * 30
    assert shown(log, name="remembered") == [0] * 10 + [1] * 20 + [0] * 30
    assert not expert_runs_red(log, "route")


def test_idm_waits_15_s_at_a_red_light_and_then_goes():
    speeds = np.interp(np.arange(301), [0, 60, 210, 250], [8, 0, 0, 8])
    lights = {ON: changing(State.STOP, 200, State.GO, 301)}
    log = road_scene([through_fork(ON, 30, speeds, steps=301)], FORK, lights)
    sim = Simulator([log], SimConfig(task="route"), record=True)
    drive_out(sim, Simulator.idm_actions)
    bumper = sim.played(0).agents.position[0, :, 0] + log.origin[0] + 2
    assert -3 < bumper[195] < 0
    assert bumper[-1] > 30
    assert sim.events().red_light_step.tolist() == [-1]
