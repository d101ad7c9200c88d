"""Following a planner's trajectories: where the car ends up, against where the plan goes."""

import numpy as np
import pytest

from milemark import SimConfig, Simulator
from support.logs import car, scene

SECONDS = 0.1 * np.arange(1, 41)
DURATION = 8.0


def follow(planner, speed=0.0):
    """Return the last x, y, heading and speed, from the start, under `planner(time, pose)`."""
    mover = car(speed=speed, steps=81)
    mover.position[-1, :2] = 500  # a goal that is never reached
    sim = Simulator([scene([mover])], SimConfig(), agents=[[0]])
    sim.reset()
    start = pose = sim.pose[0].numpy() * [1, 1, 0, 0]
    while sim.active.any():
        pose = sim.pose[0].numpy() - start
        sim.step(sim.track(planner(0.1 * int(sim.steps[0]), pose)[None]))
    return sim.pose[0].numpy() - start


def straight(x, speed, columns):
    return np.column_stack([x, 0 * x, 0 * x, speed + 0 * x])[:, :columns]


def along_arc(distance, curvature=0.0):
    """Return a function from times to the states [n, 4] of a 4 m car that covers `distance(t)`."""

    def states(t):
        s, speed = distance(t), (distance(t + 1e-4) - distance(t)) / 1e-4
        turn = curvature * s
        x, y = (
            (np.sin(turn) / curvature, (1 - np.cos(turn)) / curvature) if curvature else (s, turn)
        )
        return np.column_stack([x + 1.2 * (np.cos(turn) - 1), y + 1.2 * np.sin(turn), turn, speed])

    return states


def replanning(states, columns):
    """Return a planner that gives the next 4 s of a fixed trajectory, in the car's frame."""

    def planner(now, pose):
        plan = states(now + SECONDS) - [*pose[:3], 0]
        cos, sin = np.cos(pose[2]), np.sin(pose[2])
        plan[:, :2] = plan[:, :2] @ [[cos, -sin], [sin, cos]]
        return plan[:, :columns]

    return planner


@pytest.mark.parametrize("columns", [2, 3, 4])
@pytest.mark.parametrize("sets_off", ["gently", "at once", "backwards"])
def test_a_plan_that_waits_first_stands(columns, sets_off):
    after = (SECONDS - 2).clip(0).round(6)
    x, speed = {
        "gently": (after**2, 2 * after),
        "at once": (5 * after, 5 * (after > 0)),
        "backwards": (-(after**2), -2 * after),
    }[sets_off]
    assert follow(lambda *_: straight(x, speed, columns)) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("columns", [2, 3, 4])
@pytest.mark.parametrize("speed", [0, 0.3, -0.3, 1, 10])
def test_noise_of_5_cm_does_not_move_a_plan(columns, speed):
    noise = np.random.default_rng(0)

    def planner(*_):
        return straight(speed * SECONDS, speed, columns) + noise.normal(0, 0.05, (40, columns))

    x, y, *_ = follow(planner, speed)
    assert x == pytest.approx(speed * DURATION, abs=0.3)
    assert abs(y) < 0.3 + 0.03 * abs(x)  # each plan starts from the car, so turns add up


@pytest.mark.parametrize("columns", [2, 3, 4])
@pytest.mark.parametrize("speed", [10, -2])
@pytest.mark.parametrize(
    "given",
    [np.s_[:1], np.s_[:2], np.s_[1:], np.s_[10:], np.s_[4::5], np.s_[9:10], np.r_[:2, 12:20]],
    ids=["one", "two", "late", "later", "sparse", "one late", "gap"],
)
def test_padding_and_gaps_leave_the_speed_alone(columns, speed, given):
    plan = np.zeros((40, columns))
    plan[given] = straight(speed * SECONDS, speed, columns)[given]
    assert follow(lambda *_: plan, speed) == pytest.approx(
        [speed * DURATION, 0, 0, speed], abs=0.05
    )


def test_a_plan_of_one_point_holds_its_speed():
    assert follow(lambda *_: np.array([[1.0, 0]]), 10)[3] == pytest.approx(10, abs=0.01)


MANOEUVRES = {
    "stops": (10, lambda t: 20 - 1.25 * (4 - t).clip(0) ** 2),
    "reverses briskly": (0, lambda t: -3 * (t - 1 + np.exp(-t))),
    "waits and goes": (0, lambda t: 0.3 * (t - 2).clip(0) ** 2),
    "reverses from rest": (0, lambda t: -0.15 * t**2),
    "waits and reverses": (0, lambda t: -0.3 * (t - 2).clip(0) ** 2),
    "goes on reversing": (-2, lambda t: -2 * t),
    "creeps back": (0, lambda t: -0.18 * t),
    "stops and reverses": (2, lambda t: 2 * t - 0.35 * t**2),
    "backs up and goes": (-2, lambda t: 0.35 * t**2 - 2 * t),
}


@pytest.mark.parametrize("columns", [2, 3, 4])
@pytest.mark.parametrize("curvature", [0, 0.08])
@pytest.mark.parametrize("name", MANOEUVRES)
def test_a_plan_is_followed_forwards_and_backwards(name, curvature, columns):
    speed, distance = MANOEUVRES[name]
    states = along_arc(distance, curvature / 2 if speed > 5 else curvature)
    found, wanted = follow(replanning(states, columns), speed), states(np.array([DURATION]))[0]
    assert np.hypot(*(found - wanted)[:2]) < 0.3
    slip = 1.2 * curvature * (columns == 2)  # between the heading and the course of the centre
    assert found[2] == pytest.approx(wanted[2], abs=0.06 + slip)
    assert found[3] == pytest.approx(wanted[3], abs=0.2)


def test_headings_that_point_the_way_of_travel_mean_reversing():
    plan = straight(-2 * SECONDS, 2, 4) + np.array([0, 0, np.pi, 0])
    assert follow(lambda *_: plan, -2) == pytest.approx([-16, 0, 0, -2], abs=0.05)
