import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milemark.filters.config import FilterConfig
from milemark.filters.controlled import not_controlled
from milemark.filters.demonstrations import measure_motion, unfit
from milemark.filters.splits import Split, assign_splits
from support.logs import car, scene


def test_each_exclusion_from_control_has_its_reason():
    movers = [
        car(),
        car(y=10, kind=3),
        car(y=20, invalid=[0]),
        car(y=30, speed=0.66),
        car(y=40, speed=0.67),
        car(y=50),
        car(20, 50, speed=0),
        car(y=60),
    ]
    losses = not_controlled(scene(movers, edges=[[(9.9, 60.9), (9.9, 70)]]))
    assert {agent: tuple(loss) for agent, loss in losses.items()} == {
        1: ("not_a_vehicle", "its kind is cyclist"),
        2: ("absent_at_start", "it first appears at step 1"),
        3: ("goal_too_near", "its goal is 1.98 m away, not over 2 m"),
        5: ("log_collision", "its log overlaps agent 7 at step 17"),
        6: ("goal_too_near", "its goal is 0.00 m away, not over 2 m"),
        7: ("log_offroad", "its log touches road edge 100 at step 8"),
    }


def reason(mover, **settings):
    losses = unfit(
        measure_motion(scene([mover]).agents), np.ones(1, bool), FilterConfig(**settings)
    )
    return losses[0].reason if losses else None


def accelerating(rate):
    mover = car()
    mover.position[:, 0] += rate / 2 * (0.1 * np.arange(31)) ** 2
    return mover


def turning(*degrees):
    mover = car()
    mover.heading[:10], mover.heading[10:] = np.radians(degrees)
    return mover


@pytest.mark.parametrize(
    ("fit", "unfit_mover", "expected"),
    [
        (car(invalid=range(3, 31)), car(invalid=range(2, 31)), "too_short"),
        (car(invalid=range(10, 15)), car(invalid=range(10, 16)), "gap_too_long"),
        (car(speed=59.9, invalid=[4, 5]), car(speed=60.1), "too_fast"),
        (accelerating(9.9), accelerating(10.1), "hard_acceleration"),
        (turning(170, -101), turning(0, 91), "heading_jump"),
    ],
)
def test_each_demonstration_rule_turns_at_its_threshold(fit, unfit_mover, expected):
    assert (reason(fit), reason(unfit_mover)) == (None, expected)


def test_thresholds_are_settings():
    assert reason(car(steps=2), min_steps=2) is None
    assert reason(car(), min_steps=32) == "too_short"


@given(
    st.dictionaries(st.text(max_size=3), st.integers(0, 2), min_size=1, max_size=8),
    st.sampled_from([0, 0.2, 1]),
)
def test_both_sides_are_usable_whenever_the_groups_allow_it(worth, share):
    drivable, teachable = ({group for group in worth if worth[group] >= level} for level in (1, 2))
    split = assign_splits(worth, drivable, teachable, share)
    assert split.keys() == worth.keys()
    assert (Split.BOTH in split.values()) == (len(drivable) == 1)
    assert not teachable or any(split[group] is not Split.VALIDATION for group in teachable)
    assert not drivable or any(split[group] is not Split.TRAIN for group in drivable)


def test_the_share_is_met_and_more_groups_move_none():
    groups = [f"g{i}" for i in range(2000)]
    few, many = (assign_splits(some, set(some), set(some), 0.2) for some in (groups[:500], groups))
    assert few.items() <= many.items()
    assert list(many.values()).count(Split.VALIDATION) == pytest.approx(400, abs=50)
