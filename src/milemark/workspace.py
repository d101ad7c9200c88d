"""The package that the stages and flows of 0.1.0 import first. Its modules are now in `runner`.

A bare `dvc repro` runs no other code of Milemark's before those scripts, so importing this brings
their workspace up to date.
"""

import sys
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.runner.moved_imports import check_imports
from milemark.runner.pipeline_files import restart_if_updated
from milemark.store.workspace import Workspace


def _upgrade_calling_stage() -> None:
    script = Path(sys.argv[0]).resolve()
    workspace = Workspace(Path.cwd())
    if workspace.exists() and script == workspace.script(script.stem):
        try:
            restart_if_updated(workspace)
            check_imports(workspace, [script])
        except MilemarkError as error:
            sys.exit(str(error))


_upgrade_calling_stage()
raise ImportError(
    "milemark.workspace is now milemark.runner. In the workspace, run: milemark init ."
)
