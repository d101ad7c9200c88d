"""How the route task's network heeds the ceilings, and what training holds it to."""

import pytest
import torch
from milemark.learn.advice import advice_loss, advice_on

from milemark import SimConfig, Simulator
from milemark.learn.config import NetworkConfig, PpoConfig
from milemark.learn.policy import Policy
from milemark.sim.observation import CEILING_SLOTS
from support.roads import FORK, ON, road_scene, through_fork

ROUTE = SimConfig(task="route")
SHUT, OPEN = 30.0, -30.0  # logits


def observed(speed=5, **ceilings):
    obs = Simulator(
        [road_scene([through_fork(ON, 60, speed)], FORK)], ROUTE, agents=[[0]]
    ).observe()
    values = [ceilings.get(name, 1.0) for name in CEILING_SLOTS]
    return obs._replace(ceilings=torch.tensor(values)[None, :, None])


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        ({"lead": SHUT, "contact": SHUT}, -0.8),
        ({"lead": SHUT}, -0.2),
        ({"bend": SHUT}, 0.5),  # which allows more than is wanted
        ({"contact": -3.0}, -0.15),  # half of the excess
    ],
)
def test_the_acceleration_is_lowered_to_the_ceilings_that_are_heeded(logits, expected):
    policy = Policy(ROUTE, NetworkConfig(inputs=("ego", "ceilings"))).requires_grad_(False)
    policy.network.centre.fill_(0.3)
    policy.network.scale.fill_(0.2)
    head = policy.network.body[-1]
    head.weight.zero_()
    head.bias.copy_(torch.tensor([0.5, 0, *(logits.get(name, OPEN) for name in CEILING_SLOTS)]))
    push = policy(observed(lead=-0.2, contact=-0.8, bend=0.7))[0, 0]
    assert push.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("rule", "is_generated", "is_costly"),
    [("contact", False, True), ("giving_way", True, True), ("giving_way", False, False)],
)
def test_a_courtesy_is_asked_for_only_in_generated_traffic(rule, is_generated, is_costly):
    advice = advice_on(observed(**{rule: -0.5}), torch.tensor([is_generated]))
    config = PpoConfig(braking_weight=1, caution_weight=1)
    assert (
        advice_loss(torch.zeros(1, 2), advice, config, like_idm=torch.tensor(0.0)) > 0
    ) == is_costly


@pytest.mark.parametrize(
    ("speed", "ceilings", "is_costly"),
    [(0, {}, True), (0, {"contact": -0.2}, False), (5, {}, False)],
)
def test_standing_on_a_free_road_is_costly(speed, ceilings, is_costly):
    obs = observed(speed, **ceilings)
    outputs = torch.tensor([[-0.5, 0]], requires_grad=True)
    advice = advice_on(obs, torch.tensor([True]))
    advice_loss(
        outputs, advice, PpoConfig(pulling_away_weight=1), like_idm=torch.tensor(0.0)
    ).backward()
    assert outputs.grad[0].tolist() == [pytest.approx(-1.9, abs=0.05) if is_costly else 0, 0]
