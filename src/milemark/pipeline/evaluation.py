"""Evaluate: drive the validation scenes in closed loop, beside the expert and the baselines."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from milemark.base.files import write_json
from milemark.base.hashing import rank_of
from milemark.base.progress import Progress
from milemark.base.tables import read_table
from milemark.drivers.built_in import BUILT_IN
from milemark.execution.executor import Executor
from milemark.filters.splits import Split
from milemark.ledger.accounting import BalanceError, Contents, Row, kept_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import measure, merge
from milemark.metrics import closed_loop
from milemark.metrics.closed_loop import MODES, OUTCOMES, SceneResult, drive_scenes
from milemark.metrics.outcomes import AgentOutcome
from milemark.metrics.scores import HEADLINES, MEANS, Scoreboard
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.held_out import was_trained_on
from milemark.pipeline.output import Output, batched
from milemark.scene import track_id
from milemark.sim.backends.devices import choose_device
from milemark.sim.spec import WorldSpec, can_start, has_far_to_go
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import Selected, read_selection

VERSION = 1
AGENTS_FILE, SCORES_FILE = "agents.parquet", "scores.json"
SCENES_PER_TASK, SCENES_PER_WORKER = 16, 24

Task = list[tuple[SceneRef, list[str] | None]]  # scenes, and the agents to drive: None for the ego


class _Driven(NamedTuple):
    results: list[SceneResult]
    undriven: list[Row]
    trained_on: int  # scenes that were driven, and are in one of the driver's training groups


def _cast(ref: SceneRef, ids: list[str] | None, start: int) -> tuple[WorldSpec, list[Row]]:
    """Who can be driven, and the ledger rows of those who cannot."""
    scene = ref.load()
    if ids is not None:
        agents = scene.agents.index_of(ids)
    elif (ego := scene.main_agent()) is not None:
        agents = np.array([ego])
    else:
        row = Row(
            Unit.TRACK,
            track_id(scene.id, "ego"),
            scene.id,
            Reason.ABSENT_AT_START,
            "the scene has no ego",
        )
        return WorldSpec(scene, np.zeros(0, np.int64)), [row]
    there = can_start(scene, start)
    able = (there if ids is None else has_far_to_go(scene, start))[agents]
    rows = [
        Row(
            Unit.TRACK,
            track_id(scene.id, scene.agents.id[a]),
            scene.id,
            Reason.GOAL_TOO_NEAR if there[a] else Reason.ABSENT_AT_START,
            f"at step {start}, which is sim.start_step",
        )
        for a in agents[~able]
    ]
    return WorldSpec(scene, agents[able]), rows


def _drive(task: Task, subject: DriverSpec, device: str) -> _Driven:
    torch.set_num_threads(1)
    cast = [_cast(ref, ids, subject.sim.start_step) for ref, ids in task]
    worlds = [world for world, _ in cast if len(world.agents)]
    drivers = BUILT_IN | {subject.name: subject.driver(device)}
    results = drive_scenes(worlds, drivers, subject.sim, device) if worlds else []
    groups = subject.training_groups()
    trained_on = sum(was_trained_on(world.scene, groups) for world in worlds) if groups else 0
    return _Driven(results, [row for _, rows in cast for row in rows], trained_on)


def _sample(
    selection: Path, children: dict[str, int], config: EvaluateConfig, out: Output
) -> list[Selected]:
    """Write every scene's ledger row. Scenes are taken by id hash, those with an agent first."""
    offered = sorted(
        (not row.controlled and config.agents != "ego", rank_of("evaluate", row.scene), row.scene)
        for row in read_selection(selection)
        if row.split is not Split.TRAIN
    )
    taken, sampled = {scene for *_, scene in offered[: config.max_scenes]}, []
    for row in read_selection(selection):
        if row.split is Split.TRAIN:
            out.ledger.add(
                Row(Unit.SCENE, row.scene, "", Reason.TRAINING_SPLIT, "it is for training")
            )
        elif row.scene not in taken:
            detail = f"evaluate.max_scenes is {config.max_scenes:,}"
            out.ledger.add(Row(Unit.SCENE, row.scene, "", Reason.NOT_SAMPLED, detail))
        else:
            agents = 1 if config.agents == "ego" else children.get(row.scene, 0)
            detail = f"{agents} agents to drive" + " (not held out)" * (row.split is Split.BOTH)
            out.ledger.add(Row(Unit.SCENE, row.scene, "", None, detail, agents))
            out.ledger.expect(Unit.TRACK, agents)
            sampled.append(row)
    return sampled


def _account_tracks(rows: list[dict[str, Any]], out: Output) -> None:
    results = defaultdict(list)
    for row in rows:
        outcome = AgentOutcome(*(row[name] for name in AgentOutcome._fields))
        results[row["track"], row["scene"]].append(f"{row['mode']}: {outcome.describe()}")
    out.ledger.extend(Row(Unit.TRACK, *key, None, "; ".join(ends)) for key, ends in results.items())
    for name in ("ade", "score"):
        values = np.array([row[name] or 0.0 for row in rows])
        merge(
            out.validity,
            {name: measure(values, np.array([row[name] is not None for row in rows], bool))},
        )


def _drive_all(work: Task, subject: DriverSpec, out: Output) -> tuple[Scoreboard, int]:
    """Return the scores, and the number of driven scenes that the driver was trained on."""
    trained_on = 0
    tasks, device = list(batched(work, SCENES_PER_TASK)), choose_device()
    board, progress = Scoreboard(), Progress("evaluate", len(work), "scenes")
    with (
        Executor(len(work) // SCENES_PER_WORKER, here=device != "cpu") as executor,
        pq.ParquetWriter(out.folder / AGENTS_FILE, OUTCOMES, compression="zstd") as writer,
    ):
        for task, (results, undriven, seen) in zip(
            tasks, executor.map(partial(_drive, subject=subject, device=device), tasks), strict=True
        ):
            for result in results:
                board.add(*result)
            rows = [row for result in results for row in result.rows]
            writer.write_table(pa.Table.from_pylist(rows, OUTCOMES))
            out.ledger.extend(undriven)
            _account_tracks([row for row in rows if row["driver"] == subject.name], out)
            trained_on += seen
            progress.advance(len(task))
    return board, trained_on


def evaluate(
    scenes_folder: Path,
    selection: Path,
    filter_ledger: Path,
    subject: DriverSpec,
    config: EvaluateConfig,
    out: Output,
) -> dict[str, Any]:
    """Returns what it writes to SCORES_FILE."""
    filtered = kept_rows(filter_ledger, Unit.SCENE).to_pydict()
    out.ledger.expect(Unit.SCENE, len(filtered["id"]))
    out.ledger.expect(Unit.TRACK, 0)
    sampled = _sample(selection, dict(zip(*filtered.values(), strict=True)), config, out)
    ego = config.agents == "ego"
    driven = {
        row.scene: None if ego else row.controlled for row in sampled if ego or row.controlled
    }
    store = SceneStore(scenes_folder)
    work = [(ref, driven[ref.id]) for ref in store.find(list(driven))]
    board, trained_on = _drive_all(work, subject, out)
    by_driver = board.scores()
    if not by_driver:
        raise out.nothing_left(Unit.TRACK, "There is nobody to drive. Check sim.start_step.")

    assumed = store.index["id"].filter(store.index["assumed_sizes"]).to_pylist()
    knows_training = subject.training_groups() is not None
    scores: dict[str, Any] = {
        "version": VERSION,
        "driver": subject.name,
        "scenes": len(sampled),
        "agents": out.ledger.counts[Unit.TRACK].kept,
        "held_out": trained_on == 0 if knows_training else None,
        "trained_on_scenes": trained_on if knows_training else None,
        "assumed_sizes": len(driven.keys() & assumed),  # scenes whose contacts are approximate
        **by_driver[subject.name],
        "baselines": {name: by_driver[name] for name in BUILT_IN},
    }
    write_json(out.folder / SCORES_FILE, scores | {"scene_ids": [row.scene for row in sampled]})
    for name in ("scenes", "agents", "held_out", "assumed_sizes"):
        if scores[name] is not None:
            out.metrics[name] = scores[name]
    out.headlines = (
        "held_out",
        *(f"{mode}.{name}" for mode in MODES for name in ("success", "ade", "score")),
    )
    for driver, modes in by_driver.items():
        prefix, names = ("", MEANS) if driver == subject.name else (f"{driver}.", HEADLINES)
        for mode, values in modes.items():
            out.metrics |= {
                f"{prefix}{mode}.{name}": values[name] for name in names if values[name] is not None
            }
    return scores


def reopen(folder: Path) -> Contents:
    scores = json.loads((folder / SCORES_FILE).read_bytes())
    table = read_table(folder / AGENTS_FILE, closed_loop.VERSION, columns=["track"])
    expected = len(MODES) * len({scores["driver"], *scores["baselines"]})
    rows = table["track"].value_counts().to_pylist()
    for row in rows:
        if row["counts"] != expected:
            raise BalanceError(
                f"{AGENTS_FILE} has {row['counts']} rows of {row['values']}, not {expected}."
            )
    return Contents({Unit.SCENE: scores["scene_ids"], Unit.TRACK: [row["values"] for row in rows]})
