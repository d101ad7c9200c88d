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

from milemark.base.code_watch import check_code
from milemark.base.errors import MilemarkError, TransientError, describe_error
from milemark.base.files import remove_tree, sync, sync_tree, write_json
from milemark.base.garbage import collect_seldom
from milemark.base.hashing import tree_hash
from milemark.base.progress import say
from milemark.base.shards import DamagedShard
from milemark.ledger.accounting import LEDGER_FILE
from milemark.pipeline.output import Output, Reopen
from milemark.runner import processes, runs
from milemark.runner.artifacts import keep_artifacts
from milemark.runner.dvc_store import find_damage
from milemark.runner.graph import StageSpec, read_graph
from milemark.runner.graph import input_hashes as input_hashes
from milemark.runner.outputs import (
    POLICY_STAGE,
    mark_older,
    prepare_outputs,
    put_back_last_policy,
    remove_output,
)
from milemark.runner.stage_code import code_as_surveyed
from milemark.settings.params import convert, load_params
from milemark.settings.schema import checked
from milemark.store.outputs import SUMMARY_FILE, written_paths
from milemark.store.workspace import Workspace
from milemark.tracking import records
from milemark.tracking.records import Journal, StageRecord, Status, Summary

METRICS_FILE = "metrics.json"
ACCOUNT_FILE = "account.json"
_TRANSIENT = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET, errno.ENOMEM)
_KEPT_IF_FAILED = ("survey", POLICY_STAGE)  # their last outputs stay until new ones are ready
CURVE_SECONDS = 15  # between the times that a running stage's curves are sent on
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
        deps = [*self.spec.inputs, *self.spec.files]
        if not any(Path(path).is_relative_to(dep) for dep in deps):
            raise MilemarkError(
                f"dvc.yaml does not list {path} among the deps of {self.spec.name}."
            )
        return self.workspace.root / path

    def accounts(self) -> list[Path]:
        """Return the accounts of those earlier stages that dvc.yaml lists."""
        return [self.input(path) for path in self.spec.inputs if path.endswith(ACCOUNT_FILE)]

    def setting(self, key: str, kind: type[Setting]) -> Setting:
        if key not in self.spec.params:
            raise MilemarkError(
                f"dvc.yaml does not list {key} among the params of {self.spec.name}."
            )
        return convert(kind, self.spec.settings(self.params).get(key), key)


def _join_run(workspace: Workspace, stage: str) -> Journal:
    """Return the launcher's run, or under a bare DVC the run of that DVC process."""
    if folder := os.environ.get(processes.RUN_VARIABLE):
        return Journal(Path(folder))
    from milemark.runner.pipeline_files import bring_up_to_date
    from milemark.tracking.publish import check_reachable

    if bring_up_to_date(workspace).updated:
        raise MilemarkError("DVC began with the older files. Give the same command again.")
    runs.close_abandoned(workspace)
    owner = processes.calling_dvc()
    journal = runs.open_journal(workspace)
    if journal and journal.run().owner.pid != owner.pid:
        raise workspace.busy()
    if journal and stage not in journal.stages():
        return journal
    if journal:
        runs.close_run(workspace, journal)
    check_reachable(workspace.state)
    prepare_outputs(workspace)
    params = load_params(workspace.params)
    checked(params, workspace.params)  # before they are recorded: an address may hold a secret
    return Journal.begin(workspace.state, "dvc", owner, params)


def _summarise(out: Output, summary: Summary) -> None:
    account = msgspec.convert(msgspec.to_builtins(out.account()), Summary)
    for name in out.account():
        setattr(summary, name, getattr(account, name))
    summary.metrics = out.metrics


def _deliver(workspace: Workspace, out: Output, summary: Summary) -> None:
    """Move the finished output into place, beside any files of the user's."""
    kept = {f"{unit}s": count["kept"] for unit, count in summary.counts.items()}
    shown = [name for name in out.headlines or out.metrics if name in out.metrics]
    write_json(out.folder / METRICS_FILE, kept | {name: out.metrics[name] for name in shown})
    write_json(out.folder / ACCOUNT_FILE, out.account())
    summary.outputs = {
        f"outputs/{out.stage}/{p.name}": tree_hash(p) for p in sorted(out.folder.iterdir())
    }
    records.save(out.folder / SUMMARY_FILE, summary)
    sync_tree(out.folder)
    folder = workspace.outputs / out.stage
    names = [path.name for path in written_paths(out.folder)]
    remove_output(folder, also=[folder / name for name in names])
    folder.mkdir(parents=True, exist_ok=True)
    for name in reversed(names):  # the summary last: it marks the output as there
        shutil.move(out.folder / name, folder / name)
    sync(folder)
    sync(workspace.outputs)


def perform(
    workspace: Workspace,
    spec: StageSpec,
    work: Callable[[StageRun], None],
    reopen: Reopen,
    summary: Summary,
    params: dict[str, Any] | None = None,
    on_curves: Callable[[], None] = lambda: None,
) -> None:
    """Do a stage's work aside, audit it and deliver it. `summary` is filled in as far as it gets.

    `params` are by default those in params.yaml now. `on_curves` is called when the summary's
    curves have grown.
    """
    aside = workspace.state / "unfinished"
    failed_ledger = workspace.failed_ledger(spec.name)
    remove_tree(aside)
    if spec.name not in _KEPT_IF_FAILED:
        remove_output(workspace.outputs / spec.name)
    failed_ledger.unlink(missing_ok=True)
    out = Output.create(spec.name, aside / spec.name)

    def pass_on_curves() -> None:
        summary.curves = out.curves
        on_curves()

    out.on_curves = pass_on_curves
    try:
        try:
            with out.audited(reopen):
                params = params or load_params(workspace.params)
                summary.settings = spec.settings(params)
                summary.inputs = input_hashes(workspace, spec)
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


def _check_unchanged(run: StageRun) -> None:
    """Fail a user's stage after an edit made meanwhile, which DVC would record as done."""
    for path, digest in input_hashes(run.workspace, run.spec).items():
        if run.input_hashes.get(path) != digest:
            raise MilemarkError(f"{path} changed while {run.spec.name} ran. Run again.")
    if run.spec.settings(load_params(run.workspace.params)) != run.spec.settings(run.params):
        raise MilemarkError(f"The settings of {run.spec.name} changed during the run. Run again.")


def _guarded(work: Callable[[StageRun], None]) -> Callable[[StageRun], None]:
    """Wrap `work` in the checks against what can change on the disk during a run."""

    def guarded(run: StageRun) -> None:
        workspace = run.workspace
        if damage := find_damage(workspace, set(run.spec.inputs.values())):
            raise TransientError(f"{damage[0].output} is damaged. The next run will rebuild it.")
        if not run.spec.is_milemarks:
            work(run)
            _check_unchanged(run)
            return
        with code_as_surveyed(workspace, run.spec.name, run.params):
            work(run)
            check_code()

    return guarded


def _saver(journal: Journal, record: StageRecord) -> Callable[[], None]:
    """Return what saves a running stage's record, at most once in CURVE_SECONDS."""
    due = time.monotonic()

    def save() -> None:
        nonlocal due
        if time.monotonic() >= due:
            journal.save_stage(record)
            due = time.monotonic() + CURVE_SECONDS

    return save


def _run(
    workspace: Workspace, name: str, work: Callable[[StageRun], None], reopen: Reopen
) -> StageRecord:
    graph = read_graph(workspace)
    if name not in graph:
        raise MilemarkError(f"dvc.yaml has no stage {name}. Its stages are {', '.join(graph)}.")
    journal = _join_run(workspace, name)
    processes.exit_with(journal.run().owner, processes.calling_dvc())
    record = StageRecord(name, graph[name].position, Status.RUNNING, records.now())
    started = time.monotonic()
    journal.save_stage(record)
    try:
        if name == POLICY_STAGE and put_back_last_policy(workspace):
            mark_older(workspace, runs.view(workspace, journal).older_stages())
        # The whole run has the settings that it began with, whatever happens to params.yaml.
        params = journal.run().params
        saver = _saver(journal, record)
        perform(workspace, graph[name], _guarded(work), reopen, record.summary, params, saver)
        output = workspace.outputs / name
        keep_artifacts(output, output / LEDGER_FILE, journal.artifacts(name))
        record.status = Status.FINISHED
    except (MilemarkError, OSError) as error:
        record.status = Status.FAILED
        record.error = runs.failure_message(workspace, name, error)
        is_transient = isinstance(error, TransientError | DamagedShard)
        record.retryable = is_transient or getattr(error, "errno", None) in _TRANSIENT
    except KeyboardInterrupt:
        record.status = Status.INTERRUPTED
        record.error = f"{name} was interrupted."
    except Exception as error:
        record.status = Status.FAILED
        record.error = f"{name} stopped on a bug: {error!r}"
        raise
    finally:
        record.seconds = time.monotonic() - started
        journal.save_stage(record)
        if journal.run().launcher == "dvc":  # otherwise the launcher publishes, while we go on
            from milemark.tracking.publish import publish

            if record.error or runs.ends_the_graph(workspace, journal, name):
                runs.close_run(workspace, journal)
            publish(workspace.state)
    return record


def run_stage(name: str, work: Callable[[StageRun], None], reopen: Reopen) -> None:
    """Do a stage's `work` in the current folder, check it against `reopen`, and record it."""
    collect_seldom()
    try:
        workspace = Workspace.at(Path.cwd())
        with workspace.lock("stage", ORPHAN_SECONDS):
            record = _run(workspace, name, work, reopen)
    except (MilemarkError, OSError) as error:
        sys.exit(describe_error(error))
    if record.error:
        if processes.RUN_VARIABLE not in os.environ:
            say(record.error)
        sys.exit(1)
