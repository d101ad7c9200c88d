"""The shield overrules a driver that is about to crash, and no other."""

import pytest
import torch

from milemark import MilemarkError, Road, Scenario, SimConfig, Simulator
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.drivers.planners import PlannerDriver
from milemark.drivers.shield import Shield, ShieldedDriver
from milemark.metrics.outcomes import outcomes_of

SIM = SimConfig(task="route", manoeuvres=True)


def street(stalled=True):
    """One lane, with no way round a car that has stalled in it."""
    road = Road.straight(1, 0, speed_limit=12)
    test = Scenario(road, seconds=12)
    test.ego(road.lane(0), at=10, speed=12, distance=40)
    if stalled:
        test.obstacle("car", road.lane(0), at=80)
    return test.scene("street")


def outcome(scene, driver):
    sim = Simulator([scene], SIM)
    drive(sim, driver)
    return outcomes_of(sim)[0].outcome


def full_lock(sim, obs):
    return torch.tensor([[0.0, 1.0]])


def coasting_by_index(sim, obs):
    return sim.action_table.abs().sum(dim=1).argmin()[None]


def straight_ahead(obs):
    """A trajectory at 12 m/s."""
    return torch.stack([1.2 * torch.arange(1, 21), torch.zeros(20)], dim=1)[None]


@pytest.mark.parametrize(
    ("driver", "unshielded"),
    [
        (BUILT_IN["blind"], "collision"),
        (full_lock, "offroad"),
        (coasting_by_index, "collision"),
        (PlannerDriver(straight_ahead), "collision"),
    ],
    ids=["blind", "full lock", "discrete actions", "trajectories"],
)
def test_it_saves_a_driver_that_would_crash(driver, unshielded):
    assert outcome(street(), driver) == unshielded
    assert outcome(street(), ShieldedDriver(driver, SIM)) == "success"


def test_it_never_overrules_lattice(demo_scenes):
    shielded = ShieldedDriver(BUILT_IN["lattice"], SIM)
    drive(Simulator([*demo_scenes[:6], street()], SIM), shielded)
    overruled, decisions = shielded.shield.counts
    assert overruled == 0
    assert decisions > 500


def test_it_leaves_a_poor_driver_alone_on_a_free_road():
    shielded = ShieldedDriver(BUILT_IN["blind"], SIM)
    assert outcome(street(stalled=False), shielded) == "success"
    assert shielded.shield.counts == (0, 40)


def test_it_holds_a_driver_to_a_stated_speed_limit_and_to_no_other():
    def flat_out(sim, obs):
        return torch.tensor([[1.0, 0.0]])

    assert outcome(street(stalled=False), flat_out) == "speeding"
    assert outcome(street(stalled=False), ShieldedDriver(flat_out, SIM)) == "success"
    sim, shielded = Simulator([street(stalled=False)], SIM), ShieldedDriver(flat_out, SIM)
    sim.limit_factors.zero_()
    obs = sim.reset()
    for _ in range(10):
        obs = sim.step(shielded(sim, obs)).obs
    assert shielded.shield.counts == (0, 10)


def test_it_counts_the_actions_of_active_rows_and_those_that_it_changed(demo_scenes):
    sim, shield = Simulator([*demo_scenes[:2], street()], SIM), Shield(SIM)
    obs, changed, decisions = sim.reset(), 0, 0
    while (active := sim.active).any():
        proposed = sim.idm_actions(blind=True)
        taken = shield(obs.manoeuvres, obs.ego, proposed)
        changed += int((taken != proposed).any(dim=1).sum())
        decisions += int(active.sum())
        obs = sim.step(taken).obs
    assert shield.counts == (changed, decisions)
    assert 0 < changed < decisions / 2


def test_it_says_what_it_needs():
    with pytest.raises(MilemarkError, match=r"sim\.task=route"):
        Shield(SimConfig())
    with pytest.raises(MilemarkError, match=r"driver\.sim"):
        drive(Simulator([street()], SimConfig(task="route")), ShieldedDriver(full_lock, SIM))
