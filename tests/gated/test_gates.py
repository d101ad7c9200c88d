"""How a gated network heeds the ceilings."""

import pytest
import torch

from milemark import MilemarkError, Simulator, load_policy
from milemark.gated.layout import CEILING_SLOTS, FIRST_CEILING
from milemark.gated.observation import GatedSimConfig
from milemark.gated.policy import GatedPolicy
from milemark.learn.config import NetworkConfig
from milemark.learn.policy import save_policy
from milemark.learn.policy_file import read_policy_file, write_policy_file
from support.roads import FORK, ON, road_scene, through_fork

ROUTE = GatedSimConfig(task="route")
SHUT, OPEN = 30.0, -30.0  # logits


def observed(**ceilings):
    obs = Simulator([road_scene([through_fork(ON, 60, 5)], FORK)], ROUTE, agents=[[0]]).observe()
    values = [ceilings.get(name, 1.0) for name in CEILING_SLOTS]
    obs.extra[0, FIRST_CEILING:, 0] = torch.tensor(values)
    return obs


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
    policy = GatedPolicy(
        ROUTE, NetworkConfig(kind="mlp", inputs=("ego", "ceilings"))
    ).requires_grad_(False)
    policy.network.centre.fill_(0.3)
    policy.network.scale.fill_(0.2)
    head = policy.network.body[-1]
    head.weight.zero_()
    head.bias.copy_(torch.tensor([0.5, 0, *(logits.get(name, OPEN) for name in CEILING_SLOTS)]))
    push = policy(observed(lead=-0.2, contact=-0.8, bend=0.7))[0, 0]
    assert push.item() == pytest.approx(expected, abs=1e-5)


def test_a_file_with_its_ceilings_reversed_is_refused(tmp_path):
    save_policy(
        GatedPolicy(ROUTE, NetworkConfig(kind="mlp", inputs=("ego", "ceilings"))), tmp_path / "p"
    )
    assert isinstance(load_policy(tmp_path / "p").sim, GatedSimConfig)
    stored = read_policy_file(tmp_path / "p")
    stored.about["slots"]["ceilings"].reverse()
    write_policy_file(tmp_path / "p", stored)
    with pytest.raises(MilemarkError, match="0 of ceilings was keeping_clear, and is now bend"):
        load_policy(tmp_path / "p")
