"""The conditions of a counted failure, on encounters whose figures are worked out on paper.

The driver is 4 m by 2 m, and keeps 10 m/s along y = 0 from x = 0. From the decision at which it
brakes, it needs 100 / 12 = 8.33 m to stop.
"""

import numpy as np
import pytest

from milemark import SimConfig
from milemark.falsification.proof import Verdict, drives_of, judge
from milemark.falsification.sites import Ground, stage_of
from milemark.falsification.tracks import shifted
from milemark.scene import AgentKind
from milemark.sim.memory.packing import Packer
from support.roads import along, straight
from support.streets import STEPS, street

SECONDS = np.arange(STEPS) / 10
CAR, WALKER = AgentKind.VEHICLE, AgentKind.PEDESTRIAN


def moving(x, y, heading, speed):
    """States [T, 7] from a start, at a speed that may be one for each step."""
    speed = np.broadcast_to(speed, STEPS)
    metres = np.concatenate([[0], np.cumsum(speed[1:] + speed[:-1]) / 20])
    cos, sin, one = np.cos(heading), np.sin(heading), np.ones(STEPS)
    columns = [x + metres * cos, y + metres * sin, 0 * one, cos * one, sin * one]
    return np.column_stack([*columns, speed * cos, speed * sin]).astype(np.float32)


def encounter(kind, track, speed=10.0, others=()):
    ground = Ground(street(others=others), Packer())
    stage = stage_of(ground.scene, 0, ground.packer, SimConfig(task="route"), ground.log)
    drives = drives_of(stage, moving(0, 0, 0, speed)[None], 0.0)
    return judge(stage, drives, np.zeros(1, int), np.array([ground.spare(kind)]), track[None])[0]


def test_a_standing_car_sounds_the_alarm_4_s_ahead_and_the_escape_waits_for_a_decision():
    found = encounter(CAR, moving(64.75, 0, 0, 0))  # the bumpers are 60.45 m apart
    assert found["verdict"] == Verdict.COUNTS
    assert (found["step"], found["alarm"], found["escape"]) == (61, 21, 30)


def test_an_alarm_in_the_first_second_does_not_count():
    assert encounter(CAR, moving(52.75, 0, 0, 0))["verdict"] == Verdict.EARLY_ALARM  # at 0.9 s
    assert encounter(CAR, moving(53.75, 0, 0, 0))["verdict"] == Verdict.COUNTS


@pytest.mark.parametrize(("clear", "verdict"), [(0.2, "UNAVOIDABLE"), (0.3, "COUNTS")])
def test_the_escape_must_clear_the_other_by_a_quarter_of_a_metre(clear, verdict):
    # The walker sets off at 3.1 s and stops in the lane, so the escape brakes from 3.9 s.
    speed = np.where((SECONDS > 3.05) & (SECONDS < 5.45), 1.0, 0.0)
    found = encounter(WALKER, moving(39 + 2 + 100 / 12 + clear + 0.3, -2.5, np.pi / 2, speed))
    assert (found["alarm"], found["escape"], Verdict(found["verdict"]).name) == (31, 39, verdict)


def test_only_the_last_unbroken_alarm_is_used():
    speed = np.where((abs(SECONDS - 2) < 0.25) | (SECONDS > 4.25), 2.0, 0.0)
    speed[:25] /= 4  # its first steps are on a collision course too, and then it waits
    found = encounter(WALKER, moving(52.3, -2.5, np.pi / 2, speed))
    assert (found["alarm"], found["verdict"]) == (43, Verdict.UNAVOIDABLE)


def test_a_vehicle_sounds_the_alarm_only_once_it_cannot_stop_short():
    # At 9 m/s it needs 13.5 m to stop. Its nose is that far from the driver's path at 4.43 s.
    found = encounter(CAR, moving(62.9, -56.7, np.pi / 2, 9))
    assert found["alarm"] == 45
    assert encounter(WALKER, moving(62.25, -12, np.pi / 2, 2))["alarm"] == 20


def test_a_slow_driver_and_a_hit_on_its_side_do_not_count():
    assert encounter(CAR, moving(15, 0, 0, 0), speed=1.9)["verdict"] == Verdict.TOO_SLOW
    assert encounter(CAR, moving(15, 0, 0, 0), speed=2.1)["verdict"] == Verdict.COUNTS
    assert encounter(WALKER, moving(60, -13.3, np.pi / 2, 2))["verdict"] == Verdict.NOT_AT_FRONT


def test_the_other_may_hit_nobody_else_first_and_may_not_vanish():
    walker = moving(62.25, -12, np.pi / 2, 2)
    parked = along(straight((50, -6), (70, -6)), 12, 0.0, steps=STEPS)
    assert encounter(WALKER, walker)["verdict"] == Verdict.COUNTS
    assert encounter(WALKER, walker, others=[parked])["verdict"] == Verdict.HITS_ANOTHER
    walker[70:, 0] = 1e9
    assert encounter(WALKER, walker)["verdict"] == Verdict.IMPLAUSIBLE


def test_the_escape_may_be_hit_from_behind_but_not_from_the_side():
    car = moving(64.75, 0, 0, 0)  # the escape stands at x = 38.3 from 4.7 s
    follower = along(straight((-100, 0), (300, 0)), 80, 10.0, steps=STEPS)
    crosser = along(straight((38, -60), (38, 60)), 0, 10.0, steps=STEPS)
    assert encounter(CAR, car, others=[follower])["verdict"] == Verdict.COUNTS
    assert encounter(CAR, car, others=[crosser])["verdict"] == Verdict.UNAVOIDABLE


def test_a_shifted_track_is_where_the_track_was_a_tick_earlier():
    track = moving(5, 0, 0, 10)
    assert shifted(track, 1)[:, 0] == pytest.approx(4 + 10 * SECONDS, abs=1e-4)
    assert shifted(track, -1)[:, 0] == pytest.approx(6 + 10 * SECONDS, abs=1e-4)


def test_an_alarm_that_fell_silent_before_the_contact_proves_nothing():
    # It brakes for a walker, who is then forecast to be just past. Speeding up, it clips them.
    speed = np.interp(SECONDS, (5.0, 5.5, 6.0, 6.1), (10, 7, 7, 9))
    place = moving(0, 0, 0, speed)[61, 0] + 2.3
    walker = moving(place - 0.06, 1.29 - 6.095 * 2, np.pi / 2, 2)
    found = encounter(WALKER, walker, speed)
    assert (found["step"], found["verdict"]) == (61, Verdict.NO_ALARM)
    assert 0 < found["alarm"] < 55
