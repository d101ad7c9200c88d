"""Runs in MLflow: a parent for the pipeline run, and a child for each stage."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from milemark.base.errors import MilemarkError
from milemark.base.files import write_whole
from milemark.base.progress import say
from milemark.metrics.rows import AGENTS_FILE
from milemark.pipeline.config import EvaluateConfig
from milemark.settings.params import convert, leaves
from milemark.settings.sections import PromoteConfig
from milemark.tracking import descriptions
from milemark.tracking.addresses import mlflow_uri, own_mlflow_uri
from milemark.tracking.mlflow_library import entities, mlflow
from milemark.tracking.mlflow_store import (
    experiment_id,
    prepare_own_store,
    related_experiments,
    run_file,
)
from milemark.tracking.records import (
    EvaluationRecord,
    Journal,
    RunRecord,
    StageRecord,
    Status,
    count_metrics,
    now,
)
from milemark.tracking.registry import POLICY_PATH, Registry, Scored, hash_tag
from milemark.tracking.rounds import Round

_ENDINGS = {Status.FAILED: "FAILED", Status.INTERRUPTED: "KILLED"}
_RUN_TAG = "milemark.run"
_STATUS_TAG = "milemark.status"
_STAGE_TAG = "milemark.stage"
_ERROR_TAG = "milemark.error"
_HASHED = ("scenes", "episodes", "features", "policy.safetensors")  # in the tags of a version
_LONGEST_VALUE = 5000
_NOT_IN_NAMES = re.compile(r"[^\w.-]")  # the keys of traces may hold anything
_COMMANDS = {"milemark": "milemark run", "prefect": "flows/pipeline.py", "dvc": "dvc repro"}
_NOTE_TAG = "mlflow.note.content"
_FOR_THE_PARENT = ("report.html", "scores.json", AGENTS_FILE)


def _milliseconds(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def _markdown(lines: list[str]) -> str:
    return "\n".join(lines)[:_LONGEST_VALUE]


def _description(
    run: RunRecord,
    earlier: Mapping[str, Any] | None,
    stages: Mapping[str, StageRecord],
    promotion: str,
) -> str:
    """Return why it failed, what changed, the scores and the funnel, for the parent run's page."""
    scored = stages.get("evaluate")
    has_report = scored is not None and scored.status is Status.FINISHED
    stopped = [record for record in stages.values() if not record.has_output]
    lines = [
        *(descriptions.error_text(stopped[0]) if stopped else []),
        *descriptions.changes_text(run, earlier),
        *([promotion, ""] if promotion else []),
        *descriptions.scores_text(scored.summary.metrics if scored else {}),
        "The report and the scores are under Artifacts. " * has_report
        + "Each stage is a child run. One that did its work lists the ids it lost in `lost.csv`.",
        "",
        *descriptions.funnel_text({name: own.summary.counts for name, own in stages.items()}),
    ]
    return _markdown(lines)


def _dataset(role: str, sources: Sequence[object], digest: str) -> entities.DatasetInput:
    source = json.dumps({"uri": descriptions.listed(sources) or descriptions.SYNTHETIC})
    dataset = entities.Dataset(descriptions.short_data(sources), digest[:12], "local", source)
    return entities.DatasetInput(dataset, [entities.InputTag("mlflow.data.context", role)])


def _headlines(metrics: Mapping[str, float]) -> dict[str, float]:
    """Name the headlines so that the UI lists them first, and charts them in a section."""
    return {f"_headline/{name}": value for name, value in descriptions.headlines(metrics).items()}


class MlflowLog:
    def __init__(self, state: Path) -> None:
        uri = mlflow_uri(state)
        if uri == own_mlflow_uri(state):
            prepare_own_store(state)
        self._client = mlflow.MlflowClient(uri, uri)
        self._state = state
        self._workspace = state.parent
        self.registry = Registry(self._client, state)

    @cached_property
    def _experiment(self) -> str:
        """The experiment to write to. Reading a model needs none, and makes none."""
        return experiment_id(self._client, self._state)

    def write_run(
        self,
        journal: Journal,
        run: RunRecord,
        stages: Mapping[str, StageRecord],
        made_by: Mapping[str, str],
        earlier: Mapping[str, Any] | None,
    ) -> tuple[str, dict[str, str]]:
        """Log what is not there yet. Return the ids of the parent and, by stage, the children.

        `earlier` are the settings of the workspace's last finished run, if it has one.
        """
        query = f"tags.`{_RUN_TAG}` = '{run.id}'"
        known = {
            found.data.tags.get(_STAGE_TAG): found.info
            for found in self._client.search_runs([self._experiment], query)
        }
        tags = {_RUN_TAG: run.id, "milemark.launcher": run.launcher}
        tags["milemark.data"] = "synthetic" if run.is_synthetic else "logs"
        tags |= descriptions.origin_tags(self._workspace, _COMMANDS[run.launcher])
        title = descriptions.run_name(run, earlier)
        parent = known.get(None) or self._create(title, run.started, tags)
        children = {}
        for name, record in stages.items():
            if record.status is Status.RUNNING and not record.summary.curves:
                continue
            own = {
                _STAGE_TAG: name,
                _STATUS_TAG: record.status,
                "mlflow.parentRunId": parent.run_id,
            }
            own |= {"milemark.made_by": made_by[name]} if name in made_by else {}
            child = known.get(name) or self._create(name, record.started, tags | own)
            if record.status is Status.RUNNING:
                self._log_curves(child.run_id, record)
            elif child.status == "RUNNING":
                self._attach(child.run_id, parent.run_id, journal.artifacts(name), run, record)
                if name == "evaluate" and record.status is Status.FINISHED:
                    self._judge_policy(child.run_id, journal, run, record)
                ended = _milliseconds(record.started) + int(record.seconds * 1000)
                with self._ending(child.run_id, record.status, ended):
                    self._write_stage(child.run_id, parent.run_id, record)
            children[name] = child.run_id
        if run.ended and parent.status == "RUNNING":
            with self._ending(parent.run_id, run.status, _milliseconds(run.ended)):
                note = _description(run, earlier, stages, journal.promotion())
                self._client.set_tag(parent.run_id, _NOTE_TAG, note)
                for error in [own.error for own in stages.values() if own.error][:1]:
                    self._client.set_tag(parent.run_id, _ERROR_TAG, error[:_LONGEST_VALUE])
                if "train" in children:  # only now are the stages that DVC skipped known
                    origin = descriptions.trained_on(run, stages)
                    self.registry.describe_training(children["train"], *origin)
                seconds = (run.ended - run.started).total_seconds()
                self._log(parent.run_id, run.ended, {"seconds": seconds}, run.params)
                self._log_data(parent.run_id, run, stages)
        return parent.run_id, children

    def write_evaluation(self, record: EvaluationRecord, artifacts: Path) -> None:
        """Log one `milemark evaluate` as a run of its own."""
        tags = {_RUN_TAG: record.id, _STAGE_TAG: "evaluate"}
        tags |= descriptions.origin_tags(self._workspace, "milemark evaluate")
        lines = descriptions.scores_text(record.metrics) + descriptions.funnel_text(record.counts)
        tags[_NOTE_TAG] = _markdown(lines)
        driver = record.policy if ":" in record.policy else Path(record.policy).name
        data = descriptions.short_data(record.sources)
        name = f"{descriptions.short_id(record.id)} {driver} evaluated on {data}"
        run_id = self._create(name, record.started, tags).run_id
        metrics = {f"evaluate.{name}": value for name, value in record.metrics.items()}
        with self._ending(run_id, Status.FINISHED, _milliseconds(now())):
            self._client.log_artifacts(run_id, str(artifacts))
            self._log(run_id, record.started, metrics | _headlines(record.metrics), record.settings)
            self._client.log_inputs(run_id, [_dataset("eval", record.sources, record.data_hash)])

    def write_round(self, own: Round, artifacts: Path) -> None:
        """Log a finished round of `improve` as a run of its own, unless that has been done."""
        known = self._client.search_runs([self._experiment], f"tags.`{_RUN_TAG}` = '{own.id}'")
        if known and known[0].info.status != "RUNNING":
            return
        tags = {_RUN_TAG: own.id, _STAGE_TAG: "improve", "milemark.pipeline_run": own.run}
        tags |= descriptions.origin_tags(self._workspace, "milemark improve")
        tags[_NOTE_TAG] = _markdown(descriptions.round_text(own))
        name = f"{descriptions.short_id(own.id)} round {own.number} of improve"
        name += f": version {own.candidate} is promoted" if own.promoted else ": no promotion"
        run_id = (known[0].info if known else self._create(name, own.started, tags)).run_id
        with self._ending(run_id, Status.FINISHED, _milliseconds(now())):
            self._client.log_artifacts(run_id, str(artifacts))
            self._client.log_dict(run_id, msgspec.to_builtins(own.changes), "changes.json")
            versions = {"champion": own.champion, "candidate": own.candidate}
            self._log(run_id, own.started, own.metrics(), versions)

    def fetch_rows(self, name: str, folder: Path) -> Path:
        """Download the rows of the run or the evaluation whose id ends in `name`."""
        query = f"tags.`{_RUN_TAG}` like '%{name}' and tags.`{_STAGE_TAG}` = 'evaluate'"
        is_id = re.fullmatch(r"[0-9a-f-]+", name)
        experiments = related_experiments(self._client)
        found = self._client.search_runs(experiments, query) if is_id and experiments else []
        if not found:
            raise MilemarkError(f"There is no file {name!r}, and no run or evaluation ends in it.")
        if len(found) > 1:
            raise MilemarkError(f"Several runs or evaluations end in {name!r}.")
        if rows := run_file(self._client, self._state, found[0].info.run_id, AGENTS_FILE, folder):
            return rows
        raise MilemarkError(f"MLflow has no {AGENTS_FILE} of {name}.")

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
        if record.stage == "evaluate":
            self._log(parent, time, _headlines(summary.metrics), {})
        self._log_curves(child, record)
        self._client.set_tag(child, _STATUS_TAG, record.status)
        self._client.log_dict(child, summary.counts, "counts.json")
        failures = {"sample": msgspec.to_builtins(summary.failures)}
        self._client.log_dict(child, failures, "failures.json")
        if record.error:
            self._client.set_tag(child, _NOTE_TAG, _markdown(descriptions.error_text(record)))

    def _log_curves(self, child: str, record: StageRecord) -> None:
        """Log the points that are not there yet."""
        time, new = _milliseconds(now()), []
        for name, points in record.summary.curves.items():
            logged = {metric.step for metric in self._client.get_metric_history(child, name)}
            new += [entities.Metric(name, y, time, x) for x, y in points if x not in logged]
        if new:
            self._client.log_batch(child, new)

    def _attach(
        self, child: str, parent: str, folder: Path, run: RunRecord, record: StageRecord
    ) -> None:
        for file in sorted(folder.glob("[!.]*")):
            if file.suffix == ".safetensors":
                hashes = record.summary.inputs | record.summary.outputs
                tags = {hash_tag(k): value for k, value in hashes.items() if k.endswith(_HASHED)}
                if run.params.get("train", {}).get("start_from"):
                    tags |= self.registry.parent_tags(file)
                self.registry.register(child, file, tags | {_RUN_TAG: run.id})
                continue
            if file.suffix == ".html":
                page = descriptions.stamped(file.read_text("utf-8"), descriptions.run_facts(run))
                write_whole(file, page.encode())
            for run_id in (child, parent) if file.name in _FOR_THE_PARENT else (child,):
                self._client.log_artifact(run_id, str(file))

    def _judge_policy(
        self, child: str, journal: Journal, run: RunRecord, record: StageRecord
    ) -> None:
        """Put an evaluation's scores on its policy's version, and promote that if it is due."""
        metrics = record.summary.metrics
        version = self.registry.version_of(record.summary.inputs.get(POLICY_PATH, ""))
        if version is None:  # it was trained elsewhere
            return
        rows = journal.artifacts(record.stage) / AGENTS_FILE
        if not rows.exists():  # traces have none, and are never promoted
            self.registry.describe(version, child, metrics)
            return
        settings = convert(EvaluateConfig, run.params.get("evaluate", {}), "evaluate")
        config = convert(PromoteConfig, run.params.get("promote", {}), "promote")
        scored = Scored(child, metrics, rows, settings, journal.objection())
        journal.save_promotion(self.registry.promote(version, scored, config))

    def _log_data(self, parent: str, run: RunRecord, stages: Mapping[str, StageRecord]) -> None:
        outputs = stages["survey"].summary.outputs if "survey" in stages else {}
        if digest := outputs.get("outputs/survey/files.parquet"):
            datasets = [_dataset("train", run.params.get("sources") or (), digest)]
            if validation := run.params.get("validation"):
                datasets.append(_dataset("eval", validation, digest))
            self._client.log_inputs(parent, datasets)

    def _create(self, name: str, started: datetime, tags: dict[str, str]) -> Any:
        return self._client.create_run(self._experiment, _milliseconds(started), tags, name).info

    def _log(
        self, run_id: str, time: datetime, metrics: Mapping[str, float], settings: Mapping[str, Any]
    ) -> None:
        self._client.log_batch(
            run_id,
            [
                entities.Metric(name, float(value), _milliseconds(time), 0)
                for name, value in metrics.items()
            ],
            [entities.Param(name, str(value)[:_LONGEST_VALUE]) for name, value in leaves(settings)],
        )

    @contextmanager
    def _ending(self, run_id: str, status: Status, time: int) -> Iterator[None]:
        """End a run after its last records, even if MLflow rejects one, as it would every time."""
        try:
            yield
        except mlflow.MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            say(f"Warning: MLflow lacks part of this run, since it rejects a value: {error!s:.300}")
        self._client.set_terminated(run_id, _ENDINGS.get(status, "FINISHED"), time)
