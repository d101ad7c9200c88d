"""A workspace's own MLflow database, kept fit for the installed MLflow and the workspace's place.

Changes are made to a copy, since a store that is killed in MLflow's migrations never opens again.
"""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from alembic.migration import MigrationContext
from alembic.util import CommandError
from filelock import FileLock

from milemark.base.errors import ServiceError
from milemark.base.files import remove_tree
from milemark.base.state import read_state, write_state
from milemark.tracking import sql
from milemark.tracking.addresses import own_mlflow_uri
from milemark.tracking.experiments import is_in_other_workspace, own_address
from milemark.tracking.mlflow_library import mlflow
from milemark.tracking.registry import MODEL_NAME

_STORE = "mlflow.db"
_MOVED_TAG = "milemark.moved"


def _copy(source: Path, target: Path) -> None:
    """Replace a database's content in one transaction, also while others have it open."""
    with closing(sqlite3.connect(source)) as reading, closing(sqlite3.connect(target)) as writing:
        reading.backup(writing)


def _upgrade(copy: Path, state: Path) -> None:
    """Create or migrate the tables of the store in the folder `copy`."""
    from mlflow.db import upgrade

    try:
        upgrade([own_mlflow_uri(copy)], standalone_mode=False)
    except CommandError as error:
        cause = f"a newer MLflow than this {mlflow.__version__} wrote it. Install that one."
        raise ServiceError("MLflow", own_mlflow_uri(state), f"{cause} ({error})") from error


def _close_moved_experiments(client: mlflow.MlflowClient, state: Path) -> None:
    """Free the names of experiments that would write where the workspace was before.

    MLflow cannot change an experiment's place, so new runs need a new one.
    """
    for found in client.search_experiments():
        if is_in_other_workspace(found.artifact_location, state) and _MOVED_TAG not in found.tags:
            number = found.experiment_id
            client.rename_experiment(number, f"{found.name} (before a move, {number})")
            client.set_experiment_tag(number, _MOVED_TAG, "true")


def _register_again(client: mlflow.MlflowClient, state: Path) -> None:
    """Point the model's versions at this workspace. They keep their numbers, tags and aliases."""
    versions: dict[int, Any] = {
        int(found.version): found
        for found in client.search_model_versions(f"name = '{MODEL_NAME}'")
    }
    if not any(is_in_other_workspace(found.source, state) for found in versions.values()):
        return
    model = client.get_registered_model(MODEL_NAME)
    client.delete_registered_model(MODEL_NAME)
    client.create_registered_model(MODEL_NAME, model.tags, model.description)
    for number in range(1, max(versions) + 1):
        if old := versions.get(number):
            source = own_address(old.source, state)
            client.create_model_version(
                MODEL_NAME, source, old.run_id, old.tags, description=old.description
            )
        else:  # it was deleted, and only its number must be used up
            client.create_model_version(MODEL_NAME, state.as_uri())
            client.delete_model_version(MODEL_NAME, str(number))
    for alias, version in model.aliases.items():
        client.set_registered_model_alias(MODEL_NAME, alias, version)


def _circumstances(state: Path) -> list[str | None]:
    with sql.transaction(own_mlflow_uri(state), "MLflow", migrate=False) as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    return [mlflow.__version__, state.as_uri(), revision]


def prepare_own_store(state: Path) -> None:
    """Create the store, or fit it to another MLflow or to a workspace that was moved or copied."""
    record = state / "mlflow.json"
    aside = state / "new"
    state.mkdir(exist_ok=True)
    if read_state(record, list[str | None]) == _circumstances(state):
        return
    with FileLock(state / "mlflow.lock"):
        if read_state(record, list[str | None]) == _circumstances(state):  # done while we waited
            return
        remove_tree(aside)
        aside.mkdir()
        copy = Path(tempfile.mkdtemp(dir=aside))  # MLflow keeps its connections by their address
        _copy(state / _STORE, copy / _STORE)
        _upgrade(copy, state)
        client = mlflow.MlflowClient(own_mlflow_uri(copy), own_mlflow_uri(copy))
        _close_moved_experiments(client, state)
        _register_again(client, state)
        _copy(copy / _STORE, state / _STORE)
        write_state(record, _circumstances(state))
        remove_tree(aside)
