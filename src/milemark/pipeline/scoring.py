"""Scoring a driver: the loop that the stage, the command and `milemark.evaluate` all run."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from milemark.base.errors import MilemarkError
from milemark.base.progress import Progress, say
from milemark.execution.executor import Executor, worker_count
from milemark.features.config import FeatureConfig
from milemark.pipeline.assignments import Assignment, given_assignments
from milemark.pipeline.baseline_store import BaselineStore
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Driven, drive_batch, drive_stored_batch
from milemark.pipeline.evaluation_totals import Totals, even_batches, rows_of
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.simulator import choose_device

SCENES_PER_WORKER = 24  # a world of endurance counts as one
# A GPU takes the place of all workers, and speeds up only the network and the simulator, on
# batches of about a hundred rows. It pays from about this many weights for each worker.
GPU_WEIGHTS_PER_WORKER = 2_000_000
GPU_SCENES = 64  # fewer do not repay its start


def evaluation_device(scenes: int, weights: int) -> str:
    """Return MILEMARK_DEVICE, but for auto the CPU unless a large network has much to drive."""
    is_large = scenes >= GPU_SCENES and weights >= GPU_WEIGHTS_PER_WORKER * worker_count()
    is_auto = (os.environ.get("MILEMARK_DEVICE") or "auto") == "auto"
    return "cpu" if is_auto and not is_large else choose_device()


class NobodyToDrive(MilemarkError):
    def __init__(self, work: list[Assignment], config: EvaluateConfig) -> None:
        advice = "Check sim.start_step, and that the scenes have controlled vehicles."
        if config.track_tags:
            advice = f"Check evaluate.track_tags, which is {', '.join(config.track_tags)}."
        elif any(job.is_map for job in work):
            advice = (
                "A bare map is scored by endurance, which takes a driver other than the expert, "
                "sim.task=route, evaluate.endurance_worlds above 0 and drivable lanes."
            )
        super().__init__(f"There is nobody to drive. {advice}")


def score(
    work: list[Assignment],
    subject: DriverSpec,
    config: EvaluateConfig,
    keep: Callable[[Driven], None],
    *,
    in_process: bool = False,
    store: BaselineStore | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> tuple[dict[str, Any], Totals]:
    """Drive the assignments by the subject and the baselines, and return the scores.

    `keep` is given each batch's results, in order. With `in_process`, no worker or GPU is used
    and no progress is shown. If workers drive, this process calls `meanwhile`.
    """
    device = "cpu" if in_process else evaluation_device(len(work), subject.weights())
    totals, reused = Totals(subject, config), set()
    drive_one = drive_batch if in_process else drive_stored_batch
    drive = partial(drive_one, subject=subject, wanted=config.slice, device=device, store=store)
    is_here = in_process or device != "cpu"
    with Executor(0, here=is_here) as executor:
        for number, jobs in enumerate(totals.rounds(work)):
            batches = even_batches(jobs)
            size = sum(1 + job.endurance_worlds for job in jobs)
            executor.grow(0 if is_here else min(size // SCENES_PER_WORKER, len(batches)))
            progress = Progress("evaluate", len(jobs), "more maps" if number else "scenes")
            results = executor.map(drive, batches, None if number else meanwhile)
            for batch, driven in zip(batches, results, strict=True):
                totals.add(driven)
                keep(driven)
                reused |= {job.scene.id for job in batch if driven.reused}
                if not in_process:
                    progress.advance(len(batch))
    if reused:
        say(f"evaluate: the baselines' drives of {len(reused):,} scenes are reused")
    scores = totals.scores(len(work))
    only_maps = all(job.agents == [] for job in work)
    if not (scores["agents"] or (only_maps and scores.get("endurance"))):
        raise NobodyToDrive(work, config)
    return scores, totals


def evaluate(
    scenes: Iterable[Scene],
    driver: str | os.PathLike[str] | Callable[..., Any],
    config: SimConfig | None = None,
    *,
    shield: bool | None = None,
    settings: EvaluateConfig | None = None,
    features: FeatureConfig | None = None,
    seed: int = 0,
    rows: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score a driver in closed loop, beside the baselines.

    It runs in the calling process, on the CPU, and holds all the scenes in memory.

    Args:
        scenes: The scenes to drive.
        driver: A planner, a loaded policy or driver, a policy file, "module:object" or the name of
            a built-in driver.
        config: The simulator's settings. A policy brings its own, and takes only `start_step`,
            `on_contact`, `action_delay`, `perception_noise` and `occlusion` from these.
        shield: Whether to drive behind the shield. By default a policy file decides, and any other
            driver has none.
        settings: Which agents to score, and how. They are the section `evaluate` of params.yaml.
        features: The sizes of a planner's features.
        seed: Goes into the seed of a planner's `reset`.
        rows: A Parquet file to write each agent's results to, for `milemark compare`.

    Returns:
        The scores that `milemark evaluate --json` prints, without the ledger.

    Example::

        scores = milemark.evaluate(milemark.read("logs"), "lattice")
        print(scores["log_replay"]["success"])
    """
    settings = settings or EvaluateConfig()
    subject = DriverSpec.of(driver, config, features or FeatureConfig(), settings.lattice)
    subject = subject.with_shield(shield)._replace(seed=seed)
    work, tables = given_assignments(scenes, settings), []
    scores, totals = score(
        work, subject, settings, lambda driven: tables.append(rows_of(driven)), in_process=True
    )
    if rows:
        totals.record().write(Path(rows), pa.concat_tables(tables))
    return scores
