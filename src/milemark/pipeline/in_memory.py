"""`milemark.evaluate`: scoring a driver from Python, on scenes that are already in memory."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from milemark.base.errors import MilemarkError
from milemark.base.hashing import rank_of
from milemark.features.config import FeatureConfig
from milemark.filters.controlled import controlled_agents
from milemark.filters.tagging import track_tags
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Assignment, drive_batch
from milemark.pipeline.evaluation_totals import Totals, even_batches, rows_of
from milemark.scene import TIME_STEP, MapKind, Scene, track_id
from milemark.scene.resample import resample
from milemark.sim.config import SimConfig


def _is_map(scene: Scene) -> bool:
    return not len(scene.agents) and MapKind.LANE in scene.map.kind


def assignment_of(scene: Scene, settings: EvaluateConfig) -> Assignment:
    names = scene.agents.id
    is_ego = settings.agents == "ego" and not _is_map(scene)
    return Assignment(
        scene=scene,
        agents=None if is_ego else names[controlled_agents(scene)].tolist(),
        tags={str(names[agent]): tags for agent, tags in track_tags(scene).items()},
        is_map=_is_map(scene),
    )


def chosen_scenes(scenes: Iterable[Scene], settings: EvaluateConfig) -> list[Scene]:
    """Return those that the settings choose, at the simulator's step and in order of id."""
    given = [scene if scene.dt == TIME_STEP else resample(scene) for scene in scenes]
    for name, count in Counter(scene.id for scene in given).most_common(1):
        if count > 1:
            raise MilemarkError(f"{count} scenes have the id {name!r}. Give each its own.")
    if settings.tracks:
        given = [
            scene
            for scene in given
            if any(track_id(scene.id, agent) in settings.tracks for agent in scene.agents.id)
        ]
    sampled = sorted(given, key=lambda scene: rank_of("evaluate", scene.id))[: settings.max_scenes]
    sampled.sort(key=lambda scene: scene.id)
    return sampled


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
    sampled = chosen_scenes(scenes, settings)
    jobs = [assignment_of(scene, settings) for scene in sampled]
    totals, tables = Totals(subject, settings), []
    for busy in totals.rounds(jobs):
        for batch in even_batches(busy):
            driven = drive_batch(batch, subject, settings.slice)
            totals.add(driven)
            tables.append(rows_of(driven))
    assumed = sum(s.assumed_sizes for s, job in zip(sampled, jobs, strict=True) if job.agents != [])
    scores = totals.scores(len(sampled), assumed)
    if not (scores["agents"] or (all(map(_is_map, sampled)) and scores.get("endurance"))):
        raise MilemarkError(
            f"There is nobody to drive in these {len(sampled):,} scenes. Check start_step and "
            "track_tags, and that they have controlled vehicles."
        )
    if rows:
        totals.record().write(Path(rows), pa.concat_tables(tables))
    return scores
