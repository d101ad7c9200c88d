"""`milemark evaluate`: scoring a driver on some logs, and keeping what the user asks for."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from milemark.base.errors import MilemarkError, ServiceError
from milemark.base.files import write_whole
from milemark.base.hashing import file_hash
from milemark.base.progress import say
from milemark.cli.score_tables import score_lines
from milemark.cli.scoring import chosen_scenes, opened_subject, with_traffic
from milemark.cli.tables import failure_lines, funnel, total_failed
from milemark.pipeline.source_facts import facts_kept_in
from milemark.readers.sources import check_exists
from milemark.readers.storage.urls import parse_source
from milemark.settings.schema import current_settings
from milemark.store.workspace import Workspace
from milemark.tracking.descriptions import report_facts, stamped
from milemark.tracking.records import EvaluationRecord, new_run_id, now

if TYPE_CHECKING:
    from milemark.pipeline.standalone import Evaluated


class Wanted(NamedTuple):
    """Where the user wants the results."""

    rows: Path | None = None
    report: Path | None = None
    output: Path | None = None
    tracked: bool = True  # in MLflow, if this is a workspace

    def check(self) -> None:
        for option, path in (("rows", self.rows), ("report", self.report), ("output", self.output)):
            if path and (path.exists() or not path.parent.is_dir()):
                kind = "folder" if option == "output" else "file"
                raise MilemarkError(
                    f"--{option} needs a new {kind} in a folder that exists, not {path}."
                )


def _track(workspace: Workspace, record: EvaluationRecord, done: "Evaluated", aside: Path) -> bool:
    from milemark.runner.artifacts import keep_artifacts
    from milemark.tracking.publish import open_mlflow

    out = done.stages["evaluate"]
    keep_artifacts(out.folder, out.ledger.path, aside)
    try:
        with open_mlflow(workspace.state) as log:
            log.write_evaluation(record, aside)
    except ServiceError as error:
        say(f"Warning: {error}\nThis evaluation is not recorded there.")
        return False
    return True


def score_logs(
    names: Sequence[str],
    policy: str,
    shield: bool | None,
    overrides: list[str],
    traffic: str | None,
    wanted: Wanted,
) -> dict[str, Any]:
    """Return the scores. In a workspace they have the id of their MLflow run, under "run"."""
    settings, started = current_settings(overrides), now()
    sources = [parse_source(name) for name in names]
    for source in sources:
        check_exists(source)
    wanted.check()
    workspace = Workspace(Path.cwd())
    has_state = workspace.exists() and os.access(workspace.root, os.W_OK)
    is_tracked = has_state and wanted.tracked
    has_report = bool(is_tracked or wanted.report or wanted.output)
    with ExitStack() as stack:
        subject = stack.enter_context(opened_subject(policy, settings, overrides, shield))
        subject.check_shield()
        subject = with_traffic(subject, traffic, settings) if traffic else subject
        temporary = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="milemark-")))
        if has_state:
            stack.enter_context(facts_kept_in(workspace.source_facts))

        from milemark.metrics.rows import AGENTS_FILE
        from milemark.pipeline.standalone import evaluate_logs
        from milemark.pipeline.surveyed import FILES_FILE

        done = evaluate_logs(
            temporary / "stages",
            sources,
            subject,
            settings.cache,
            chosen_scenes(settings, overrides),
            settings.evaluate,
            baselines_folder=workspace.baselines if has_state else None,
            with_report=has_report,
        )
        out, run_id = done.stages["evaluate"], new_run_id(started)
        if has_report:
            page = out.folder / "report.html"
            facts = report_facts(run_id, started, {"Data": sources, "Driver": [policy]})
            page.write_text(stamped(page.read_text("utf-8"), facts), "utf-8")
            if wanted.report:
                write_whole(wanted.report, page.read_bytes())
        if wanted.rows:
            shutil.copyfile(out.folder / AGENTS_FILE, wanted.rows)
        if wanted.output:
            shutil.copytree(temporary / "stages", wanted.output)
        used = {"policy": policy, "shield": subject.shield, "sim": asdict(subject.sim)}
        used |= {"evaluate": asdict(settings.evaluate)}
        record = EvaluationRecord(
            id=run_id,
            started=started,
            policy=policy,
            sources=[str(source.absolute()) for source in sources],
            data_hash=file_hash(done.stages["survey"].folder / FILES_FILE),
            settings=used | {"overrides": overrides},
            metrics=out.metrics,
            counts=done.scores["ledger"],
        )
        if is_tracked and _track(workspace, record, done, temporary / "artifacts"):
            return done.scores | {"run": run_id}
        return done.scores


def _held_out(scores: dict[str, Any]) -> list[str]:
    if scores["driver"].removesuffix("+shield") in scores["baselines"]:  # these learn nothing
        return []
    if scores["held_out"] is None:
        return ["not known to be held out"]
    if scores["held_out"]:
        return ["held out"]
    return [f"not held out: trained on {scores['trained_on_scenes']:,} of the scenes"]


def describe(scores: dict[str, Any]) -> list[str]:
    stages = scores["ledger"]
    run = scores.get("run")
    return [
        *funnel(stages, {}),
        *(f"Note: {note}" for note in scores["notes"]),
        *failure_lines(scores["failures"], total_failed(stages)),
        "",
        *score_lines(scores, _held_out(scores)),
        *(["", f"In MLflow as {run}, which `milemark compare` takes."] if run else []),
    ]
