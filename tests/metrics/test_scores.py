"""Each score against a case worked out by hand."""

import math

import numpy as np
import pytest

from milemark import SimConfig
from milemark.drivers.built_in import BUILT_IN
from milemark.geometry.bodies import moving_fields
from milemark.metrics.closed_loop import drive_scenes
from milemark.metrics.nuplan_metrics import surroundings
from milemark.metrics.outcomes import AgentOutcome
from milemark.metrics.rows import AgentRow
from milemark.metrics.scores import BINS, MEANS, Scoreboard, histograms, wasserstein
from milemark.metrics.terms import TERMS, closed_loop_score, progress_along, score_terms
from milemark.readers.waymo_scenario import decode
from milemark.sim.spec import WorldSpec
from support.logs import KERBS, car, scenario, scene

LANE = [(-50, 0), (150, 0)]


def driven(log, agents, driver=BUILT_IN["constant-velocity"]):
    board, rows = Scoreboard(), {}
    for result in drive_scenes([WorldSpec(log, np.array(agents))], {"d": driver}, SimConfig()):
        board.add(*result)
        rows |= {(row.mode, row.track): row.columns() for row in result.rows}
    return rows, board.scores()["d"]


def test_self_play_drives_everyone_and_log_replay_one_at_a_time():
    # The leader's log waits at x = 10 until step 20; coasting, it keeps its distance.
    leader = car(10.5)
    leader.position[1:21] = leader.position[0]
    rows, scores = driven(scene([car(0.2, speed=9.5), leader]), [0, 1])
    assert rows["self_play", "s/1"]["outcome"] == "success"
    crash = rows["log_replay", "s/1"]
    assert (crash["outcome"], crash["step"], crash["hit"]) == ("collision", 7, "agent 2")
    assert (scores["self_play"]["success"], scores["log_replay"]["success"]) == (1, 0.5)
    assert scores["log_replay"]["collision"] == 0.5


def test_ade_is_the_mean_over_shared_steps_and_then_over_agents():
    drifting = car(y=50, invalid=range(11, 30))
    drifting.position[1:, 1] += 3  # 3 m from a straight run at each of its 11 later valid steps
    rows, scores = driven(scene([car(speed=9), drifting]), [0, 1])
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


def test_arrival_and_acceleration():
    # At 2 m/s2 from 9 m/s, 25 m take 2.23 s: tick 23, where the log takes 28.
    _, scores = driven(scene([car(speed=9)]), [0], lambda sim, _: [[0.5, 0]] * len(sim))
    assert (scores["idm"]["arrival"], scores["idm"]["acceleration"]) == pytest.approx(
        (-0.5, 2), abs=1e-3
    )
    assert scores["idm"]["acceleration_distance"] == pytest.approx(2, abs=0.21)
    assert scores["idm"]["speed_distance"] == pytest.approx(2.3, abs=0.5)


def test_what_the_format_lacks_is_unavailable_and_never_a_pass():
    _, scores = driven(scene([car()], edges=[[(9, -5), (9, 5)]]), [0])
    missing = {name for name in MEANS["goal"] if scores["self_play"][name] is None}
    assert missing == {"red_light", "ade_successful", "arrival", "driving_direction", "speed_limit"}
    assert terms([car()], edges=())["drivable_area"] is None


def terms(movers, edges=KERBS, mph=0):
    """Of the first agent's own log."""
    message = scenario("s", movers, edges=edges, lanes=[LANE])
    message.features[-1].lane.mph = mph
    log = decode(message.SerializeToString())
    return score_terms(log, surroundings(log), moving_fields(log), 0, 0)


@pytest.mark.parametrize(
    ("movers", "expected"),
    [
        ([car(), car(20, speed=0)], 0),
        ([car(), car(10, speed=5)], 0),
        ([car(), car(-10, speed=15)], 1),
        ([car(speed=0), car(20, heading=math.pi)], 1),
        ([car(), car(-1, 4, heading=-0.1)], 1),
        ([car(y=1.5), car(-1, 5.5, heading=-0.1)], 0),
        ([car(), car(20, speed=0, kind=4)], 0.5),
        ([car(), car(12, speed=0, kind=4), car(24, speed=0, kind=4)], 0),
    ],
    ids=[
        "stopped",
        "frontal",
        "from behind",
        "standing",
        "side in lane",
        "side astride",
        "an object",
        "two objects",
    ],
)
def test_who_is_at_fault(movers, expected):
    assert terms(movers)["no_at_fault_collision"] == expected


@pytest.mark.parametrize(
    ("term", "movers", "expected"),
    [
        ("drivable_area", [car(y=-5.25)], 1),
        ("drivable_area", [car(y=-5.35)], 0),
        ("driving_direction", [car(heading=math.pi, speed=1.9)], 1),
        ("driving_direction", [car(heading=math.pi, speed=5.9)], 0.5),
        ("driving_direction", [car(heading=math.pi, speed=6.1)], 0),
        ("time_to_collision", [car(), car(24.1, speed=5)], 1),  # 5.1 m left at the end: 1.02 s
        ("time_to_collision", [car(), car(23.4, speed=5)], 0),
        ("time_to_collision", [car(), car(-19.5, speed=15)], 1),
    ],
)
def test_each_threshold(term, movers, expected):
    assert terms(movers)[term] == expected


def test_overspeed_is_scaled_by_2_23():
    assert terms([car(speed=11.176 + 0.446)], mph=25)["speed_limit"] == pytest.approx(0.8, abs=1e-4)
    assert terms([car(speed=11)], mph=25)["speed_limit"] == 1


@pytest.mark.parametrize(
    ("acceleration", "yaw_rate", "speed", "expected"),
    [
        (2.3, 0, 15, 1),
        (2.5, 0, 15, 0),
        (-4.0, 0, 15, 1),
        (-4.1, 0, 15, 0),
        (0, 0.32, 15, 1),
        (0, 0.33, 15, 0),
        (0, 0.94, 2, 1),
        (0, 0.96, 2, 0),
    ],
)
def test_comfort_limits(acceleration, yaw_rate, speed, expected):
    mover, seconds = car(), np.arange(31) / 10
    mover.heading = yaw_rate * seconds
    mover.velocity = (speed + acceleration * seconds)[:, None] * np.stack(
        [np.cos(mover.heading), np.sin(mover.heading)], 1
    )
    assert terms([mover])["comfort"] == expected


def test_a_jolt_within_the_acceleration_limits_is_uncomfortable():
    mover = car()
    mover.velocity[:, 0] += np.cumsum(np.where(np.arange(31) < 15, 0.2, -0.3))
    assert terms([mover])["comfort"] == 0


def test_progress_and_the_sum_of_the_terms():
    route = np.array([(0, 0), (10, 0), (10, 30.0)])
    assert [progress_along(route, np.array(xy)) for xy in ((5, 3), (12, 10), (10, 28.5))] == [
        0.125,
        0.5,
        1,
    ]
    known = {
        "no_at_fault_collision": 0.5,
        "drivable_area": 1,
        "making_progress": 1,
        "driving_direction": None,
    }
    known |= {"progress": 0.6, "time_to_collision": 1, "comfort": 0}
    assert closed_loop_score(known | {"speed_limit": 0.5}) == 0.5 * (3 + 5 + 2) / 16
    assert closed_loop_score(known | {"speed_limit": None}) == 0.5 * (3 + 5) / 12


def test_the_distance_between_distributions_is_how_far_mass_moves():
    simulated, logged = (
        {name: np.array(values) for name in BINS} for values in ([1.1, 3.1], [2.1, 6.1])
    )
    assert wasserstein(histograms(simulated, logged)["speed"], BINS["speed"]) == pytest.approx(2)


def test_intervals_resample_scenes_and_not_agents():
    board, nothing = Scoreboard(), histograms(*[{name: np.zeros(1) for name in BINS}] * 2)
    for number in range(100):
        ending = AgentOutcome(["success", "timeout"][number % 2], 9, None, None, False, False, None)
        row = AgentRow(
            driver="d",
            mode="m",
            scene=str(number),
            track=f"{number}/1",
            ending=ending,
            red_light=None,
            acceleration=0,
            arrival=None,
            score=1,
            terms=dict.fromkeys(TERMS, 1),
            turns=False,
        )
        board.add([row] * 20, nothing)
    # 0.5 +- 1.96 x 0.05, as for 100 coin tosses; 2,000 would give a fifth of that.
    assert board.scores()["d"]["m"]["intervals"]["success"] == pytest.approx(
        [0.402, 0.598], abs=0.02
    )
