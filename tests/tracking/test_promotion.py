import pytest

from milemark.settings.promotion import PromoteConfig
from milemark.tracking.promotion import falls_behind, misses_threshold
from support.evaluations import failing

ENOUGH = {
    "held_out": True,
    "agents": 100,
    "log_replay.success": 0.8,
    "log_replay.at_fault_collision": 0.05,
}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"held_out": False}, "not held out"),
        ({"held_out": None}, "not held out"),
        ({"agents": 99}, "promote.min_agents"),
        ({"log_replay.success": 0.79}, "promote.min_success"),
        ({"log_replay.at_fault_collision": 0.06}, "promote.max_at_fault_collision"),
    ],
)
def test_each_threshold_refuses_and_is_named(change, why):
    assert misses_threshold(ENOUGH, PromoteConfig()) is None
    assert why in misses_threshold(ENOUGH | change, PromoteConfig())


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (failing(3), "log_replay.success is 0.975"),
        (failing(0, at_fault_collision=True), "at_fault_collision is 1.000"),
        (failing(0, first_scene=10), "shares 90 agents"),
        (failing(0, first_scene=40), "cannot be compared"),
    ],
)
def test_a_policy_must_be_no_worse_than_the_champion_on_enough_of_the_same_agents(candidate, why):
    assert falls_behind(failing(2), failing(2), PromoteConfig()) is None
    assert why in falls_behind(failing(2), candidate, PromoteConfig())
