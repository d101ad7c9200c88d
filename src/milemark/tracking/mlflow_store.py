"""Where a workspace's runs are in MLflow: its experiment, their files, and its own database.

An experiment has one place for all its runs' files. A server provides it. With a bare database it
is a folder in the workspace that made the experiment, so each workspace needs an experiment of its
own, unless someone has made one with a shared place.
"""

import os
import shlex
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

from alembic.migration import MigrationContext
from alembic.util import CommandError
from filelock import FileLock

from milemark.base.errors import ServiceError
from milemark.base.files import remove_tree
from milemark.base.hashing import value_hash
from milemark.base.state import read_state, write_state
from milemark.tracking import sql
from milemark.tracking.addresses import mlflow_uri, own_mlflow_uri
from milemark.tracking.mlflow_library import mlflow

MODEL_NAME = "milemark-policy"
ARTIFACTS = "mlartifacts"  # in the workspace's state folder
_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on LLM traces
_STORE = "mlflow.db"
_MOVED_TAG = "milemark.moved"


def _experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "milemark"


def own_address(address: str, state: Path) -> str:
    """Return what an address among any workspace's artifacts is in this one. Others stay."""
    _, found, within = address.rpartition(f"/{state.name}/{ARTIFACTS}")
    return (state / ARTIFACTS).as_uri() + within if found else address


def is_in_other_workspace(address: str, state: Path) -> bool:
    return own_address(address, state) != address


def experiment_id(client: mlflow.MlflowClient, state: Path) -> str:
    """Return the experiment for this workspace's runs, which is created if need be."""
    uri = mlflow_uri(state)
    name = _experiment_name()
    found = client.get_experiment_by_name(name)
    if found and is_in_other_workspace(found.artifact_location, state):
        name = f"{name} ({state.parent.name}, {value_hash(state.as_uri())[:6]})"
        found = client.get_experiment_by_name(name)
    if found is None:
        server_keeps_files = uri.startswith("http") and name == _experiment_name()
        place = None if server_keeps_files else (state / ARTIFACTS).as_uri()
        return client.create_experiment(name, place, _TRAINING)
    if found.lifecycle_stage == "deleted":
        restore = f"mlflow experiments restore --experiment-id {found.experiment_id}"
        raise ServiceError(
            "MLflow",
            uri,
            f"the experiment {name!r} has been deleted. Name another with MLFLOW_EXPERIMENT_NAME, "
            f"or restore it with: MLFLOW_TRACKING_URI={shlex.quote(uri)} {restore}",
        )
    return found.experiment_id


def related_experiments(client: mlflow.MlflowClient) -> list[str]:
    """Return the team's experiment, and those of single workspaces and of their earlier places."""
    name = _experiment_name()
    return [
        found.experiment_id
        for found in client.search_experiments()
        if found.name == name or found.name.startswith(f"{name} (")
    ]


def run_file(
    client: mlflow.MlflowClient, state: Path, run_id: str, path: str, folder: Path
) -> Path | None:
    """Return a run's artifact, downloaded to `folder` unless this workspace holds it, or None."""
    own = state / ARTIFACTS / run_id / "artifacts" / path
    if own.is_file():  # MLflow may know it by the place where the workspace was before
        return own
    beside = client.list_artifacts(run_id, "/".join(PurePosixPath(path).parent.parts) or None)
    if not any(file.path == path for file in beside):
        return None
    return Path(client.download_artifacts(run_id, path, str(folder)))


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
    """Create the store, or fit it to another MLflow or to a workspace that was moved or copied.

    Changes are made to a copy: a store that is killed in MLflow's migrations never opens again.
    """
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
