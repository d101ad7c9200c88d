"""What a user's own network is given."""

import sys

import pytest
import torch

from milemark import SimConfig, Simulator, load_policy
from milemark.learn.config import NetworkConfig
from milemark.learn.inputs import flatten
from milemark.learn.policy import Policy, save_policy
from milemark.learn.policy_file import read_policy_file, write_policy_file

ROUTE = SimConfig(task="route")
INPUTS = ("ego", "partners", "rays", "route", "hazards", "stops")
NETWORK = """
import torch

class Noting(torch.nn.Module):
    def __init__(self, shapes, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(shapes["ego"][0], outputs)

    def forward(self, inputs):
        self.given = inputs
        return self.layer(inputs["ego"])
"""


@pytest.fixture
def network(tmp_path, monkeypatch):
    (tmp_path / "noting.py").write_text(NETWORK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return NetworkConfig(kind="noting:Noting", inputs=INPUTS)


def test_it_gets_the_mask_of_every_group_that_it_reads(network, demo_scenes, tmp_path):
    policy = Policy(ROUTE, network)
    obs = Simulator(demo_scenes[:3], policy.sim).reset()
    policy.network.fit_scales(flatten(policy.fields, obs._asdict()), least=0.01)
    save_policy(policy, tmp_path / "p")
    loaded = load_policy(tmp_path / "p")
    loaded(obs)
    for name in ("partner_mask", "ray_mask", "route_mask", "hazard_mask", "stop_mask"):
        assert torch.equal(loaded.network.body.given[name], getattr(obs, name)), name
        assert getattr(obs, name).any(), name


def test_one_stored_with_only_the_sets_masks_keeps_its_inputs(network, demo_scenes, tmp_path):
    earlier = Policy(ROUTE, network, ["ego", "partners", "partner_mask", *INPUTS[2:]])
    save_policy(earlier, tmp_path / "p")
    stored = read_policy_file(tmp_path / "p")
    del stored.about["fields"]
    write_policy_file(tmp_path / "p", stored)
    obs = Simulator(demo_scenes[:1], earlier.sim).reset()
    assert torch.equal(load_policy(tmp_path / "p")(obs), earlier(obs))
