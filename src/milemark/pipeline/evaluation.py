"""Evaluate: drive the validation scenes in closed loop, beside the expert and the baselines."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from milemark.executor import Executor
from milemark.files import write_json
from milemark.filters.splits import Split
from milemark.hashing import rank_of
from milemark.learn.policy import load_policy
from milemark.ledger import BalanceError, Contents, Row, kept_rows
from milemark.metrics import outcomes
from milemark.metrics.outcomes import MODES, OUTCOMES, AgentOutcome, drive_scenes
from milemark.metrics.scores import Scoreboard
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.output import Output, batched
from milemark.progress import Progress
from milemark.reasons import Reason, Unit
from milemark.sim.config import SimConfig
from milemark.sim.drivers import BUILT_IN, Driver
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import Selected, read_selection
from milemark.tables import read_table
from milemark.validity import measure, merge

VERSION = 1
AGENTS_FILE, SCORES_FILE = "agents.parquet", "scores.json"
TRAINED = "policy"  # the driver's name for a policy file
SCENES_PER_TASK, SCENES_PER_WORKER = 16, 128


class Subject(NamedTuple):
    """What is scored: a policy file, or a built-in driver by name."""

    driver: str
    sim: SimConfig
    file: Path | None = None

    @classmethod
    def trained(cls, file: Path) -> "Subject":
        return cls(TRAINED, load_policy(file).sim, file)


def _drive(task: list[tuple[SceneRef, list[str]]], subject: Subject) -> pa.Table:
    torch.set_num_threads(1)
    drivers: dict[str, Driver] = dict(BUILT_IN)
    if subject.file:
        policy = load_policy(subject.file)
        drivers[TRAINED] = lambda _, obs: policy(obs)
    scenes = [ref.load() for ref, _ in task]
    controlled = [s.agents.index_of(agents) for s, (_, agents) in zip(scenes, task, strict=True)]
    return drive_scenes(scenes, controlled, drivers, subject.sim)


def _sample(
    selection: Path, children: dict[str, int], config: EvaluateConfig, out: Output
) -> list[Selected]:
    """Write every scene's ledger row. Scenes are taken by id hash, those with an agent first."""
    offered = sorted(
        (not row.controlled, rank_of("evaluate", row.scene), row.scene)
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
            agents = children.get(row.scene, 0)
            detail = f"{agents} agents driven" + " (not held out)" * (row.split is Split.BOTH)
            out.ledger.add(Row(Unit.SCENE, row.scene, "", None, detail, agents))
            out.ledger.expect(Unit.TRACK, agents)
            sampled.append(row)
    return sampled


def _account_tracks(table: pa.Table, driver: str, out: Output) -> None:
    results, errors = defaultdict(list), []
    for row in table.to_pylist():
        if row["driver"] == driver:
            outcome = AgentOutcome(*(row[name] for name in AgentOutcome._fields))
            results[row["track"], row["scene"]].append(f"{row['mode']}: {outcome.describe()}")
            errors.append(outcome.ade)
    out.ledger.extend(Row(Unit.TRACK, *key, None, "; ".join(ends)) for key, ends in results.items())
    ade = pa.array(errors, pa.float64())
    merge(
        out.validity, {"ade": measure(ade.fill_null(0).to_numpy(), ade.is_valid().to_numpy(False))}
    )


def evaluate(
    scenes_folder: Path,
    selection: Path,
    filter_ledger: Path,
    subject: Subject,
    config: EvaluateConfig,
    out: Output,
) -> dict[str, Any]:
    """Returns what it writes to SCORES_FILE."""
    filtered = kept_rows(filter_ledger, Unit.SCENE).to_pydict()
    out.ledger.expect(Unit.SCENE, len(filtered["id"]))
    out.ledger.expect(Unit.TRACK, 0)
    sampled = _sample(selection, dict(zip(*filtered.values(), strict=True)), config, out)
    driven = {row.scene: row.controlled for row in sampled if row.controlled}
    if not driven:
        raise out.nothing_left(
            Unit.TRACK, "No scene has a controlled agent, so there is nothing to score."
        )
    store = SceneStore(scenes_folder)
    work = [(ref, driven[ref.id]) for ref in store.find(list(driven))]
    assumed = store.index["id"].filter(store.index["assumed_sizes"]).to_pylist()
    tasks = list(batched(work, SCENES_PER_TASK))
    board, progress = Scoreboard(), Progress("evaluate", len(work), "scenes")
    with (
        Executor(useful=len(work) // SCENES_PER_WORKER) as executor,
        pq.ParquetWriter(out.folder / AGENTS_FILE, OUTCOMES, compression="zstd") as writer,
    ):
        for task, table in zip(
            tasks, executor.map(partial(_drive, subject=subject), tasks), strict=True
        ):
            writer.write_table(table)
            board.add(table)
            _account_tracks(table, subject.driver, out)
            progress.advance(len(task))

    by_driver = board.scores()
    scores: dict[str, Any] = {
        "version": VERSION,
        "driver": subject.driver,
        "scenes": len(sampled),
        "agents": out.ledger.counts[Unit.TRACK].kept,
        "held_out": all(row.split is Split.VALIDATION for row in sampled),
        "assumed_sizes": len(driven.keys() & assumed),  # scenes whose contacts are approximate
        **by_driver[subject.driver],
        "baselines": {name: by_driver[name] for name in BUILT_IN},
    }
    write_json(out.folder / SCORES_FILE, scores | {"scene_ids": [row.scene for row in sampled]})
    out.metrics |= {
        name: scores[name] for name in ("scenes", "agents", "held_out", "assumed_sizes")
    }
    for driver, modes in by_driver.items():
        prefix = "" if driver == subject.driver else f"{driver}."
        for mode, values in modes.items():
            out.metrics |= {f"{prefix}{mode}.{k}": v for k, v in values.items() if v is not None}
    return scores


def reopen(folder: Path) -> Contents:
    scores = json.loads((folder / SCORES_FILE).read_bytes())
    table = read_table(folder / AGENTS_FILE, outcomes.VERSION, columns=["track", "driver"])
    expected = len(MODES) * len({scores["driver"], *scores["baselines"]})
    rows = table["track"].value_counts().to_pylist()
    for row in rows:
        if row["counts"] != expected:
            raise BalanceError(
                f"{AGENTS_FILE} has {row['counts']} rows of {row['values']}, not {expected}."
            )
    return Contents({Unit.SCENE: scores["scene_ids"], Unit.TRACK: [row["values"] for row in rows]})
