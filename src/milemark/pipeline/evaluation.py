"""Evaluate: score a driver on the stored validation scenes, and keep its drives."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.files import write_json
from milemark.base.hashing import value_hash
from milemark.ledger.accounting import BalanceError, Contents, Row
from milemark.ledger.reasons import Unit
from milemark.ledger.validity import measure, merge
from milemark.metrics.outcomes import AgentOutcome
from milemark.metrics.rows import AGENTS_FILE, OUTCOMES, read_rows
from milemark.pipeline.assignments import Filtered, stored_assignments
from milemark.pipeline.baseline_store import (
    BaselineStore,
    DriverResult,
    scoring_code,
    stored_content,
)
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Driven
from milemark.pipeline.output import Output
from milemark.pipeline.scoring import NO_ENDURANCE, NobodyToDrive, rows_of, score
from milemark.store.rollouts import ROLLOUTS, ROLLOUTS_FILE
from milemark.viz.clips import CLIPS_FILE, clip_writer
from milemark.viz.labels import MODES, SCORES_FILE, drivers_of, key_figures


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


def evaluate(
    inputs: Filtered,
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
    work = stored_assignments(inputs, config, out.ledger)
    if config.endurance_worlds and subject.sim.task == "route" and not subject.can_endure():
        out.notes.append(NO_ENDURANCE)
    with (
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

        def keep(driven: Driven) -> None:
            out.ledger.extend(driven.undriven)
            _account_tracks(driven.results[subject.label], out)
            add_clips(driven.results[subject.label].clips)
            if tables := [table for own in driven.results.values() for table in own.rollouts]:
                rows.write_table(rows_of(driven))
                rollouts.write_table(pa.concat_tables(tables))

        store = BaselineStore(baselines_folder) if baselines_folder else None
        try:
            scores, totals = score(work, subject, config, keep, store=store, meanwhile=meanwhile)
        except NobodyToDrive as error:
            raise out.nothing_left(Unit.TRACK if work else Unit.SCENE, str(error)) from error
        settings = [config.endurance_worlds, asdict(subject.lattice)]
        course = value_hash([stored_content(work), settings, scoring_code()])
        rows.add_key_value_metadata(totals.record(course).metadata())
    write_json(out.folder / SCORES_FILE, scores | {"scene_ids": [job.scene.id for job in work]})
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
