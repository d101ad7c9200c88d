"""DVC as a launcher starts it: it ends with the launcher, however that ends.

The stages share its standard error. So that the launcher can tell DVC's own text from theirs, that
comes last, after a marking line.
"""

import io
import os
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from milemark.base.garbage import collect_seldom
from milemark.runner.commands import recorded
from milemark.runner.graph import read_graph
from milemark.runner.processes import DVC_SPEAKS, RUN_VARIABLE, exit_with
from milemark.store.workspace import Workspace
from milemark.tracking.records import Journal


def _record_users_stages(journal: Journal) -> None:
    """Have each stage of the user's recorded, and what it prints shown. DVC has no hook for it."""
    from dvc.stage import run

    workspace, run_command = Workspace(Path.cwd()), run.cmd_run

    def run_recorded(stage: Any, **options: Any) -> None:
        spec = read_graph(workspace).get(stage.addressing)
        if spec is None or spec.is_milemarks:
            run_command(stage, **options)
            return
        log = os.dup(1)
        os.dup2(2, 1)
        try:
            with recorded(workspace, journal, spec):
                run_command(stage, **options)
        finally:
            os.dup2(log, 1)
            os.close(log)

    run.cmd_run = run_recorded


if __name__ == "__main__":
    journal = Journal(Path(os.environ[RUN_VARIABLE]))
    exit_with(journal.run().owner)
    collect_seldom()
    own_text = io.StringIO()
    try:
        with redirect_stderr(own_text):
            from dvc.cli import main

            _record_users_stages(journal)
            sys.exit(main(sys.argv[1:]))
    finally:
        sys.stderr.write(f"\n{DVC_SPEAKS}{own_text.getvalue()}")
