"""Train: clone the expert from the recorded episodes, then improve on it in the simulator."""

from collections.abc import Collection
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.base.errors import SettingError
from milemark.base.hashing import file_hash, seed_of, value_hash
from milemark.base.progress import say
from milemark.drivers.built_in import drive
from milemark.drivers.lattice import Lattice
from milemark.filters.splits import Split
from milemark.learn.config import NetworkConfig, TrainConfig
from milemark.learn.inputs import describe_blank
from milemark.learn.policy import POLICY_FILE, Policy, load_policy, save_policy
from milemark.learn.policy_file import read_policy_file
from milemark.learn.practice import without_logs
from milemark.learn.trainer import Trainer, TrainJob
from milemark.learn.worlds import Corpus
from milemark.metrics.outcomes import outcomes_of
from milemark.pipeline.held_out import training_groups
from milemark.pipeline.learned import account_episodes, curves_of, expect_episodes
from milemark.pipeline.output import Output, batched
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator, choose_device
from milemark.sim.spec import WorldSpec
from milemark.store.episodes import EpisodeStore
from milemark.store.maps import read_maps
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection

MOST_REPEATS = 8  # times as often as another that a scenario which the parent fails is drawn
SCENARIOS_AT_ONCE = 256
_MEANING = ("task", "manoeuvres", "radius", "ray_range")  # of `sim`: they change what inputs mean


def load_parent(file: Path, network: NetworkConfig, sim: SimConfig) -> Policy:
    """Return the policy that `train.start_from` names, if it is one that these settings train."""
    parent = load_policy(file)
    if type(parent) is not Policy:
        raise SettingError(
            "train.start_from names a policy for traces, or a route policy of 0.2.0. Neither can "
            "be trained on."
        )
    theirs, own = asdict(parent.config), asdict(network)
    unlike = {f"train.network.{k}": (own[k], theirs[k]) for k in own if own[k] != theirs[k]}
    for name in _MEANING:
        if getattr(sim, name) != getattr(parent.trained_in, name):
            unlike[f"sim.{name}"] = (getattr(sim, name), getattr(parent.trained_in, name))
    if not unlike:
        shapes = Policy(sim, network, parent.fields).network.shapes
        for name, shape in parent.network.shapes.items():
            if shapes[name] != shape:
                unlike[f"the shape of the input {name}"] = (shapes[name], shape)
    if unlike:
        named = "; ".join(
            f"{name} is {a}, and the policy has {b}" for name, (a, b) in unlike.items()
        )
        raise SettingError(
            f"The policy in train.start_from does not fit the settings: {named}. Change them, or "
            "train from nothing with: --set train.start_from=\"''\""
        )
    return parent


def failed_scenarios(corpus: Corpus, policy: Policy) -> list[int]:
    """Return those of the corpus's scenarios in which a policy, without its shield, has a fault."""
    if policy.sim.task != "route":
        return []
    torch.set_num_threads(1)  # so that the answer is the same everywhere
    failed, config = set(), replace(policy.sim, start_step=0)
    for numbers in batched(corpus.scenarios, SCENARIOS_AT_ONCE):
        loaded = (corpus.loaders[number]() for number in numbers)
        specs = [WorldSpec(without_logs(scene, agents), agents) for scene, agents in loaded]
        sim = Simulator(specs, config)
        drive(sim, lambda _, obs: policy(obs))
        for world, ended in zip(sim.world.tolist(), outcomes_of(sim), strict=True):
            if ended.outcome not in ("success", "too_slow"):
                failed.add(numbers[world])
    return sorted(failed)


def favouring(corpus: Corpus, failed: list[int]) -> Corpus:
    """Return the corpus with some scenarios repeated, until they are about half of those drawn."""
    repeats = min(len(corpus.scenarios) // max(len(failed), 1), MOST_REPEATS) - 1
    return corpus._replace(scenarios=sorted([*corpus.scenarios, *failed * repeats]))


# Fewer take two cores less time than checking a GPU and starting its packers does.
GPU_DECISIONS = 1_500_000


def _load(ref: SceneRef, agents: list[str]) -> tuple[Scene, Array]:
    scene = ref.load()
    return scene, np.sort(scene.agents.index_of(agents))


def training_corpus(scenes_folder: Path, selection: Path, maps: Collection[str] = ()) -> Corpus:
    """Gather the training scenes that have an agent to drive, and those whose map is in `maps`."""
    driven, named = {}, set()
    for row in read_selection(selection):
        if row.split is not Split.VALIDATION and (row.practised or row.scene in maps):
            driven[row.scene] = row.practised
            named |= {row.scene} if row.named else set()
    refs = SceneStore(scenes_folder).find(list(driven))
    return Corpus(
        loaders=[partial(_load, ref, driven[ref.id]) for ref in refs],
        logged=[
            number for number, ref in enumerate(refs) if driven[ref.id] and ref.id not in named
        ],
        maps=[number for number, ref in enumerate(refs) if ref.id in maps],
        scenarios=[number for number, ref in enumerate(refs) if ref.id in named],
    )


def _mapped(maps: Path) -> set[str]:
    """Return the scenes on whose maps training generates traffic."""
    return set(read_maps(maps, ["scene"])["scene"].to_pylist())


def training_job(
    episodes_folder: Path,
    scenes_folder: Path,
    selection: Path,
    maps: Path,
    config: TrainConfig,
    seed: int,
    start: Path | None = None,
) -> TrainJob:
    """Return what to train. `start` is the file that `config.start_from` stands for."""
    corpus = training_corpus(scenes_folder, selection, _mapped(maps))
    job = TrainJob(EpisodeStore(episodes_folder), corpus, config, seed, teacher=Lattice())
    if start is None:
        return job
    parent = load_parent(start, config.network, SimConfig(**job.store.about["sim"]))
    # With its parent's seed, it would draw the worlds that its parent began with.
    seed = seed_of(seed, file_hash(start))
    corpus = favouring(corpus, failed_scenarios(corpus, parent))
    return job._replace(
        corpus=corpus, config=config.fine_tuned(), seed=seed, start=parent.state_dict()
    )


def checkpoint_file(checkpoints: Path, recipe_key: object, job: TrainJob) -> Path:
    """Return where a job's checkpoint is. `recipe_key` stands for its inputs and its code."""
    key = value_hash([recipe_key, asdict(job.config), job.seed])
    return checkpoints / f"{key[:16]}.safetensors"


def train(
    episodes_folder: Path,
    rollout_ledger: Path,
    scenes_folder: Path,
    selection: Path,
    maps: Path,
    checkpoints: Path,
    recipe_key: object,
    config: TrainConfig,
    seed: int,
    out: Output,
    start: Path | None = None,
) -> None:
    """Train a policy into `out`, going on from a checkpoint in `checkpoints` if there is one.

    `start` is the policy file that `config.start_from` stands for.
    """
    expect_episodes(rollout_ledger, out)
    job = training_job(episodes_folder, scenes_folder, selection, maps, config, seed, start)
    checkpoint = checkpoint_file(checkpoints, recipe_key, job)
    trainer = Trainer(
        job, choose_device(gpu_pays=job.config.ppo.steps >= GPU_DECISIONS), checkpoint
    )
    for group in () if start else trainer.blank_groups:
        out.notes.append(describe_blank(group, trainer.policy.sim))
        say(f"train: {out.notes[-1]}")
    groups = trainer.policy.training_groups = training_groups(
        scenes_folder, selection, _mapped(maps)
    )
    if start:
        trainer.policy.parent = file_hash(start)
        trainer.policy.training_groups = groups.joined(read_policy_file(start).training_groups)
        out.notes.append(f"Training went on from {config.start_from}, by PPO alone.")
    if trainer.state.served:
        say(
            f"train: going on from a checkpoint, after cloning and {trainer.state.decisions:,} "
            "PPO decisions"
        )
    trainer.run(on_round=lambda: out.report_curves(curves_of(trainer.state)))
    save_policy(trainer.policy, out.folder / POLICY_FILE)
    account_episodes(trainer.batches, trainer.state, trainer.policy, out)
    out.metrics["ppo_decisions"] = trainer.state.decisions
    out.metrics["scenarios"] = len(set(job.corpus.scenarios))
    checkpoint.unlink()
