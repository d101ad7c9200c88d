"""PPO decisions a second with a workspace's own settings, learning and new worlds included.

Each decision of an active agent counts once. The workspace must have run through its rollout.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.training_rate import ppo_rate
from milemark.learn.config import TrainConfig
from milemark.pipeline.training import training_corpus
from milemark.settings.params import convert, load_params
from milemark.store.episodes import EpisodeStore
from milemark.store.maps import read_maps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--decisions", type=int, default=6_000_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # as in the stage
    outputs = arguments.workspace / "outputs"
    params = load_params(arguments.workspace / "params.yaml")
    config = convert(TrainConfig, params["train"], "train")
    config = replace(config, ppo=replace(config.ppo, steps=arguments.decisions))
    maps = set(read_maps(outputs / "rollout/maps.parquet", ["scene"])["scene"].to_pylist())
    corpus = training_corpus(outputs / "cache/scenes", outputs / "filter/selection.parquet", maps)
    store = EpisodeStore(outputs / "rollout/episodes")
    print(f"{ppo_rate(store, corpus, config, arguments.device):,.0f} decisions a second")


if __name__ == "__main__":
    main()
