"""Each score against a case worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest

from milemark import SimConfig
from milemark.drivers.built_in import BUILT_IN
from milemark.metrics.resampling import mean_intervals, means_of, scene_sums
from milemark.metrics.scores import MEANS, RANGES, histograms, wasserstein
from milemark.metrics.terms import closed_loop_score, progress_along, progress_ratio
from milemark.readers.waymo_scenario import decode
from milemark.scene import Link
from milemark.sim.spec import WorldSpec
from support.logs import KERBS, car, scenario, scene
from support.scoring import row_of_log, score

LANE = [(-50, 0), (150, 0)]


def driven(log, agents, driver=BUILT_IN["constant-velocity"]):
    rows, scores = score([WorldSpec(log, np.array(agents))], {"d": driver}, SimConfig())
    return {key[1:]: row for key, row in rows.items()}, scores["d"]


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
        "ade": 1.5,
        "ade_successful": 0,
    }
    assert {name: scores["self_play"][name] for name in expected} == pytest.approx(
        expected, abs=1e-3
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
    _, scores = driven(scene([car()]), [0])
    assert (scores["self_play"]["offroad"], scores["self_play"]["drivable_area"]) == (None, None)


def terms(movers, mph=0, lanes=(LANE,)):
    """Of the first agent's own log. The last lane has the speed limit."""
    message = scenario("s", movers, edges=KERBS, lanes=lanes)
    message.features[-1].lane.mph = mph
    return row_of_log(decode(message.SerializeToString()))


@pytest.mark.parametrize(
    ("movers", "expected"),
    [
        ([car(), car(20, speed=0)], 0),
        ([car(), car(10, speed=5)], 0),
        ([car(), car(-10, speed=15)], 1),
        ([car(speed=0), car(20, heading=math.pi)], 1),
        ([car(), car(-1, 4, heading=-0.1)], 1),
        ([car(y=1.5), car(-1, 5.5, heading=-0.1)], 0),
        ([car(y=0.7, heading=0.1, speed=0.1), car(-1, 6, -math.pi / 2, 2)], 0),
        ([car(y=0.7, speed=0.1), car(-1, 6, -math.pi / 2, 2)], 1),
        ([car(y=1.5), car(-3.8, 5.5, heading=-0.07)], 0),
        ([car(speed=-1.8), car(-8, speed=0.3)], 0),
        ([car(speed=-1), car(10, speed=-5)], 1),
        ([car(), car(-10, speed=15, kind=4)], 0.5),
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
        "side with a corner out",
        "side with all corners in",
        "beside the rear axle",
        "reversing into it",
        "on the nose in reverse",
        "an object never moves",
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
        ("time_to_collision", [car(speed=-2), car(-11, speed=0)], 0),
        ("time_to_collision", [car(speed=-1), car(14, speed=-4)], 1),
        ("time_to_collision", [car(speed=0.01), car(21, speed=-5)], 0),
        ("time_to_collision", [car(speed=0.004), car(21, speed=-5)], 1),
        ("time_to_collision", [car(speed=-0.01), car(-21, speed=5)], 1),  # it is not in reverse
        ("time_to_collision", [car(), car(8, kind=4)], 0),  # an object counts as standing
    ],
)
def test_each_threshold(term, movers, expected):
    assert terms(movers)[term] == expected


def test_overspeed_is_summed_over_the_whole_drive_and_scaled_by_2_23():
    # 31 samples of 0.1 s, over a duration of 3 s.
    expected = 1 - 0.446 * 3.1 / (2.23 * 3)
    assert terms([car(speed=11.176 + 0.446)], 25)["speed_limit"] == pytest.approx(
        expected, abs=1e-4
    )
    assert terms([car(speed=11)], mph=25)["speed_limit"] == 1
    # Only the first 6 samples, up to x = 6.6, are within 2.5 m of the lane.
    brief = terms([car(speed=11.176 + 2)], 25, [[(-50, 0), (4.5, 0)]])
    assert brief["speed_limit"] == pytest.approx(1 - 2 * 0.6 / (2.23 * 3), abs=1e-4)


@pytest.mark.parametrize(("crossing", "expected"), [([], 1), ([[(29, -20), (29, 20)]], 0)])
def test_time_to_collision_looks_sideways_only_in_a_junction(crossing, expected):
    # At the end the other is beside it, and closing a gap of 0.6 m at 2 m/s.
    drifting = car(y=9, heading=-0.2, speed=10.2)
    assert terms([car(), drifting], lanes=[*crossing, LANE])["time_to_collision"] == expected


def test_time_to_collision_carries_others_on_along_their_headings():
    sliding = car(5, 2.5)
    sliding.velocity[:] = (8, -6)  # noise in the log: its box keeps to the next lane
    assert terms([car(), sliding])["time_to_collision"] == 1


def test_all_corners_are_in_a_lane_that_bends_and_goes_on_in_another():
    angle = np.linspace(-0.6, 0.6, 25)
    bend = np.column_stack([12 * np.sin(angle), 12 - 12 * np.cos(angle)])
    movers = [car(y=0.4, speed=0.1), car(-1, 6, -math.pi / 2, 2)]
    assert terms(movers, lanes=[bend[:13], bend[12:]])["no_at_fault_collision"] == 1


@pytest.mark.parametrize(
    ("crossing", "after", "is_lawful"),
    [(True, 13, True), (True, 0, True), (True, 9, False), (False, 13, False)],
)
def test_a_junctions_limit_is_the_highest_of_the_joined_lanes(crossing, after, is_lawful):
    lanes = [[(-50, 0), (-5, 0)], [(-5, 0), (40, 0)], [(40, 0), (90, 0)]]
    lanes += [[(x, -9), (x, 9)] for x in range(0, 40, 4)] * crossing
    log = scene([car(speed=12)], lanes=lanes)
    limits = np.float32([8, 8, after, *[8] * (len(lanes) - 3)])
    links = np.int32([(0, 1, Link.SUCCESSOR), (1, 2, Link.SUCCESSOR)])
    row = row_of_log(replace(log, map=replace(log.map, speed_limit=limits, links=links)))
    assert (row["speed_limit"] in (1, None)) == is_lawful


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], (1, 1)),
        ([car(30, speed=0)], (0, 0)),
        ([car(23.4, speed=5)], (1, 0)),
    ],
    ids=["alone", "then a collision", "then a near miss"],
)
def test_an_excused_contact_is_no_fault_and_no_near_miss(others, expected):
    appearing = car(12, speed=0, invalid=range(5))
    log = scene([car(), appearing, *others], lanes=[LANE])
    row = row_of_log(log, excused=[1])
    assert (row["no_at_fault_collision"], row["time_to_collision"]) == expected
    assert row_of_log(log)["no_at_fault_collision"] == 0


def test_a_collision_that_rounding_shows_a_tick_early_is_not_excused():
    assert row_of_log(scene([car(), car(20, speed=0)]), late=1)["no_at_fault_collision"] == 0


def test_forward_travel_offsets_backward_travel_within_a_second():
    def rocking(forward):
        mover = car()
        mover.velocity[:, 0] = np.where(np.arange(31) % 2, forward, -5)
        return terms([mover])["driving_direction"]

    assert (rocking(forward=5), rocking(forward=0)) == (1, 0.5)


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


def test_total_jerk_is_the_change_of_the_accelerations_magnitude():
    # From 4.5 m/s2 to the left to as much to the right: the vector changes by 9 m/s3.
    mover = car()
    mover.heading = np.cumsum(np.where(np.arange(31) < 15, 0.0225, -0.0225))
    mover.velocity = 20 * np.column_stack([np.cos(mover.heading), np.sin(mover.heading)])
    assert terms([mover])["comfort"] == 1


def test_both_distances_of_progress_count_as_2_m_at_least():
    driven, logged = np.array([(0, 8), (0, 1.5), (3, 8), (-1.9, 8), (-2.1, 1), (9, 8)]).T
    assert progress_ratio(driven, logged).tolist() == [0.25, 1, 0.375, 0.25, 0, 1]
    paths = np.array([[(0, 0), (0, 0), (0, 4), (0, 8.0)]] * 3)
    assert progress_along(paths, np.array([(0, 0), (0, -1.9), (0, -2.1)])).tolist() == [
        0.25,
        0.25,
        0,
    ]


def test_progress_and_the_sum_of_the_terms():
    paths = np.array([[(0, 0), (10, 0), (10, 0), (10, 30.0)]] * 3)
    places = np.array([(5, 3), (12, 10), (10, 28.5)])
    assert progress_along(paths, places) == pytest.approx([0.125, 0.5, 1])
    known = {"no_at_fault_collision": 0.5, "drivable_area": 1, "making_progress": 1}
    known |= {"driving_direction": np.nan, "progress": 0.6, "time_to_collision": 1, "comfort": 0}
    both = {name: np.full(2, value) for name, value in known.items()}
    scores = closed_loop_score(both | {"speed_limit": np.array([0.5, np.nan])})
    assert scores.tolist() == [0.5 * (3 + 5 + 2) / 16, 0.5 * (3 + 5) / 12]


def test_the_distance_between_distributions_is_how_far_mass_moves():
    counts = [
        histograms(dict.fromkeys(RANGES, np.array([values])), np.array([0]))[0]
        for values in ([1.1, 3.1, np.nan], [2.1, 6.1])
    ]
    assert wasserstein(np.array(counts)) == pytest.approx([2, 2])


def test_intervals_resample_scenes_and_not_agents():
    scenes = np.repeat(np.arange(100), 20)
    in_one_scene = np.where(scenes == 7, 1.0, np.nan)
    sums = scene_sums(np.column_stack([scenes % 2, in_one_scene]), scenes)
    means, intervals = means_of(sums), mean_intervals(sums, ["share"] * 2)
    assert means == [0.5, 1]
    # 0.5 +- 1.96 x 0.05, as for 100 coin tosses; 2,000 would give a fifth of that.
    assert intervals == [pytest.approx([0.402, 0.598], abs=0.02), None]
