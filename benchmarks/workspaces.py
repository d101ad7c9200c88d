"""Running commands in a workspace for their time and their scores."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from milemark.learn.config import FineTuningConfig
from milemark.tracking.publish import open_mlflow

CHAMPION, POLICY = "models:/milemark-policy@champion", "outputs/train/policy.safetensors"
SCORES = ("self_play.success", "log_replay.success", "log_replay.at_fault_collision")
SCORES += ("endurance.stuck", "endurance.mean_speed", "endurance.incidents", "endurance.km")


class Done(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float


def command(folder: Path, *arguments: object) -> Done:
    def cpu_seconds() -> float:
        return os.times().children_user + os.times().children_system

    words = [sys.executable, "-m", "milemark", *map(str, arguments)]
    started, used = time.perf_counter(), cpu_seconds()
    output = subprocess.check_output(words, cwd=folder, text=True)
    return Done(output, round(time.perf_counter() - started, 1), round(cpu_seconds() - used, 1))


def first_run(folder: Path, train: Path, validation: Path, settings: Sequence[str]) -> Done:
    """Make a workspace, and run it at the `standard` preset."""
    folder.mkdir(parents=True)
    command(folder, "init", ".")
    overrides = [f"--set={setting}" for setting in settings]
    return command(
        folder, "run", train, "--validation", validation, "--preset=standard", *overrides
    )


def crown(
    folder: Path, train: Path, validation: Path, policy: Path, settings: Sequence[str]
) -> None:
    """Make a workspace whose champion has a policy's weights, without training it again."""
    # PPO's first update has a learning rate of 0, and this budget allows no second.
    as_it_is = [f"train.start_from={policy}", "train.fine_tuning.budget=1e-9"]
    first_run(folder, train, validation, [*settings, *as_it_is])
    budget = [f"train.fine_tuning.budget={FineTuningConfig.budget}", *settings]
    command(folder, "run", "--until", "survey", *(f"--set={setting}" for setting in budget))


def scores_of(folder: Path, run: str = "") -> dict[str, float]:
    """Return the main scores of a run, by default the last that scored a policy."""
    with open_mlflow(folder / ".milemark") as log:
        client = log.registry._client
        query = "tags.`milemark.stage` = 'evaluate'" + f" and tags.`milemark.run` = '{run}'" * bool(
            run
        )
        experiments = [found.experiment_id for found in client.search_experiments()]
        metrics = client.search_runs(experiments, query)[0].data.metrics
    return {name: round(metrics[name], 4) for name in SCORES if name in metrics}
