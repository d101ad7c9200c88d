"""The MLflow experiment that a workspace writes to, and where the files of runs are.

An experiment has one place for all its runs' files. A server provides it. With a bare database it
is a folder in the workspace that made the experiment, so each workspace needs an experiment of its
own, unless someone has made one with a shared place.
"""

import os
import shlex
from pathlib import Path, PurePosixPath

from milemark.base.errors import ServiceError
from milemark.base.hashing import value_hash
from milemark.tracking.addresses import mlflow_uri
from milemark.tracking.mlflow_library import mlflow

ARTIFACTS = "mlartifacts"  # in the workspace's state folder
_TRAINING = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on LLM traces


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
