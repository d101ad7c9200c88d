"""Evaluate: drive the validation scenes in closed loop, beside the expert and the baselines."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.files import write_json
from milemark.base.hashing import rank_of, value_hash
from milemark.base.progress import Progress, say
from milemark.execution.executor import Executor, worker_count
from milemark.filters.splits import Split
from milemark.ledger.accounting import BalanceError, Contents, Row, kept_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import measure, merge
from milemark.metrics.outcomes import AgentOutcome
from milemark.metrics.rows import AGENTS_FILE, OUTCOMES, SELF_PLAY, read_rows
from milemark.pipeline.baseline_store import (
    BaselineStore,
    DriverResult,
    scoring_code,
    stored_content,
)
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Assignment, drive_stored_batch
from milemark.pipeline.evaluation_totals import NO_ENDURANCE, Totals, even_batches, rows_of
from milemark.pipeline.output import Output
from milemark.scene import track_id
from milemark.sim.backends.devices import choose_device
from milemark.store.rollouts import ROLLOUTS, ROLLOUTS_FILE
from milemark.store.scenes import SceneStore
from milemark.store.selection import Selected, read_selection
from milemark.store.tags import read_tags
from milemark.viz.clips import CLIPS_FILE, clip_writer
from milemark.viz.labels import MODES, SCORES_FILE, drivers_of, key_figures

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


def _outside_slice(
    offered: list[Selected], tags_file: Path, config: EvaluateConfig
) -> dict[str, tuple[Reason, str]]:
    """Return the scenes in which the slice has nobody who might be driven, each with its loss."""
    if not config.slice.settings():
        return {}
    tags = read_tags(tags_file, [row.scene for row in offered])
    losses = {}
    for row in offered:
        prefix = track_id(row.scene, "")
        named = [track.removeprefix(prefix) for track in config.tracks if track.startswith(prefix)]
        able = (named or tags[row.scene]) if config.agents == "ego" else row.controlled
        if config.tracks and not named:
            losses[row.scene] = (Reason.ID_NOT_CHOSEN, "it has none of evaluate.tracks")
        elif config.track_tags and all(
            config.slice.loss(prefix + agent, tags[row.scene].get(agent, ())) for agent in able
        ):
            detail = "no agent to drive has one of evaluate.track_tags"
            losses[row.scene] = (Reason.TAG_NOT_CHOSEN, detail)
    return losses


def _sample(
    selection: Path, tags_file: Path, children: dict[str, int], config: EvaluateConfig, out: Output
) -> list[Selected]:
    """Write every scene's ledger row. Scenes are taken by id hash, those with an agent first."""

    def rank(row: Selected) -> tuple[bool, float]:
        is_idle = not (row.controlled or row.is_map or config.agents == "ego")
        return is_idle, rank_of("evaluate", row.scene)

    offered = [row for row in read_selection(selection) if row.split is not Split.TRAIN]
    outside = _outside_slice(offered, tags_file, config)
    ranked = sorted((row for row in offered if row.scene not in outside), key=rank)
    taken = {row.scene for row in ranked[: config.max_scenes]}
    sampled = []
    for row in read_selection(selection):
        if row.split is Split.TRAIN:
            loss = (Reason.TRAINING_SPLIT, "it is for training")
        elif row.scene in outside:
            loss = outside[row.scene]
        elif row.scene not in taken:
            loss = (Reason.NOT_SAMPLED, f"evaluate.max_scenes is {config.max_scenes:,}")
        else:
            agents = 1 if config.agents == "ego" and not row.is_map else children.get(row.scene, 0)
            detail = f"{agents} agents to drive" + " (not held out)" * (row.split is Split.BOTH)
            out.ledger.add(Row(Unit.SCENE, row.scene, "", None, detail, agents))
            out.ledger.expect(Unit.TRACK, agents)
            sampled.append(row)
            continue
        out.ledger.add(Row(Unit.SCENE, row.scene, "", *loss))
    return sampled


def _assignments(
    store: SceneStore, sampled: list[Selected], tags_file: Path, config: EvaluateConfig
) -> list[Assignment]:
    rows = {row.scene: row for row in sampled}
    tags = read_tags(tags_file, list(rows))
    jobs = []
    for ref in store.find(list(rows)):
        row = rows[ref.id]
        agents = None if config.agents == "ego" and not row.is_map else row.controlled
        jobs.append(Assignment(ref, agents, tags[ref.id], row.is_map))
    return jobs


def choose_work(
    store: SceneStore,
    selection: Path,
    tags_file: Path,
    filter_ledger: Path,
    config: EvaluateConfig,
    out: Output,
) -> tuple[list[Selected], list[Assignment]]:
    """Return the scenes to drive and who to drive in each. The ledger then expects those tracks."""
    filtered = kept_rows(filter_ledger, Unit.SCENE).to_pydict()
    out.ledger.expect(Unit.SCENE, len(filtered["id"]))
    out.ledger.expect(Unit.TRACK, 0)
    sampled = _sample(selection, tags_file, dict(zip(*filtered.values(), strict=True)), config, out)
    return sampled, _assignments(store, sampled, tags_file, config)


def _account_tracks(own: DriverResult, out: Output) -> None:
    results = defaultdict(list)
    for mode, (rows, _) in own.modes.items():
        columns = rows.select(["track", "scene", "outcome", "step", "hit"]).to_pydict()
        for track, scene, *ending in zip(*columns.values(), strict=True):
            results[track, scene].append(f"{mode}: {AgentOutcome(*ending).describe()}")
        for name in ("ade", "score"):
            values = rows[name].to_numpy()
            merge(out.validity, {name: measure(values, ~np.isnan(values))})
    out.ledger.extend(Row(Unit.TRACK, *key, None, "; ".join(ends)) for key, ends in results.items())


def _drive_all(
    work: list[Assignment],
    subject: DriverSpec,
    config: EvaluateConfig,
    store: BaselineStore | None,
    out: Output,
    meanwhile: Callable[[], object] | None,
) -> Totals:
    device = evaluation_device(len(work), subject.weights())
    totals, reused = Totals(subject, config), set()
    drive = partial(
        drive_stored_batch, subject=subject, wanted=config.slice, device=device, store=store
    )
    with (
        Executor(0, here=device != "cpu") as executor,
        pq.ParquetWriter(out.folder / AGENTS_FILE, OUTCOMES, compression="zstd") as rows,
        pq.ParquetWriter(
            out.folder / ROLLOUTS_FILE,
            ROLLOUTS,
            compression="none",  # its blobs are compressed already
            use_dictionary=False,
            write_statistics=["scene"],
        ) as rollouts,
        clip_writer(out.folder / CLIPS_FILE) as add_clips,
    ):
        for number, jobs in enumerate(totals.rounds(work)):
            batches = even_batches(jobs)
            if device == "cpu":
                size = sum(1 + job.endurance_worlds for job in jobs)
                executor.grow(min(size // SCENES_PER_WORKER, len(batches)))
            progress = Progress("evaluate", len(jobs), "more maps" if number else "scenes")
            results = executor.map(drive, batches, None if number else meanwhile)
            for batch, driven in zip(batches, results, strict=True):
                totals.add(driven)
                out.ledger.extend(driven.undriven)
                _account_tracks(driven.results[subject.label], out)
                add_clips(driven.results[subject.label].clips)
                if tables := [table for own in driven.results.values() for table in own.rollouts]:
                    rows.write_table(rows_of(driven))
                    rollouts.write_table(pa.concat_tables(tables))
                reused |= {job.scene.id for job in batch if driven.reused}
                progress.advance(len(batch))
        settings = [config.endurance_worlds, asdict(subject.lattice)]
        course = value_hash([stored_content(work), settings, scoring_code()])
        rows.add_key_value_metadata(totals.record(course).metadata())
    if reused:
        say(f"evaluate: the baselines' drives of {len(reused):,} scenes are reused")
    return totals


def _log_metrics(scores: dict[str, Any], out: Output) -> None:
    """Log all of the subject's figures, its success by tag, and the baselines' key figures."""
    key = (*key_figures(scores["task"]), "at_fault_collision")
    for driver, own in drivers_of(scores).items():
        prefix = "" if driver == scores["driver"] else f"{driver}."
        for part in (*MODES, "braking", "endurance"):
            for name, value in (own.get(part) or {}).items():
                wanted = not prefix or part not in MODES or name in key
                if wanted and isinstance(value, int | float):
                    out.metrics[f"{prefix}{part}.{name}"] = value
    for part, counts in (scores.get("shield") or {}).items():
        out.metrics |= {f"shield.{part}.{name}": value for name, value in (counts or {}).items()}
    for tag, figures in scores["tags"].items():
        if figures["agents"]:
            out.metrics[f"tags.{tag}.success"] = figures["success"]
    out.metrics |= {f"routes.{fit}": count for fit, count in scores.get("routes", {}).items()}
    roads = scores.get("endurance_roads") or {}
    out.metrics |= {
        f"endurance_roads.{k}": value for k, value in roads.items() if value is not None
    }
    for name in ("scenes", "agents", "held_out", "assumed_sizes"):
        if scores[name] is not None:
            out.metrics[name] = scores[name]
    out.headlines = (
        "held_out",
        *(f"{mode}.{name}" for mode in MODES for name in ("success", "ade", "score")),
        "log_replay.at_fault_collision",
        "braking.hits",
        "endurance.km_per_incident",
        "endurance.km_per_incident_lower_bound",
        "shield.endurance.share",
    )


def _advice(sampled: list[Selected], config: EvaluateConfig) -> str:
    if config.track_tags:
        return f"Check evaluate.track_tags, which is {', '.join(config.track_tags)}."
    if any(row.is_map for row in sampled):
        return (
            "A bare map is scored by endurance, which takes a driver other than the expert, "
            "sim.task=route, evaluate.endurance_worlds above 0 and drivable lanes."
        )
    return "Check sim.start_step."


def evaluate(
    scenes_folder: Path,
    selection: Path,
    tags_file: Path,
    filter_ledger: Path,
    subject: DriverSpec,
    config: EvaluateConfig,
    out: Output,
    baselines_folder: Path | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> dict[str, Any]:
    """Score a driver, and return what is written to SCORES_FILE.

    The baselines' results are kept in `baselines_folder`, and taken from there if they can be.
    If worker processes drive, this one calls `meanwhile`.
    """
    store = SceneStore(scenes_folder)
    sampled, work = choose_work(store, selection, tags_file, filter_ledger, config, out)
    if config.endurance_worlds and subject.sim.task == "route" and not subject.can_endure():
        out.notes.append(NO_ENDURANCE)
    kept = BaselineStore(baselines_folder) if baselines_folder else None
    totals = _drive_all(work, subject, config, kept, out, meanwhile)
    assumed = store.index["id"].filter(store.index["assumed_sizes"]).to_pylist()
    logged = {job.scene.id for job in work if job.agents != []}
    scores = totals.scores(len(sampled), len(logged.intersection(assumed)))
    only_maps = all(row.is_map or not row.controlled for row in sampled) and config.agents != "ego"
    if not (scores[SELF_PLAY] or (only_maps and scores.get("endurance"))):
        unit = Unit.TRACK if sampled else Unit.SCENE
        raise out.nothing_left(unit, f"There is nobody to drive. {_advice(sampled, config)}")
    write_json(out.folder / SCORES_FILE, scores | {"scene_ids": [row.scene for row in sampled]})
    _log_metrics(scores, out)
    return scores


def reopen(folder: Path) -> Contents:
    scores = json.loads((folder / SCORES_FILE).read_bytes())
    table = read_rows(folder / AGENTS_FILE, columns=["scene", "track"])
    expected = len(MODES.keys() & scores) * len(drivers_of(scores))
    rows = table["track"].value_counts().to_pylist()
    for row in rows:
        if row["counts"] != expected:
            raise BalanceError(
                f"{AGENTS_FILE} has {row['counts']} rows of {row['values']}, not {expected}."
            )
    stored = pq.read_metadata(folder / ROLLOUTS_FILE).num_rows
    if stored != (wanted := expected * len(table["scene"].unique())):
        raise BalanceError(f"{ROLLOUTS_FILE} has {stored:,} rows, not {wanted:,}.")
    return Contents({Unit.SCENE: scores["scene_ids"], Unit.TRACK: [row["values"] for row in rows]})
