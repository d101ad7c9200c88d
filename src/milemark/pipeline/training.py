"""Train: clone the expert from the recorded episodes, then improve on it in the simulator."""

from collections.abc import Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.base.hashing import value_hash
from milemark.base.progress import say
from milemark.filters.splits import Split
from milemark.learn.blank_inputs import describe_blank
from milemark.learn.config import TrainConfig
from milemark.learn.policy import POLICY_FILE, save_policy
from milemark.learn.trainer import Trainer
from milemark.learn.worlds import Corpus
from milemark.pipeline.held_out import training_groups
from milemark.pipeline.learned import account_episodes, expect_episodes
from milemark.pipeline.output import Output
from milemark.scene import Scene
from milemark.sim.backends.devices import choose_device
from milemark.store.episodes import EpisodeStore
from milemark.store.maps import read_maps
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection


def _load(ref: SceneRef, agents: list[str]) -> tuple[Scene, Array]:
    scene = ref.load()
    return scene, np.sort(scene.agents.index_of(agents))


def training_corpus(scenes_folder: Path, selection: Path, maps: Collection[str] = ()) -> Corpus:
    """Gather the training scenes that have a demonstration, and those whose map is in `maps`."""
    driven = {
        row.scene: row.demonstrations
        for row in read_selection(selection)
        if row.split is not Split.VALIDATION and (row.demonstrations or row.scene in maps)
    }
    refs = SceneStore(scenes_folder).find(list(driven))
    return Corpus(
        loaders=[partial(_load, ref, driven[ref.id]) for ref in refs],
        logged=[number for number, ref in enumerate(refs) if driven[ref.id]],
        maps=[number for number, ref in enumerate(refs) if ref.id in maps],
    )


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
) -> None:
    """`checkpoints` outlives the stage. `recipe_key` stands for its inputs and its code."""
    expect_episodes(rollout_ledger, out)
    # With one thread, sums are taken in one order, so the weights do not depend on the core count.
    torch.set_num_threads(1)
    mapped = set(read_maps(maps, ["scene"])["scene"].to_pylist())
    corpus = training_corpus(scenes_folder, selection, mapped)
    checkpoint = checkpoints / f"{value_hash([recipe_key, asdict(config), seed])[:16]}.safetensors"
    trainer = Trainer(
        EpisodeStore(episodes_folder), corpus, config, seed, choose_device(), checkpoint
    )
    for group in trainer.blank_groups:
        out.notes.append(describe_blank(group, trainer.policy.sim))
        say(f"train: {out.notes[-1]}")
    trainer.policy.training_groups = training_groups(scenes_folder, selection)
    if trainer.state.served:
        say(
            f"train: going on from a checkpoint, after cloning and {trainer.state.decisions:,} "
            "PPO decisions"
        )
    trainer.run()
    save_policy(trainer.policy, out.folder / POLICY_FILE)
    account_episodes(trainer.batches, trainer.state, trainer.policy, out)
    out.metrics["ppo_decisions"] = trainer.state.decisions
    checkpoint.unlink()
