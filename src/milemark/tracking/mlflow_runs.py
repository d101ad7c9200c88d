"""Runs in MLflow: a parent for the pipeline run, and a child for each stage."""

import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from milemark.base.files import move_into_place
from milemark.settings.params import leaves
from milemark.tracking.addresses import OFFLINE, mlflow_uri, own_mlflow_uri
from milemark.tracking.records import Journal, RunRecord, StageRecord, Status, count_metrics

# MLflow reads these as it is imported. By default it waits minutes for a server that is down.
os.environ.update(OFFLINE)
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

logging.getLogger("mlflow").setLevel(logging.WARNING)

_ENDINGS = {Status.FAILED: "FAILED", Status.INTERRUPTED: "KILLED"}
_RUN_TAG = "milemark.run"
_STAGE_TAG = "milemark.stage"
_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on LLM traces
_ARTIFACTS = "mlartifacts"
_ADDRESSES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_LONGEST_VALUE = 5000
_NOT_IN_NAMES = re.compile(r"[^\w.-]")  # the keys of traces may hold anything
MODEL_NAME = "milemark-policy"
# Milemark is on no package index, so it is not listed: whoever loads the model installs it.
_MODEL_NEEDS = ["numpy", "safetensors", "torch"]


def _milliseconds(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def _description(stages: Mapping[str, StageRecord]) -> str:
    """Return the funnel in Markdown, for the top of the parent run's page."""
    lines = [
        "The report is under Artifacts. Each stage is a child run, with its `failures.json`.",
        "",
    ]
    lines += ["| stage | unit | in | kept | lost |", "|---|---|---|---|---|"]
    for name, record in stages.items():
        for unit, count in record.summary.counts.items():
            lost = ", ".join(
                f"{n:,} `{reason}`" for reason, n in (count["dropped"] | count["failed"]).items()
            )
            lines.append(f"| {name} | {unit} | {count['in']:,} | {count['kept']:,} | {lost} |")
    return "\n".join(lines)[:_LONGEST_VALUE]


def _create_own_store(state: Path) -> None:
    """Create the store aside, since one that is killed in MLflow's migrations never opens."""
    aside = state / "new"
    aside.mkdir(exist_ok=True)
    (aside / "mlflow.db").unlink(missing_ok=True)
    MlflowClient(own_mlflow_uri(aside))
    move_into_place(aside / "mlflow.db", state / "mlflow.db")


def _follow_move(state: Path) -> None:
    """Rewrite the absolute addresses that MLflow stores, if the workspace was moved or copied."""
    here = (state / _ARTIFACTS).as_uri()
    with closing(sqlite3.connect(state / "mlflow.db")) as store, store:
        ours = "select artifact_location from experiments where artifact_location like ?"
        for (old,) in store.execute(ours, [f"file:%/{state.name}/{_ARTIFACTS}"]).fetchall():
            for table, column in _ADDRESSES if old != here else ():
                store.execute(f"update {table} set {column} = replace({column}, ?, ?)", [old, here])


class MlflowLog:
    def __init__(self, state: Path) -> None:
        uri = mlflow_uri(state)
        if uri == own_mlflow_uri(state):
            store = state / "mlflow.db"
            if not (store.exists() and store.stat().st_size):
                _create_own_store(state)
            _follow_move(state)
        self._client = MlflowClient(uri, uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "milemark"
        artifacts = None if uri.startswith("http") else (state / _ARTIFACTS).as_uri()
        found = self._client.get_experiment_by_name(name)
        self._experiment = (
            found.experiment_id
            if found
            else self._client.create_experiment(name, artifacts, _TRAINING)
        )

    def write_run(
        self,
        journal: Journal,
        run: RunRecord,
        stages: Mapping[str, StageRecord],
        made_by: Mapping[str, str],
    ) -> tuple[str, dict[str, str]]:
        """Log what is not there yet. Return the ids of the parent and, by stage, the children."""
        query = f"tags.`{_RUN_TAG}` = '{run.id}'"
        known = {
            found.data.tags.get(_STAGE_TAG): found.info
            for found in self._client.search_runs([self._experiment], query)
        }
        tags = {_RUN_TAG: run.id, "milemark.launcher": run.launcher}
        tags["milemark.data"] = "synthetic" if run.is_synthetic else "logs"
        parent = known.get(None) or self._create(run.id, run.started, tags)
        children = {}
        for name, record in stages.items():
            if record.status is Status.RUNNING:
                continue
            own = {
                _STAGE_TAG: name,
                "milemark.status": record.status,
                "mlflow.parentRunId": parent.run_id,
            }
            own |= {"milemark.made_by": made_by[name]} if name in made_by else {}
            child = known.get(name) or self._create(name, record.started, tags | own)
            if child.status == "RUNNING":
                self._attach(child.run_id, parent.run_id, journal.artifacts(name), run, stages)
                self._write_stage(child.run_id, parent.run_id, record)
            children[name] = child.run_id
        if run.ended and parent.status == "RUNNING":
            self._log(
                parent.run_id,
                run.ended,
                {"seconds": (run.ended - run.started).total_seconds()},
                run.params,
            )
            self._client.set_tag(parent.run_id, "mlflow.note.content", _description(stages))
            self._end(parent.run_id, run.status, _milliseconds(run.ended))
        return parent.run_id, children

    def page(self, run_id: str) -> str:
        return f"#/experiments/{self._experiment}/runs/{run_id}?workflowType=machine_learning"

    def _write_stage(self, child: str, parent: str, record: StageRecord) -> None:
        summary = record.summary
        time = record.started
        headline = count_metrics(summary) | summary.metrics
        validity = {
            f"validity.{_NOT_IN_NAMES.sub('_', name)[-200:]}": value
            for name, value in summary.validity.items()
        }
        self._log(child, time, headline | validity | {"seconds": record.seconds}, summary.settings)
        self._log(
            parent, time, {f"{record.stage}.{name}": value for name, value in headline.items()}, {}
        )
        for name, points in summary.curves.items():
            self._client.log_batch(
                child, [Metric(name, y, _milliseconds(time), x) for x, y in points]
            )
        self._client.log_dict(child, summary.counts, "counts.json")
        if summary.failures:
            self._client.log_dict(
                child, {"sample": msgspec.to_builtins(summary.failures)}, "failures.json"
            )
        if record.error:
            self._client.set_tag(child, "mlflow.note.content", record.error[:_LONGEST_VALUE])
        self._end(child, record.status, _milliseconds(time) + int(record.seconds * 1000))

    def _attach(
        self,
        child: str,
        parent: str,
        folder: Path,
        run: RunRecord,
        stages: Mapping[str, StageRecord],
    ) -> None:
        for file in folder.glob("*.html"):
            for run_id in (child, parent):
                self._client.log_artifact(run_id, str(file))
        for file in folder.glob("*.safetensors"):
            if not self._client.search_model_versions(f"run_id = '{child}'"):
                hashes = stages[folder.name].summary.inputs | stages[folder.name].summary.outputs
                tags = {
                    f"hash.{path.removeprefix('outputs/')}": value for path, value in hashes.items()
                }
                self._register(child, file, tags | {_RUN_TAG: run.id})

    def _register(self, child: str, policy: Path, tags: dict[str, str]) -> None:
        with tempfile.TemporaryDirectory() as temporary:
            model = f"{temporary}/model"
            loader = "milemark.tracking.mlflow_model"
            mlflow.pyfunc.save_model(
                model, loader_module=loader, data_path=str(policy), pip_requirements=_MODEL_NEEDS
            )
            self._client.log_artifacts(child, model, "model")
        if not self._client.search_registered_models(f"name = '{MODEL_NAME}'"):
            self._client.create_registered_model(MODEL_NAME)
        source = f"{self._client.get_run(child).info.artifact_uri}/model"
        self._client.create_model_version(MODEL_NAME, source, child, tags)

    def _create(self, name: str, started: datetime, tags: dict[str, str]) -> Any:
        return self._client.create_run(self._experiment, _milliseconds(started), tags, name).info

    def _log(
        self, run_id: str, time: datetime, metrics: Mapping[str, float], settings: Mapping[str, Any]
    ) -> None:
        self._client.log_batch(
            run_id,
            [Metric(name, float(value), _milliseconds(time), 0) for name, value in metrics.items()],
            [Param(name, str(value)[:_LONGEST_VALUE]) for name, value in leaves(settings)],
        )

    def _end(self, run_id: str, status: Status, time: int) -> None:
        self._client.set_terminated(run_id, _ENDINGS.get(status, "FINISHED"), time)
