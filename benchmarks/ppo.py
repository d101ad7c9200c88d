"""PPO decisions a second with a workspace's own settings, on one core and on several.

Each decision of an active agent counts once, and learning and new worlds are included. The
workspace must have run through its rollout.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from benchmarks.training_rate import ppo_rates
from milemark.learn.config import TrainConfig
from milemark.pipeline.training import training_job
from milemark.runner.torchrun import INPUTS
from milemark.settings.params import convert, load_params
from milemark.store.outputs import checked_outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--decisions", type=int, default=6_000_000)
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    params = load_params(arguments.workspace / "params.yaml")
    config = convert(TrainConfig, params["train"], "train")
    config = replace(config, ppo=replace(config.ppo, steps=arguments.decisions))
    job = training_job(*checked_outputs(arguments.workspace, *INPUTS), config, seed=0)
    all_cores, rates = sorted(os.sched_getaffinity(0)), []
    for cores in arguments.cores:
        os.sched_setaffinity(0, all_cores[:cores])  # for the threads that load worlds too
        rates.append(ppo_rates(job, arguments.device).per_second)
        print(
            f"{cores} cores: {rates[-1]:,.0f} decisions a second, {rates[-1] / rates[0]:.2f} times"
        )


if __name__ == "__main__":
    main()
