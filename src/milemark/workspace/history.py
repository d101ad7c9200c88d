"""Looking up past runs."""

from contextlib import suppress
from pathlib import Path

from milemark.errors import MilemarkError
from milemark.tracking.records import Journal
from milemark.workspace import runs
from milemark.workspace.folder import Workspace


def last_run(folder: Path) -> runs.RunView:
    """A run that a bare DVC left open is first closed and published, skipped stages included."""
    workspace = Workspace.at(folder)
    if not Journal.all_in(workspace.state):
        raise MilemarkError(f"Nothing has run in {workspace.root} yet. Start with `milemark run`.")
    if runs.open_journal(workspace):
        # A run that holds a lock is alive, and will see to its own records.
        with suppress(MilemarkError), workspace.lock("run"), workspace.lock("stage"):
            if runs.close_abandoned(workspace):
                from milemark.tracking.publish import publish

                publish(workspace.state)
    return runs.view(workspace, Journal.all_in(workspace.state)[-1])
