import numpy as np
import pytest

from milemark import SimConfig
from milemark.metrics.outcomes import drive_scenes
from milemark.metrics.scores import Scoreboard
from milemark.sim.drivers import BUILT_IN
from support.logs import car, scene


def coast(log, agents):
    drivers = {"coast": BUILT_IN["constant-velocity"]}
    table = drive_scenes([log], [np.array(agents)], drivers, SimConfig())
    board = Scoreboard()
    board.add(table)
    return {(row["mode"], row["track"]): row for row in table.to_pylist()}, board.scores()["coast"]


def test_self_play_drives_everyone_and_log_replay_one_at_a_time():
    # The leader's log waits at x = 10 until step 20; coasting, it keeps its distance.
    leader = car(10.5)
    leader.position[1:21] = leader.position[0]
    rows, scores = coast(scene([car(0.2, speed=9.5), leader]), [0, 1])
    assert rows["self_play", "s/1"]["outcome"] == "success"
    crash = rows["log_replay", "s/1"]
    assert (crash["outcome"], crash["step"], crash["hit"]) == ("collision", 7, "agent 2")
    assert (scores["self_play"]["success"], scores["log_replay"]["success"]) == (1, 0.5)
    assert scores["log_replay"]["collision"] == 0.5


def test_ade_is_the_mean_over_shared_steps_and_then_over_agents():
    drifting = car(y=50, invalid=range(11, 30))
    drifting.position[1:, 1] += 3  # 3 m from a straight run at each of its 11 later valid steps
    rows, scores = coast(scene([car(speed=9), drifting]), [0, 1])
    assert (rows["self_play", "s/2"]["outcome"], rows["self_play", "s/2"]["step"]) == (
        "timeout",
        30,
    )
    expected = {
        "success": 0.5,
        "goal": 0.5,
        "collision": 0,
        "offroad": 0,
        "ade": 1.5,
        "ade_successful": 0,
    }
    assert {name: scores["self_play"][name] for name in expected} == pytest.approx(
        expected, abs=1e-4
    )


def test_a_mean_over_nobody_is_none():
    _, scores = coast(scene([car()], edges=[[(9, -5), (9, 5)]]), [0])
    assert (scores["self_play"]["offroad"], scores["self_play"]["ade_successful"]) == (1, None)
