import sys

import numpy as np
import pytest
import torch
from milemark.learn.arena import Arena

from milemark import MilemarkError, SimConfig, Simulator, load_policy
from milemark.learn import recipe
from milemark.learn.config import NetworkConfig, PpoConfig
from milemark.learn.policy import Policy
from milemark.learn.ppo import Learner, advantages
from support.logs import car, scene, street
from support.protos import write_records
from support.stages import Pipeline, contents

SMALL = [
    "train.ppo.steps=3000",
    "train.ppo.scenes=3",
    "train.ppo.replay_worlds=4",
    "train.dagger.rounds=1",
    "train.dagger.updates=3",
]


def test_advantages_stop_at_the_end_of_an_episode():
    reward, value = torch.tensor([[1.0], [2], [4]]), torch.tensor([[1.0], [3], [2], [10]])
    goes_on = torch.tensor([[True], [False], [True]])
    # Surprises: 1 + 1.5 - 1, 2 - 3 and 4 + 5 - 2. The first takes 0.5 x 0.8 of the second.
    assert advantages(reward, value, goes_on, 0.5, 0.8).flatten().tolist() == pytest.approx(
        [1.1, -1, 7]
    )


def test_ppo_teaches_an_untrained_policy_to_drive(tmp_path, demo_folder):
    def success(steps):
        settings = [
            "train.cloning.learning_rate=1e-9",
            f"train.ppo.steps={steps}",
            "train.ppo.cloning_weight=0",
            "train.ppo.learning_rate=0.003",
        ]
        settings += [
            "train.ppo.scenes=12",
            "train.ppo.replay_worlds=0",
            "train.ppo.batch_size=512",
            "train.ppo.exploration=0.3",
        ]
        return (
            Pipeline(tmp_path / str(steps), [demo_folder], settings=settings)
            .run()
            .summaries["evaluate"]
            .metrics["self_play.success"]
        )

    assert success(0) + 0.3 < success(150_000) > 0.7


@pytest.fixture
def logs(tmp_path):
    return write_records(tmp_path / "a.tfrecord", *map(street, "abcde"))


@pytest.mark.parametrize("rounds", [1, 2, 5])
def test_an_interrupted_training_goes_on_and_ends_with_the_same_weights(
    tmp_path, logs, monkeypatch, rounds
):
    whole = Pipeline(tmp_path / "whole", [logs], settings=SMALL).run("train")
    saves, save = [], recipe.save_checkpoint

    def save_and_stop(*arguments):
        saves.append(save(*arguments))
        if len(saves) == rounds:
            raise KeyboardInterrupt

    broken = Pipeline(tmp_path / "broken", [logs], settings=SMALL)
    monkeypatch.setattr(recipe, "save_checkpoint", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        broken.run("train")
    broken.run_stage("train")
    assert contents(broken.outputs / "train") == contents(whole.outputs / "train")
    assert len(saves) == 2 + len(whole.summaries["train"].curves["ppo.kl"])


def test_a_non_finite_loss_stops_with_the_batchs_scenes(tmp_path, logs, monkeypatch):
    improve = Learner._improve
    monkeypatch.setattr(
        Learner,
        "_improve",
        lambda self, batch, *rest: improve(self, batch._replace(target=batch.target / 0), *rest),
    )
    with pytest.raises(
        MilemarkError, match=r"became (inf|nan) in PPO, on a batch from [a-e], [a-e]"
    ):
        Pipeline(tmp_path / "w", [logs], settings=SMALL).run("train")


def test_scenes_with_nobody_to_drive_are_drawn_a_few_times_and_are_then_an_error():
    policy = Policy(SimConfig(start_step=29), NetworkConfig())
    arena = Arena(
        [lambda: (scene([car()]), np.array([0]))],
        policy,
        PpoConfig(scenes=1, stretch=0),
        True,
        "cpu",
    )
    with pytest.raises(MilemarkError, match=r"10 batches.*sim\.start_step"):
        arena.deal(np.random.default_rng(0))


def test_the_set_encoder_ignores_order_and_empty_slots(demo_scenes):
    policy = Policy(
        SimConfig(max_partners=40),
        NetworkConfig(kind="sets", inputs=("ego", "partners", "road", "lights")),
    )
    obs = Simulator(demo_scenes[:2], policy.sim).reset()
    filled = obs.partners.masked_fill(~obs.partner_mask[..., None], 0.7)
    shuffled = obs._replace(partners=filled.flip(1), partner_mask=obs.partner_mask.flip(1))
    torch.testing.assert_close(policy(shuffled), policy(obs))
    assert not torch.allclose(policy(obs._replace(partners=-obs.partners)), policy(obs))


NETWORK = """
from torch import nn
class Tiny(nn.Module):
    def __init__(self, shapes, outputs):
        super().__init__()
        self.layer = nn.Linear(shapes["ego"][0], outputs)
    def forward(self, inputs):
        return self.layer(inputs["ego"])
"""


@pytest.mark.parametrize("kind", ["sets", "my_network:Tiny"])
def test_other_networks_go_through_the_pipeline(tmp_path, logs, monkeypatch, kind):
    run = Pipeline(
        tmp_path / "w",
        [logs],
        settings=[*SMALL, f"train.network.kind={kind}", "train.network.inputs=[ego, road]"],
    )
    (tmp_path / "w/my_network.py").write_text(NETWORK)
    monkeypatch.chdir(tmp_path / "w")
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert run.run().summaries["train"].metrics["ppo_decisions"] >= 3000
    assert load_policy(run.outputs / "train/policy.safetensors").config.kind == kind
