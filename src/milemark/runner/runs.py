"""A run's life: closing it, and filling in the stages that DVC skipped."""

import errno
from dataclasses import dataclass
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.runner.graph import read_graph
from milemark.runner.processes import is_alive
from milemark.settings.params import load_params
from milemark.store.workspace import Workspace
from milemark.tracking.records import (
    SUMMARY_FILE,
    Journal,
    Owner,
    RunRecord,
    StageRecord,
    Status,
    Summary,
    load,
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

    def counts(self) -> dict[str, object]:
        return {
            record.stage: record.summary.counts for record in self.records if record.summary.counts
        }

    def ledger_file(self, record: StageRecord) -> Path:
        if record.has_output:
            return self.workspace.outputs / record.stage / "ledger.parquet"
        return self.workspace.failed_ledger(record.stage)


def _with_skipped(
    workspace: Workspace,
    run: RunRecord,
    recorded: dict[str, StageRecord],
    needs_survey: bool = True,
) -> dict[str, StageRecord | None]:
    """A stage that left no record was skipped, if its output was made from this run's inputs."""
    stages: dict[str, StageRecord | None] = {}
    made: dict[str, str] = {}
    for name, spec in read_graph(workspace).items():
        record, file = recorded.get(name), workspace.outputs / name / SUMMARY_FILE
        # The survey always runs, unless DVC was asked for a single later stage.
        if (
            record is None
            and file.exists()
            and (spec.inputs or (recorded and run.launcher == "dvc") or not needs_survey)
        ):
            summary = load(file, Summary)
            same_inputs = all(
                path in made and made[path] == summary.inputs.get(path) for path in spec.inputs
            )
            if same_inputs and summary.settings == spec.settings(run.params):
                record = StageRecord(name, spec.position, Status.UP_TO_DATE, now(), summary=summary)
        if record and record.has_output:
            made |= record.summary.outputs
        stages[name] = record
    return stages


def view(workspace: Workspace, journal: Journal) -> RunView:
    run = journal.run()
    if not run.ended:
        return RunView(workspace, run, _with_skipped(workspace, run, journal.stages()))
    return RunView(workspace, run, dict.fromkeys(read_graph(workspace)) | journal.stages())


def view_of_outputs(workspace: Workspace) -> RunView:
    run = RunRecord(
        "elsewhere", "dvc", Owner(0, 0), load_params(workspace.params), now(), Status.UP_TO_DATE
    )
    return RunView(workspace, run, _with_skipped(workspace, run, {}, needs_survey=False))


def close_run(workspace: Workspace, journal: Journal, status: Status = Status.FINISHED) -> None:
    """`status` holds unless a stage failed or never ended."""
    run = journal.run()
    for record in filter(None, _with_skipped(workspace, run, journal.stages()).values()):
        if record.status is Status.RUNNING:
            record.status = Status.INTERRUPTED
        if not record.has_output:
            status = record.status
        journal.save_stage(record)
    run.status, run.ended = status, now()
    journal.save_run(run)


def close_abandoned(workspace: Workspace) -> bool:
    """Close the runs whose process is gone. Returns whether there were any."""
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
    """The journal of the run in progress."""
    return next((j for j in Journal.all_in(workspace.state)[-1:] if not j.run().ended), None)


def failure_message(workspace: Workspace, stage: str, error: object) -> str:
    message = str(error) if isinstance(error, MilemarkError) else f"{stage} failed: {error}"
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        message = (
            f"{stage} failed: the disk is full. Free some space, as with `milemark gc`, "
            "and run again."
        )
    if stage != "evaluate" and (workspace.outputs / "train").exists():
        message += "\nThe policy in outputs/train is older: an earlier run made it."
    return message
