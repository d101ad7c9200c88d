import pytest

from milemark.settings.sections import PromoteConfig
from milemark.tracking.promotion import challenge, misses_threshold
from support.evaluations import failing, trials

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
    assert challenge(failing(2), failing(2), PromoteConfig())[0]
    has_won, said = challenge(failing(2), candidate, PromoteConfig())
    assert (has_won, why in said) == (False, True)


@pytest.mark.parametrize(
    ("own", "has_won", "why"),
    [
        (trials(), True, "success 1.000 against 0.983"),
        (trials(hits=1, incidents=0), True, "braking.hits 0.033 against 0.000"),
        (trials(hits=8), False, "braking.hits is 0.267 against 0.000"),
        (trials(incidents=3), False, "incidents_per_100_km is 60.000 against 20.000"),
        (trials(stuck=2), False, "endurance.stuck is 0.200 against 0.000"),
        (trials(metres=2000, incidents=0), False, "it creeps"),
        (trials(incidents=0, violations=6), False, "it breaks the law"),
    ],
)
def test_a_higher_success_does_not_excuse_worse_braking_or_endurance(own, has_won, why):
    found = challenge(failing(2, record=trials()), failing(0, record=own), PromoteConfig())
    assert (found[0], why in found[1]) == (has_won, True), found
