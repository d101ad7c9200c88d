"""Train: clone the expert from the recorded episodes, then improve on it in the simulator."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from milemark.base.arrays import Array
from milemark.base.hashing import value_hash
from milemark.base.progress import say
from milemark.filters.splits import Split
from milemark.learn.arena import Loader
from milemark.learn.blank_inputs import describe_blank
from milemark.learn.config import TrainConfig
from milemark.learn.policy import POLICY_FILE, save_policy
from milemark.learn.recipe import Recipe
from milemark.pipeline.held_out import training_groups
from milemark.pipeline.learned import account_episodes, expect_episodes
from milemark.pipeline.output import Output
from milemark.scene import Scene
from milemark.sim.backends.devices import choose_device
from milemark.store.episodes import EpisodeStore
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection


def _load(ref: SceneRef, agents: list[str]) -> tuple[Scene, Array]:
    scene = ref.load()
    return scene, scene.agents.index_of(agents)


def scene_loaders(scenes_folder: Path, selection: Path) -> list[Loader]:
    """For each training scene that has a demonstration."""
    driven = {
        row.scene: row.demonstrations
        for row in read_selection(selection)
        if row.split is not Split.VALIDATION and row.demonstrations
    }
    return [
        partial(_load, ref, driven[ref.id]) for ref in SceneStore(scenes_folder).find(list(driven))
    ]


def train(
    episodes_folder: Path,
    rollout_ledger: Path,
    scenes_folder: Path,
    selection: Path,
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
    loaders = scene_loaders(scenes_folder, selection)
    checkpoint = checkpoints / f"{value_hash([recipe_key, asdict(config), seed])[:16]}.safetensors"
    recipe = Recipe(
        EpisodeStore(episodes_folder), loaders, config, seed, choose_device(), checkpoint
    )
    for group in recipe.blank_groups:
        out.notes.append(describe_blank(group, recipe.policy.sim))
        say(f"train: {out.notes[-1]}")
    recipe.policy.training_groups = training_groups(scenes_folder, selection)
    if recipe.standing.served:
        say(
            f"train: going on from a checkpoint, after cloning and {recipe.standing.decisions:,} "
            "PPO decisions"
        )
    recipe.run()
    save_policy(recipe.policy, out.folder / POLICY_FILE)
    account_episodes(recipe.batches, recipe.standing, recipe.policy, out)
    out.metrics["ppo_decisions"] = recipe.standing.decisions
    checkpoint.unlink()
