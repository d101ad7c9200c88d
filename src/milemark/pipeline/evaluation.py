"""Evaluate: drive the validation scenes in closed loop, beside the expert and the baselines."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.files import write_json
from milemark.base.hashing import rank_of
from milemark.base.progress import Progress
from milemark.drivers.built_in import baselines
from milemark.execution.executor import Executor
from milemark.filters.splits import Split
from milemark.ledger.accounting import BalanceError, Contents, Row, kept_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import measure, merge
from milemark.metrics.braking import Braking
from milemark.metrics.endurance import Endurance, endurance_scores
from milemark.metrics.rows import OUTCOMES, SELF_PLAY, AgentRow, read_rows
from milemark.metrics.scores import Scoreboard
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Assignment, drive_batch
from milemark.pipeline.output import Output, batched
from milemark.routes.builder import Fit
from milemark.sim.backends.devices import choose_device
from milemark.store.scenes import SceneStore
from milemark.store.selection import Selected, read_selection
from milemark.viz.figures import MODES, key_figures

VERSION = 2
AGENTS_FILE, SCORES_FILE = "agents.parquet", "scores.json"
SCENES_PER_TASK, SCENES_PER_WORKER = 16, 24
WORLDS_PER_LOG = 4  # of endurance, at most: a log's map is small


@dataclass
class _Totals:
    board: Scoreboard
    trained_on: int = 0  # driven scenes
    routes: Counter[str] = field(default_factory=Counter)
    braking: dict[str, Braking] = field(default_factory=lambda: defaultdict(Braking))
    endurance: list[Endurance] = field(default_factory=list)


def _sample(
    selection: Path, children: dict[str, int], config: EvaluateConfig, out: Output
) -> list[Selected]:
    """Write every scene's ledger row. Scenes are taken by id hash, those with an agent first."""
    offered = sorted(
        (
            not (row.controlled or row.is_map or config.agents == "ego"),
            rank_of("evaluate", row.scene),
            row.scene,
        )
        for row in read_selection(selection)
        if row.split is not Split.TRAIN
    )
    taken = {scene for *_, scene in offered[: config.max_scenes]}
    sampled = []
    for row in read_selection(selection):
        if row.split is Split.TRAIN:
            out.ledger.add(
                Row(Unit.SCENE, row.scene, "", Reason.TRAINING_SPLIT, "it is for training")
            )
        elif row.scene not in taken:
            detail = f"evaluate.max_scenes is {config.max_scenes:,}"
            out.ledger.add(Row(Unit.SCENE, row.scene, "", Reason.NOT_SAMPLED, detail))
        else:
            agents = 1 if config.agents == "ego" and not row.is_map else children.get(row.scene, 0)
            detail = f"{agents} agents to drive" + " (not held out)" * (row.split is Split.BOTH)
            out.ledger.add(Row(Unit.SCENE, row.scene, "", None, detail, agents))
            out.ledger.expect(Unit.TRACK, agents)
            sampled.append(row)
    return sampled


def _endurance_worlds(sampled: list[Selected], total: int) -> dict[str, int]:
    """Share the worlds of endurance out among the scenes, bare maps first and then by id hash."""
    ranked = sorted(sampled, key=lambda row: (not row.is_map, rank_of("endurance", row.scene)))[
        :total
    ]
    each = total // max(len(ranked), 1)
    return {row.scene: each if row.is_map else min(each, WORLDS_PER_LOG) for row in ranked}


def _assignments(
    store: SceneStore,
    sampled: list[Selected],
    subject: DriverSpec,
    config: EvaluateConfig,
    out: Output,
) -> list[Assignment]:
    total = config.endurance_worlds if subject.sim.task == "route" else 0
    if total and subject.features and subject.features.features:
        out.notes.append(
            "Endurance is not scored: the planner's builders need a log's past, and generated "
            "cars have none."
        )
        total = 0
    worlds = _endurance_worlds(sampled, total)
    agents = {
        row.scene: None if config.agents == "ego" and not row.is_map else row.controlled
        for row in sampled
    }
    busy = [scene for scene, ids in agents.items() if ids != [] or scene in worlds]
    return [Assignment(ref, agents[ref.id], worlds.get(ref.id, 0)) for ref in store.find(busy)]


def _account_tracks(rows: list[AgentRow], out: Output) -> None:
    results = defaultdict(list)
    for row in rows:
        results[row.track, row.scene].append(f"{row.mode}: {row.ending.describe()}")
    out.ledger.extend(Row(Unit.TRACK, *key, None, "; ".join(ends)) for key, ends in results.items())
    figures: dict[str, list[float | None]] = {
        "ade": [row.ending.ade for row in rows],
        "score": [row.score for row in rows],
    }
    for name, values in figures.items():
        known = np.array([value is not None for value in values], bool)
        merge(out.validity, {name: measure(np.array([value or 0.0 for value in values]), known)})


def _drive_all(work: list[Assignment], subject: DriverSpec, out: Output) -> _Totals:
    batches, device = list(batched(work, SCENES_PER_TASK)), choose_device()
    totals = _Totals(Scoreboard(subject.sim.task))
    progress = Progress("evaluate", len(work), "scenes")
    with (
        Executor(len(work) // SCENES_PER_WORKER, here=device != "cpu") as executor,
        pq.ParquetWriter(out.folder / AGENTS_FILE, OUTCOMES, compression="zstd") as writer,
    ):
        drives = executor.map(partial(drive_batch, subject=subject, device=device), batches)
        for batch, driven in zip(batches, drives, strict=True):
            for result in driven.results:
                totals.board.add(*result)
            rows = [row for result in driven.results for row in result.rows]
            writer.write_table(pa.Table.from_pylist([row.columns() for row in rows], OUTCOMES))
            own = [row for row in rows if row.driver == subject.name]
            out.ledger.extend(driven.undriven)
            _account_tracks(own, out)
            totals.trained_on += driven.trained_on
            totals.routes.update(row.route for row in own if row.route and row.mode == SELF_PLAY)
            for name, counts in driven.braking.items():
                totals.braking[name] = Braking(
                    *map(sum, zip(totals.braking[name], counts, strict=True))
                )
            totals.endurance.append(driven.endurance)
            progress.advance(len(batch))
    return totals


def _scores_by_driver(totals: _Totals, subject: DriverSpec) -> dict[str, dict[str, Any]]:
    by_mode = totals.board.scores()
    by_driver = {}
    for name in (subject.name, *baselines(subject.sim.task)):
        scores: dict[str, Any] = dict.fromkeys(list(MODES)[:3]) | by_mode.get(name, {})
        if subject.sim.task == "route":
            scores["braking"] = totals.braking[name]._asdict()
            scores["endurance"] = endurance_scores(totals.endurance, name)
        by_driver[name] = scores
    return by_driver


def _log_metrics(by_driver: dict[str, dict[str, Any]], subject: DriverSpec, out: Output) -> None:
    """Log all of the subject's figures, and the key figures of the baselines."""
    key = key_figures(subject.sim.task)
    for driver, scores in by_driver.items():
        prefix = "" if driver == subject.name else f"{driver}."
        for part, figures in scores.items():
            for name, value in (figures or {}).items():
                wanted = driver == subject.name or part not in MODES or name in key
                if wanted and isinstance(value, int | float):
                    out.metrics[f"{prefix}{part}.{name}"] = value
    out.headlines = (
        "held_out",
        *(f"{mode}.{name}" for mode in MODES for name in ("success", "ade", "score")),
        "log_replay.at_fault_collision",
        "braking.hits",
        "endurance.km_per_incident",
    )


def evaluate(
    scenes_folder: Path,
    selection: Path,
    filter_ledger: Path,
    subject: DriverSpec,
    config: EvaluateConfig,
    out: Output,
) -> dict[str, Any]:
    """Score a driver, and return what is written to SCORES_FILE."""
    filtered = kept_rows(filter_ledger, Unit.SCENE).to_pydict()
    out.ledger.expect(Unit.SCENE, len(filtered["id"]))
    out.ledger.expect(Unit.TRACK, 0)
    sampled = _sample(selection, dict(zip(*filtered.values(), strict=True)), config, out)
    store = SceneStore(scenes_folder)
    work = _assignments(store, sampled, subject, config, out)
    totals = _drive_all(work, subject, out)
    by_driver = _scores_by_driver(totals, subject)
    own = by_driver[subject.name]
    only_maps = all(row.is_map or not row.controlled for row in sampled) and config.agents != "ego"
    if not (own[SELF_PLAY] or (only_maps and own.get("endurance"))):
        advice = "Check sim.start_step."
        if any(row.is_map for row in sampled):
            advice = (
                "A bare map is scored by endurance, which takes a driver other than the expert, "
                "sim.task=route, evaluate.endurance_worlds above 0 and drivable lanes."
            )
        raise out.nothing_left(Unit.TRACK, f"There is nobody to drive. {advice}")

    assumed = store.index["id"].filter(store.index["assumed_sizes"]).to_pylist()
    knows_training = subject.training_groups() is not None
    scores: dict[str, Any] = {
        "version": VERSION,
        "task": subject.sim.task,
        "driver": subject.name,
        "scenes": len(sampled),
        "agents": out.ledger.counts[Unit.TRACK].kept,
        "held_out": totals.trained_on == 0 if knows_training else None,
        "trained_on_scenes": totals.trained_on if knows_training else None,
        # Scenes whose contacts are approximate.
        "assumed_sizes": len({job.scene.id for job in work if job.agents != []} & {*assumed}),
        **own,
        "baselines": {name: by_driver[name] for name in baselines(subject.sim.task)},
    }
    if subject.sim.task == "route":
        scores["routes"] = {fit.value: totals.routes[fit] for fit in Fit}
        out.metrics |= {f"routes.{fit}": count for fit, count in scores["routes"].items()}
    write_json(out.folder / SCORES_FILE, scores | {"scene_ids": [row.scene for row in sampled]})
    for name in ("scenes", "agents", "held_out", "assumed_sizes"):
        if scores[name] is not None:
            out.metrics[name] = scores[name]
    _log_metrics(by_driver, subject, out)
    return scores


def reopen(folder: Path) -> Contents:
    scores = json.loads((folder / SCORES_FILE).read_bytes())
    table = read_rows(folder / AGENTS_FILE, columns=["track"])
    expected = len(MODES.keys() & scores) * len({scores["driver"], *scores["baselines"]})
    rows = table["track"].value_counts().to_pylist()
    for row in rows:
        if row["counts"] != expected:
            raise BalanceError(
                f"{AGENTS_FILE} has {row['counts']} rows of {row['values']}, not {expected}."
            )
    return Contents({Unit.SCENE: scores["scene_ids"], Unit.TRACK: [row["values"] for row in rows]})
