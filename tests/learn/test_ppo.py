import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from milemark import MilemarkError, SimConfig, Simulator, load_policy
from milemark.learn import muon, ppo, trainer
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.config import NetworkConfig, PpoConfig, TrainConfig
from milemark.learn.inputs import flatten
from milemark.learn.policy import Policy
from milemark.learn.ppo import Optimiser
from milemark.learn.rollout import advantages
from milemark.learn.trainer import Corrections
from milemark.learn.worlds import Corpus, WorldSampler
from support.logs import LANES, car, scene, street
from support.protos import write_records
from support.roads import FORK, LEFT, ON, road_scene, through_fork
from support.stages import GOAL, SMALL_PPO, Pipeline, contents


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
    whole = Pipeline(tmp_path / "whole", [logs], settings=[task, *SMALL_PPO]).run("train")
    save = trainer.write_whole

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    broken = Pipeline(tmp_path / "broken", [logs], settings=[task, *SMALL_PPO]).run("rollout")
    monkeypatch.setattr(trainer, "write_whole", save_and_stop)
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    ppo_rounds = len(whole.summaries["train"].curves["ppo.kl"])
    assert ppo_rounds > 1
    for _ in range(2 + ppo_rounds):  # cloning and DAgger come first
        with pytest.raises(KeyboardInterrupt):
            broken.run_stage("train")
    broken.run_stage("train")
    assert contents(broken.outputs / "train") == contents(whole.outputs / "train")


def test_a_non_finite_loss_stops_with_the_batchs_scenes(tmp_path, logs, monkeypatch):
    loss = ppo.ppo_loss

    def of_endless_returns(agent, batch, *rest):
        decisions = batch.decisions._replace(returns=batch.decisions.returns / 0)
        return loss(agent, batch._replace(decisions=decisions), *rest)

    monkeypatch.setattr(ppo, "ppo_loss", of_endless_returns)
    with pytest.raises(
        MilemarkError, match=r"became (inf|nan) in PPO, on a batch from [a-e]\S*, [a-e]"
    ):
        Pipeline(tmp_path / "w", [logs], settings=SMALL_PPO).run("train")


def test_scenes_with_nobody_to_drive_are_drawn_a_few_times_and_are_then_an_error():
    corpus = Corpus([lambda: (scene([car()]), np.array([0]))], logged=[0], maps=[])
    config = TrainConfig(ppo=PpoConfig(scenes=1, generated_worlds=0))
    with pytest.raises(MilemarkError, match=r"10 batches.*sim\.start_step"):
        WorldSampler(corpus, config, SimConfig(start_step=29), seed=0).draw(0)


def test_an_agent_that_turns_gets_more_replay_worlds():
    log = road_scene([through_fork(ON), through_fork(LEFT, 20)], FORK)
    corpus = Corpus([lambda: (log, np.array([0, 1]))], logged=[0], maps=[])
    config = TrainConfig(ppo=PpoConfig(scenes=1, replay_worlds=2000, turning_weight=4, stretch=0))
    worlds = WorldSampler(corpus, config, SimConfig(task="route"), seed=0).draw(0)
    alone = [world.spec.agents[0] for world in worlds if len(world.spec.agents) == 1]
    assert np.mean(alone) == pytest.approx(4 / 5, abs=0.03)


def test_daggers_drives_start_part_way_as_those_of_ppo_do(tmp_path, logs, monkeypatch):
    starts, add = [], Corrections.add

    def note_starts(self, policy, labelled, sim, random):
        starts.extend(sim.start_steps.tolist())
        add(self, policy, labelled, sim, random)

    monkeypatch.setattr(Corrections, "add", note_starts)
    Pipeline(tmp_path / "w", [logs], settings=[*SMALL_PPO, "train.ppo.steps=0"]).run("train")
    assert min(starts) == 0 < max(starts)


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
        run = Pipeline(tmp_path / "w", [logs], settings=[*SMALL_PPO, f"train.ppo.rewards=[{term}]"])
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


def test_dagger_keeps_the_corrections_of_every_round(demo_scenes):
    policy, random = (
        Policy(SimConfig(), NetworkConfig(kind="mlp", inputs=("ego", "rays"))),
        torch.Generator(),
    )
    corrections = Corrections(["a demonstration"])

    def labelled(columns):
        return flatten(policy.fields, columns), columns["action"]

    for log in demo_scenes[:2]:
        corrections.add(policy, labelled, Simulator([log], policy.sim), random)
    scenes = {corrections.sources[episode] for episode in corrections.steps.episode.tolist()}
    assert scenes == {log.id for log in demo_scenes[:2]}


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
def test_muon_steps_as_pytorchs_own_does(shape, monkeypatch):
    monkeypatch.setattr(muon, "ITERATIONS", 5)
    random = torch.Generator().manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    optimisers = [
        muon.Muon([{"params": [ours], "lr": 0.1, "weight_decay": 0.5}], torch.float32),
        torch.optim.Muon([theirs], 0.1, 0.5, muon.MOMENTUM, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape, generator=random)
        for optimiser in optimisers:
            optimiser.step()
    assert ours.std() > 0.02
    torch.testing.assert_close(ours, theirs, atol=0.004, rtol=0)


@pytest.mark.parametrize("width", [2, 64])
@pytest.mark.parametrize("kind", ["mlp", "sets", "table"])
def test_muon_trains_the_hidden_layers_and_never_the_output_layer(kind, width):
    inputs = ("ego", "partners", "manoeuvres")
    network = NetworkConfig(kind=kind, inputs=inputs, width=width)
    config = PpoConfig(muon=True)
    agent = ActorCritic(Policy(SimConfig(task="route", manoeuvres=True), network), config)
    groups = Optimiser(agent, config).parts["muon"].param_groups
    for part, group in zip((agent.actor, agent.critic), groups, strict=True):
        called = []
        for layer in part.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.register_forward_hook(lambda layer, *_, log=called: log.append(layer.weight))
        part(torch.zeros(1, len(part.centre)))
        assert called[-1] not in set(group["params"])
        assert set(group["params"]) == set(called[:-1]) or width <= agent.actor.outputs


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
        assert [*inputs][:5] == ["ego", "road", "road_mask", "hazards", "hazard_mask"]
        return self.layer(inputs["ego"])
"""


@pytest.mark.parametrize("kind", ["sets", "my_network:Tiny"])
def test_other_networks_go_through_the_pipeline(tmp_path, logs, monkeypatch, kind):
    inputs = "[ego, road, hazards]"
    run = Pipeline(
        tmp_path / "w",
        [logs],
        settings=[*SMALL_PPO, f"train.network.kind={kind}", f"train.network.inputs={inputs}"],
    )
    (tmp_path / "w/my_network.py").write_text(NETWORK)
    monkeypatch.chdir(tmp_path / "w")
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert run.run().summaries["train"].metrics["ppo_decisions"] >= 1500
    assert load_policy(run.outputs / "train/policy.safetensors").config.kind == kind


def test_the_set_encoder_gives_nearly_the_same_outputs_in_bf16(demo_scenes):
    torch.manual_seed(0)
    policy = Policy(SimConfig(), NetworkConfig(kind="sets", inputs=("ego", "partners", "road")))
    inputs = flatten(policy.fields, Simulator(demo_scenes[:2], policy.sim).reset()._asdict())
    exact, rough = (policy.network.on_normalised(x) for x in (inputs, inputs.bfloat16()))
    assert not torch.equal(rough, exact)
    torch.testing.assert_close(rough, exact, atol=3e-3, rtol=0)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_training_has_the_losses_of_plain_training(tmp_path, logs):
    def curves(compiles):
        settings = [*SMALL_PPO, "train.ppo.shards=1", f"train.ppo.compile={compiles}"]
        run = Pipeline(tmp_path / compiles, [logs], settings=settings).run("train")
        return run.summaries["train"].curves

    plain = curves("false")
    compiled = curves("true")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
    for name in ("ppo.value_loss", "ppo.cloning_loss", "ppo.reward"):
        assert compiled[name][0] == pytest.approx(plain[name][0], rel=0.05, abs=1e-3)


COMPILES = """
import torch
from milemark.learn.compiling import as_configured
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.config import PpoConfig

as_configured(lambda x: x.sin(), PpoConfig(compile=True))(torch.ones(3))
"""


def test_a_missing_compiler_is_a_clear_error(tmp_path):
    # PyTorch remembers the failure, so this needs a process and a cache of its own.
    env = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILES], env=env, capture_output=True, text=True)
    assert "CannotCompile: PyTorch cannot compile the training" in done.stderr
    assert "set train.ppo.compile to false" in done.stderr
