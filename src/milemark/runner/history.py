"""Looking up the last run."""

from contextlib import suppress

from milemark.base.errors import MilemarkError
from milemark.runner import runs
from milemark.store.workspace import Workspace
from milemark.tracking.records import Journal


def catch_up(workspace: Workspace) -> None:
    """Close and publish a run that a bare DVC, or a kill, left open; skipped stages included."""
    if runs.open_journal(workspace):
        # A run that holds a lock is alive, and will see to its own records.
        with suppress(MilemarkError), workspace.lock("run"), workspace.lock("stage"):
            if runs.close_abandoned(workspace):
                from milemark.tracking.publish import publish

                publish(workspace.state)


def last_run(workspace: Workspace) -> runs.RunView:
    """Return the last run. Where none is recorded, outputs that were pulled stand in for it."""
    catch_up(workspace)
    if journals := Journal.all_in(workspace.state):
        return runs.view(workspace, journals[-1])
    if (pulled := runs.view_of_outputs(workspace)).records:
        return pulled
    raise MilemarkError(f"Nothing has run in {workspace.root} yet. Start with `milemark run`.")
