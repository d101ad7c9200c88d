"""Training on several machines: `torchrun ... -m milemark.runner.torchrun`, in a workspace.

It leaves a finished checkpoint, from which the train stage then writes its outputs at once.
"""

import os
import sys
from pathlib import Path

from milemark.base.errors import MilemarkError, SettingError
from milemark.base.progress import say
from milemark.execution.executor import worker_count
from milemark.learn.config import TrainConfig
from milemark.learn.ranks import Rank, joined
from milemark.learn.trainer import Trainer
from milemark.pipeline.training import checkpoint_file, training_job
from milemark.runner.graph import read_graph
from milemark.runner.stage import input_hashes
from milemark.runner.stage_code import code_as_surveyed, has_surveyed_settings, surveyed_start
from milemark.settings.params import convert, load_params
from milemark.sim.simulator import choose_device
from milemark.store.outputs import checked_outputs
from milemark.store.workspace import Workspace

INPUTS = ("rollout/episodes", "cache/scenes", "filter/selection.parquet", "rollout/maps.parquet")


def _this_rank() -> Rank:
    if "LOCAL_RANK" not in os.environ:
        raise MilemarkError("Start this with torchrun. docs/training.md shows how.")
    device = choose_device()
    if device == "cuda":
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    return Rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), device)


def train_ahead(workspace: Workspace, rank: Rank) -> None:
    """Be one rank of the workspace's training. The first keeps the checkpoint."""
    params, spec = load_params(workspace.params), read_graph(workspace)["train"]
    config = convert(TrainConfig, params["train"], "train")
    if config.ppo.shards % rank.total:
        raise SettingError(
            f"train.ppo.shards is {config.ppo.shards}, which {rank.total} processes cannot share "
            "equally. Set it to a multiple of their number."
        )
    episodes, scenes, selection, maps = checked_outputs(workspace.root, *INPUTS)
    if not has_surveyed_settings(workspace, spec, params):
        raise MilemarkError("The settings have changed. First run: milemark run --until rollout")
    start = surveyed_start(workspace)
    job = training_job(episodes, scenes, selection, maps, config, params["seed"], start)
    checkpoint = checkpoint_file(workspace.checkpoints, input_hashes(workspace, spec), job)
    threads = max(worker_count() // int(os.environ["LOCAL_WORLD_SIZE"]), 1)
    with code_as_surveyed(workspace, spec.name, params), joined(rank, "env://"):
        trainer = Trainer(job, rank.device, checkpoint if rank.number == 0 else None)
        trainer.take_shards(rank, trainer.state.rounds, threads)
        if rank.number == 0:
            trainer.imitate()
        trainer.reinforce(rank, threads)
        trainer.close()
    if rank.number == 0:
        say("train: done. To write the policy and evaluate it, run: milemark run")


if __name__ == "__main__":
    try:
        train_ahead(Workspace.at(Path.cwd()), _this_rank())
    except MilemarkError as error:
        sys.exit(str(error))
