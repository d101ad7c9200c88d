"""A run's life: closing it, and filling in the stages that DVC skipped."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError, describe_error
from milemark.base.files import write_whole
from milemark.base.hashing import file_hash
from milemark.runner.commands import past_summary
from milemark.runner.graph import StageSpec, input_hashes, read_graph
from milemark.runner.outputs import mark_older, put_back_last_policy
from milemark.runner.processes import is_alive
from milemark.settings.params import load_params
from milemark.store.outputs import SUMMARY_FILE, has_output, read_lineage
from milemark.store.workspace import Workspace
from milemark.tracking.records import (
    Journal,
    Owner,
    RunRecord,
    StageRecord,
    Status,
    Summary,
    load_if_sound,
    now,
)


@dataclass(frozen=True)
class RunView:
    """A run with all of the graph's stages, in order. A stage that did not run is None."""

    workspace: Workspace
    run: RunRecord
    stages: dict[str, StageRecord | None]

    @property
    def records(self) -> list[StageRecord]:
        return [record for record in self.stages.values() if record]

    def absence(self, stage: str) -> str:
        """Say why a stage has no record. A bare DVC does not tell which plain commands it ran."""
        is_plain = not read_lineage(self.workspace.outputs / stage)
        is_unseen = (
            self.run.launcher == "dvc" and not read_graph(self.workspace)[stage].is_milemarks
        )
        return "not recorded" if is_plain and is_unseen else "not run"

    def counts(self) -> dict[str, object]:
        return {
            record.stage: record.summary.counts for record in self.records if record.summary.counts
        }

    def older_stages(self) -> list[str]:
        """List the stages that have an output, but none of this run."""
        return [
            name
            for name, record in self.stages.items()
            if not (record and record.has_output) and has_output(self.workspace.outputs / name)
        ]

    def output(self, stage: str, name: str) -> Path:
        """Return a file of a stage's output, if it still is the one that this run had."""
        record = self.stages[stage]
        path = self.workspace.outputs / stage / name
        digest = record.summary.outputs.get(f"outputs/{stage}/{name}") if record else None
        if not (path.is_file() and file_hash(path) == digest):
            raise MilemarkError(
                f"{path} has been removed or replaced since the last run. `milemark run` brings "
                "the two together again."
            )
        return path

    def ledger_file(self, record: StageRecord) -> Path:
        if record.has_output:
            return self.output(record.stage, "ledger.parquet")
        return self.workspace.failed_ledger(record.stage)


def _fitting_summary(
    workspace: Workspace, spec: StageSpec, params: dict[str, Any], made: dict[str, str]
) -> Summary | None:
    """Return a stage's summary, if it was made with these settings from the hashes in `made`."""
    inputs = {path: made.get(path, "") for path in spec.inputs}
    if not spec.is_milemarks:  # it may read a script, a whole folder of outputs or a part of one
        inputs = input_hashes(workspace, spec) | {k: v for k, v in inputs.items() if v}
        if summary := past_summary(workspace, spec, inputs, spec.settings(params)):
            return summary
        if not read_lineage(workspace.outputs / spec.name):
            return None
    summary = load_if_sound(workspace.outputs / spec.name / SUMMARY_FILE, Summary)
    if summary and inputs.items() <= summary.inputs.items():
        return summary if summary.settings == spec.settings(params) else None
    return None


def _with_skipped(
    workspace: Workspace,
    run: RunRecord,
    recorded: dict[str, StageRecord],
    needs_survey: bool = True,
) -> dict[str, StageRecord | None]:
    """Add the stages that DVC skipped: they left no record, and their output fits this run."""
    stages: dict[str, StageRecord | None] = {}
    made: dict[str, str] = {}
    for name, spec in read_graph(workspace).items():
        record = recorded.get(name)
        # The survey always runs, unless DVC was asked for a single later stage.
        may_be_skipped = spec.inputs or (recorded and run.launcher == "dvc") or not needs_survey
        may_be_skipped = may_be_skipped or not spec.is_milemarks
        makers = [stages[maker] for maker in spec.inputs.values()]
        if record is None and may_be_skipped and all(own and own.has_output for own in makers):
            summary = _fitting_summary(workspace, spec, run.params, made)
            if summary:
                record = StageRecord(name, spec.position, Status.UP_TO_DATE, now(), summary=summary)
        if record and record.has_output:
            made |= record.summary.outputs
        stages[name] = record
    return stages


def view(workspace: Workspace, journal: Journal) -> RunView:
    run = journal.run()
    if not run.ended:
        return RunView(workspace, run, _with_skipped(workspace, run, journal.stages()))
    if journal.has_lost_stages():
        stages = _with_skipped(workspace, run, journal.stages(), needs_survey=False)
        return RunView(workspace, run, stages)
    return RunView(workspace, run, dict.fromkeys(read_graph(workspace)) | journal.stages())


def ends_the_graph(workspace: Workspace, journal: Journal, stage: str) -> bool:
    """Tell whether no stage reads this one's output, and all others of that kind are done."""
    graph = read_graph(workspace)
    ends = graph.keys() - {maker for spec in graph.values() for maker in spec.inputs.values()}
    return stage in ends and all(map(view(workspace, journal).stages.get, ends))


def view_of_outputs(workspace: Workspace) -> RunView:
    run = RunRecord(
        "elsewhere", "dvc", Owner(0, 0), load_params(workspace.params), now(), Status.UP_TO_DATE
    )
    return RunView(workspace, run, _with_skipped(workspace, run, {}, needs_survey=False))


def close_run(workspace: Workspace, journal: Journal, status: Status = Status.FINISHED) -> None:
    """End a run with `status`, unless a stage failed or never ended, and mark older outputs.

    It also writes the copy of the report that names the run.
    """
    run = journal.run()
    for record in filter(None, _with_skipped(workspace, run, journal.stages()).values()):
        if record.status is Status.RUNNING:
            record.status = Status.INTERRUPTED
        if not record.has_output:
            status = record.status
        journal.save_stage(record)
    if status is not Status.FINISHED:
        put_back_last_policy(workspace)
    closed = view(workspace, journal)
    mark_older(workspace, closed.older_stages())
    run.status = status
    run.ended = now()
    journal.save_run(run)
    scored, page = closed.stages.get("evaluate"), workspace.outputs / "evaluate" / "report.html"
    if scored and scored.has_output and page.exists():
        from milemark.tracking.descriptions import run_facts, stamped  # spares DVC PyArrow's import

        write_whole(workspace.report, stamped(page.read_text("utf-8"), run_facts(run)).encode())


def close_abandoned(workspace: Workspace) -> bool:
    """Close the runs whose process is gone. Return whether there were any."""
    closed = False
    for journal in Journal.all_in(workspace.state):
        run = journal.run()
        if not run.ended and not is_alive(run.owner):
            # A bare DVC has no way to say that it is done; a launcher would have.
            close_run(
                workspace, journal, Status.FINISHED if run.launcher == "dvc" else Status.INTERRUPTED
            )
            closed = True
    return closed


def open_journal(workspace: Workspace) -> Journal | None:
    """Return the journal of the run in progress."""
    return next((j for j in Journal.all_in(workspace.state)[-1:] if not j.run().ended), None)


def failure_message(workspace: Workspace, stage: str, error: object) -> str:
    message = describe_error(error)
    if not isinstance(error, MilemarkError):
        message = f"{stage} failed: {message}"
    if stage != "evaluate" and has_output(workspace.outputs / "train"):
        message += "\nThe policy in outputs/train is older: an earlier run made it."
    return message


def catch_up(workspace: Workspace) -> None:
    """Close and publish a run that a bare DVC, or a kill, left open; skipped stages included."""
    if open_journal(workspace):
        # A run that holds a lock is alive, and will see to its own records.
        with suppress(MilemarkError), workspace.lock("run"), workspace.lock("stage"):
            if close_abandoned(workspace):
                from milemark.tracking.publish import publish

                publish(workspace.state)


def last_run(workspace: Workspace) -> RunView:
    """Return the last run. Where none is recorded, outputs that were pulled stand in for it."""
    catch_up(workspace)
    if journals := Journal.all_in(workspace.state):
        return view(workspace, journals[-1])
    if (pulled := view_of_outputs(workspace)).records:
        return pulled
    raise MilemarkError(f"Nothing has run in {workspace.root} yet. Start with `milemark run`.")
