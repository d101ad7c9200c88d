"""Finding the evaluations that a user names: files, folders, runs, or a baseline of the other."""

import tempfile
from contextlib import suppress
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash
from milemark.metrics.comparison import BASELINES, Evaluation
from milemark.metrics.rows import AGENTS_FILE
from milemark.store.workspace import Workspace

_STAGES_FILE = f"outputs/evaluate/{AGENTS_FILE}"


def _in_folder(folder: Path) -> Path:
    for name in (AGENTS_FILE, f"evaluate/{AGENTS_FILE}", _STAGES_FILE):
        if (folder / name).is_file():
            return folder / name
    raise MilemarkError(f"{folder} holds no evaluation: there is no {AGENTS_FILE} in it.")


def _of_run(workspace: Workspace, name: str, temporary: Path) -> Path:
    """Return the rows of a run, or of a `milemark evaluate`: from the outputs, or from MLflow."""
    from milemark.tracking import sql
    from milemark.tracking.addresses import database_url
    from milemark.tracking.publish import open_mlflow
    from milemark.tracking.sql import NoSuchRun, past_run

    maker = name = name.strip()
    with suppress(NoSuchRun), sql.transaction(database_url(workspace.state)) as connection:
        past = past_run(connection, name)
        if _STAGES_FILE not in past.hashes:
            raise MilemarkError(f"The run {past.run['id']} scored no driver.")
        present = workspace.root / _STAGES_FILE
        if present.is_file() and file_hash(present) == past.hashes[_STAGES_FILE]:
            return present
        maker = past.stages["evaluate"]["made_by"] or past.run["id"]
    with open_mlflow(workspace.state) as log:
        return log.fetch_rows(maker, Path(tempfile.mkdtemp(dir=temporary)))


def _rows_file(workspace: Workspace, name: str, temporary: Path) -> Path:
    path = Path(name)
    if name and path.exists():
        return _in_folder(path) if path.is_dir() else path
    if not workspace.exists():
        raise MilemarkError(f"There is no file {name!r}, and a run's id needs a workspace.")
    return _of_run(workspace, name, temporary)


def open_evaluations(workspace: Workspace, a: str, b: str) -> tuple[Evaluation, Evaluation]:
    """A baseline's name stands for that baseline in the other evaluation."""
    with tempfile.TemporaryDirectory(prefix="milemark-") as temporary:
        named = [name for name in (a, b) if name not in BASELINES or Path(name).exists()]
        if not named:
            raise MilemarkError(f"{a} and {b} are both baselines. Name a run or a file for one.")
        files = {name: _rows_file(workspace, name, Path(temporary)) for name in named}

        def read(name: str) -> Evaluation:
            if name in files:
                return Evaluation.read(files[name], name)
            return Evaluation.read(files[named[0]], named[0], driver=name)

        return read(a), read(b)
