"""PPO decisions a second with the standard recipe, learning and new worlds included.

Each decision of an active agent counts once. The workspace must have run through its rollout.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from milemark.learn.recipe import DEAL_DECISIONS, MIN_DEALS, Recipe

from milemark.learn.config import TrainConfig
from milemark.pipeline.training import scene_loaders
from milemark.store.episodes import EpisodeStore


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # as in the stage
    outputs, config = arguments.workspace / "outputs", TrainConfig()
    config = replace(config, ppo=replace(config.ppo, steps=DEAL_DECISIONS * MIN_DEALS))
    loaders = scene_loaders(outputs / "cache/scenes", outputs / "filter/selection.parquet")
    marks = []  # after cloning, and after each deal of worlds
    with tempfile.TemporaryDirectory() as temporary:
        store, checkpoint = EpisodeStore(outputs / "rollout/episodes"), Path(temporary, "saved")
        recipe = Recipe(store, loaders, config, 0, arguments.device, checkpoint)
        recipe.run(lambda: marks.append((time.perf_counter(), recipe.standing.decisions)))
    (began, _), (ended, decisions) = marks[0], marks[-1]
    print(f"{decisions:,} decisions: {decisions / (ended - began):,.0f} a second")


if __name__ == "__main__":
    main()
