import sys

import numpy as np
import pytest
import torch

from milemark import MilemarkError, SimConfig, Simulator, load_policy
from milemark.learn import ppo, trainer
from milemark.learn.config import NetworkConfig, PpoConfig, TrainConfig
from milemark.learn.policy import Policy
from milemark.learn.rollout import advantages
from milemark.learn.worlds import Corpus, WorldSampler
from support.logs import LANES, car, scene, street
from support.protos import write_records
from support.stages import GOAL, Pipeline, contents

SMALL = [
    "train.ppo.steps=1500",
    "train.ppo.scenes=3",
    "train.ppo.replay_worlds=4",
    "train.ppo.generated_worlds=2",
    "train.ppo.batch_size=128",
    "train.dagger.rounds=1",
    "train.dagger.updates=3",
]


@pytest.mark.parametrize(
    ("is_cut_off", "expected"),
    [
        # TD errors: 1 + 1.5 - 1, 2 - 3 and 4 + 5 - 2. The first takes 0.5 x 0.8 of the second.
        (False, [1.1, -1, 7]),
        # The second is now 2 + 1.5 - 3: its own value stands in for the next episode's.
        (True, [1.7, 0.5, 7]),
    ],
)
def test_advantages_stop_at_the_end_of_an_episode(is_cut_off, expected):
    reward, value = torch.tensor([[1.0], [2], [4]]), torch.tensor([[1.0], [3], [2], [10]])
    ends = torch.tensor([[False], [True], [False]])
    found = advantages(reward, value, ends & (not is_cut_off), ends & is_cut_off, 0.5, 0.8)
    assert found.flatten().tolist() == pytest.approx(expected)


def test_ppo_teaches_an_untrained_policy_to_drive(tmp_path, demo_folder):
    def success(steps):
        settings = [
            GOAL,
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
    return write_records(tmp_path / "a.tfrecord", *(street(name, lanes=LANES) for name in "abcde"))


@pytest.mark.parametrize("task", ["sim.task=route", GOAL])
def test_training_that_stops_after_every_round_ends_with_the_same_weights(
    tmp_path, logs, monkeypatch, task
):
    whole = Pipeline(tmp_path / "whole", [logs], settings=[task, *SMALL]).run("train")
    save = trainer.save_checkpoint

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    broken = Pipeline(tmp_path / "broken", [logs], settings=[task, *SMALL]).run("rollout")
    monkeypatch.setattr(trainer, "save_checkpoint", save_and_stop)
    ppo_rounds = len(whole.summaries["train"].curves["ppo.kl"])
    assert ppo_rounds > 1
    for _ in range(2 + ppo_rounds):  # cloning and DAgger come first
        with pytest.raises(KeyboardInterrupt):
            broken.run_stage("train")
    broken.run_stage("train")
    assert contents(broken.outputs / "train") == contents(whole.outputs / "train")


def test_two_shards_give_the_same_weights_on_one_thread_and_on_two(tmp_path, logs, monkeypatch):
    run = Pipeline(tmp_path / "w", [logs], settings=[*SMALL, "train.ppo.shards=2"]).run("rollout")
    results = []
    for threads in (1, 2, 2):
        monkeypatch.setattr(trainer, "worker_count", lambda threads=threads: threads)
        run.run_stage("train")
        results.append((run.outputs / "train/policy.safetensors").read_bytes())
    assert results[0] == results[1] == results[2]


def test_a_non_finite_loss_stops_with_the_batchs_scenes(tmp_path, logs, monkeypatch):
    loss = ppo.ppo_loss
    monkeypatch.setattr(
        ppo,
        "ppo_loss",
        lambda agent, batch, *rest: loss(agent, batch._replace(returns=batch.returns / 0), *rest),
    )
    with pytest.raises(
        MilemarkError, match=r"became (inf|nan) in PPO, on a batch from [a-e]\S*, [a-e]"
    ):
        Pipeline(tmp_path / "w", [logs], settings=SMALL).run("train")


def test_scenes_with_nobody_to_drive_are_drawn_a_few_times_and_are_then_an_error():
    corpus = Corpus([lambda: (scene([car()]), np.array([0]))], logged=[0], maps=[])
    config = TrainConfig(ppo=PpoConfig(scenes=1, stretch=0))
    with pytest.raises(MilemarkError, match=r"10 batches.*sim\.start_step"):
        WorldSampler(corpus, config, SimConfig(start_step=29), seed=0).draw(0)


REWARDS = """
import torch

def bonus(obs, actions, result):
    return torch.full_like(result.reward, 100.0)

def one_number(obs, actions, result):
    return actions.sum()
"""


@pytest.fixture
def with_reward(tmp_path, logs, monkeypatch):
    def train(term):
        run = Pipeline(tmp_path / "w", [logs], settings=[*SMALL, f"train.ppo.rewards=[{term}]"])
        (tmp_path / "w/my_rewards.py").write_text(REWARDS)
        monkeypatch.chdir(tmp_path / "w")
        monkeypatch.setattr(sys, "path", [*sys.path])
        return run.run("train").summaries["train"]

    return train


def test_a_users_reward_term_is_added_once_to_every_decision(with_reward):
    rewards = [reward for _, reward in with_reward("my_rewards:bonus").curves["ppo.reward"]]
    assert rewards
    assert rewards == pytest.approx([100] * len(rewards), abs=2)  # the built-in terms are small


def test_a_reward_term_without_a_value_for_each_row_is_named(with_reward):
    with pytest.raises(MilemarkError, match="my_rewards:one_number, which must return a tensor"):
        with_reward("my_rewards:one_number")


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
    assert run.run().summaries["train"].metrics["ppo_decisions"] >= 1500
    assert load_policy(run.outputs / "train/policy.safetensors").config.kind == kind
