"""The one wrapper around every stage: its inputs, settings, audit, output and tracking."""

import errno
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from milemark.base.errors import MilemarkError, TransientError
from milemark.base.exiting import skip_last_collection
from milemark.base.files import remove_tree, write_json, write_whole
from milemark.base.hashing import tree_hash
from milemark.base.progress import say
from milemark.pipeline.output import Output, Reopen
from milemark.runner import processes, runs
from milemark.runner.graph import StageSpec, read_graph
from milemark.settings.params import convert, load_params
from milemark.store.workspace import Workspace
from milemark.tracking import records
from milemark.tracking.records import SUMMARY_FILE, Journal, StageRecord, Status, Summary

METRICS_FILE, ACCOUNT_FILE = "metrics.json", "account.json"
ARTIFACTS = ("policy.safetensors", "report.html")  # MLflow gets these
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET, errno.ENOMEM)
ORPHAN_SECONDS = 3  # for the stage of a killed run to notice and end

Setting = TypeVar("Setting")


@dataclass(frozen=True)
class StageRun:
    """What a stage's script works with. It can reach only what dvc.yaml says that it reads."""

    workspace: Workspace
    spec: StageSpec
    params: dict[str, Any]
    out: Output
    input_hashes: dict[str, str]

    def input(self, path: str) -> Path:
        if path not in self.spec.inputs:
            raise MilemarkError(
                f"dvc.yaml does not list {path} among the deps of {self.spec.name}."
            )
        return self.workspace.root / path

    def accounts(self) -> list[Path]:
        """Those of earlier stages that dvc.yaml lists."""
        return [self.input(path) for path in self.spec.inputs if path.endswith(ACCOUNT_FILE)]

    def setting(self, key: str, kind: type[Setting]) -> Setting:
        if key not in self.spec.params:
            raise MilemarkError(
                f"dvc.yaml does not list {key} among the params of {self.spec.name}."
            )
        return convert(kind, self.params.get(key), key)


def _join_run(workspace: Workspace, stage: str) -> Journal:
    """The launcher's run, or under a bare DVC the run of that DVC process."""
    if folder := os.environ.get(processes.RUN_VARIABLE):
        return Journal(Path(folder))
    from milemark.runner.pipeline_files import restart_if_updated
    from milemark.tracking.publish import check_reachable

    restart_if_updated(workspace)
    runs.close_abandoned(workspace)
    owner, journal = processes.calling_dvc(), runs.open_journal(workspace)
    if journal and journal.run().owner.pid != owner.pid:
        raise workspace.busy()
    if journal and stage not in journal.stages():
        return journal
    if journal:
        runs.close_run(workspace, journal)
    check_reachable(workspace.state)
    return Journal.begin(workspace.state, "dvc", owner, load_params(workspace.params))


def _input_hashes(workspace: Workspace, spec: StageSpec) -> dict[str, str]:
    hashes = {}
    for path, maker in spec.inputs.items():
        summary = workspace.outputs / maker / SUMMARY_FILE
        known = records.load(summary, Summary).outputs if summary.exists() else {}
        hashes[path] = known.get(path) or tree_hash(workspace.root / path)
    return hashes


def _summarise(out: Output, summary: Summary) -> None:
    account = msgspec.convert(msgspec.to_builtins(out.account()), Summary)
    for name in out.account():
        setattr(summary, name, getattr(account, name))
    summary.metrics = out.metrics


def _deliver(workspace: Workspace, out: Output, summary: Summary) -> None:
    """Move the finished output into place in one step."""
    kept = {f"{unit}s": count["kept"] for unit, count in summary.counts.items()}
    write_json(
        out.folder / METRICS_FILE,
        kept
        | {name: out.metrics[name] for name in out.headlines or out.metrics if name in out.metrics},
    )
    write_json(out.folder / ACCOUNT_FILE, out.account())
    summary.outputs = {
        f"outputs/{out.stage}/{p.name}": tree_hash(p) for p in sorted(out.folder.iterdir())
    }
    records.save(out.folder / SUMMARY_FILE, summary)
    workspace.outputs.mkdir(exist_ok=True)
    shutil.move(out.folder, workspace.outputs / out.stage)


def perform(
    workspace: Workspace,
    spec: StageSpec,
    work: Callable[[StageRun], None],
    reopen: Reopen,
    summary: Summary,
) -> None:
    """Work aside and audit. `summary` is filled in as far as the stage gets."""
    aside, failed_ledger = workspace.state / "unfinished", workspace.failed_ledger(spec.name)
    for folder in (aside, workspace.outputs / spec.name):
        remove_tree(folder)
    failed_ledger.unlink(missing_ok=True)
    out = Output.create(spec.name, aside / spec.name)
    try:
        try:
            with out.audited(reopen):
                params = load_params(workspace.params)
                summary.settings, summary.inputs = (
                    spec.settings(params),
                    _input_hashes(workspace, spec),
                )
                work(StageRun(workspace, spec, params, out, summary.inputs))
        finally:
            _summarise(out, summary)
        _deliver(workspace, out, summary)
    except BaseException:
        with suppress(OSError):  # on a full disk, the first error is the one to tell
            failed_ledger.parent.mkdir(exist_ok=True)
            out.ledger.path.replace(failed_ledger)
        raise
    finally:
        remove_tree(aside)


def _run(
    workspace: Workspace, name: str, work: Callable[[StageRun], None], reopen: Reopen
) -> StageRecord:
    graph, journal = read_graph(workspace), _join_run(workspace, name)
    processes.exit_with(journal.run().owner, processes.calling_dvc())
    record, started = (
        StageRecord(name, graph[name].position, Status.RUNNING, records.now()),
        time.monotonic(),
    )
    journal.save_stage(record)
    try:
        perform(workspace, graph[name], work, reopen, record.summary)
        for file in (workspace.outputs / name / artifact for artifact in ARTIFACTS):
            if file.exists():  # a later run may replace it before this one is published
                write_whole(journal.artifacts(name) / file.name, file.read_bytes())
        record.status = Status.FINISHED
    except (MilemarkError, OSError) as error:
        record.status, record.error = Status.FAILED, runs.failure_message(workspace, name, error)
        record.retryable = (
            isinstance(error, TransientError) or getattr(error, "errno", None) in _PASSING
        )
    except KeyboardInterrupt:
        record.status, record.error = Status.INTERRUPTED, f"{name} was interrupted."
    except Exception as error:
        record.status, record.error = Status.FAILED, f"{name} stopped on a bug: {error!r}"
        raise
    finally:
        record.seconds = time.monotonic() - started
        journal.save_stage(record)
        if journal.run().launcher == "dvc":  # otherwise the launcher publishes, while we go on
            from milemark.tracking.publish import publish

            if record.error or name == list(graph)[-1]:
                runs.close_run(workspace, journal)
            publish(workspace.state)
    return record


def run_stage(name: str, work: Callable[[StageRun], None], reopen: Reopen) -> None:
    """Do a stage's `work` in the current folder, check it against `reopen`, and record it."""
    skip_last_collection()
    try:
        workspace = Workspace.at(Path.cwd())
        with workspace.lock("stage", ORPHAN_SECONDS):
            record = _run(workspace, name, work, reopen)
    except (MilemarkError, OSError) as error:
        sys.exit(str(error))
    if record.error:
        if processes.RUN_VARIABLE not in os.environ:
            say(record.error)
        sys.exit(1)
