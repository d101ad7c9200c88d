"""Where run records go, and the switches that keep our tools from calling home."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

from milemark.base.errors import ServiceError, without_passwords

UI_VARIABLE = "MILEMARK_MLFLOW_UI"  # where a browser finds MLflow, so that flows can link to it
MLFLOW_OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
OFFLINE = MLFLOW_OFFLINE | {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
_MLFLOW_SCHEMES = ("http", "https", "postgresql", "sqlite", "mysql", "mssql")


def _sqlite(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def own_database_url(state: Path) -> str:
    return _sqlite(state / "milemark.db")


def database_url(state: Path) -> str:
    return os.environ.get("MILEMARK_DATABASE_URL") or own_database_url(state)


def own_mlflow_uri(state: Path) -> str:
    return _sqlite(state / "mlflow.db")


def mlflow_uri(state: Path) -> str:
    """Return the address of an MLflow server or database. Any other kind is refused."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or own_mlflow_uri(state)
    scheme, has_scheme, _ = uri.partition(":")
    if has_scheme and scheme.partition("+")[0] in _MLFLOW_SCHEMES:
        return uri
    advice = (
        "Set MLFLOW_TRACKING_URI to an MLflow server (https://HOST) or a database "
        "(postgresql+psycopg://HOST/NAME, sqlite:///FILE), or unset it."
    )
    if scheme.startswith("databricks"):
        raise ServiceError("MLflow", uri, f"Milemark does not support Databricks. {advice}")
    if scheme == "file" or not has_scheme:
        cause = "MLflow has retired its store in a folder; `mlflow migrate-filestore` converts one."
        raise ServiceError("MLflow", uri, f"{cause} {advice}")
    raise ServiceError("MLflow", uri, f"{scheme}: is no kind of address that it takes. {advice}")


def mlflow_command(state: Path) -> str:
    """Return what a user types, or opens, to see this workspace's runs."""
    uri = without_passwords(mlflow_uri(state))
    if uri.startswith(("http://", "https://")):
        return uri
    ours = Path(sys.executable).with_name("mlflow")
    program = "mlflow" if shutil.which("mlflow") == str(ours) or not ours.exists() else str(ours)
    # Without its job runner and spare workers the server takes a sixth of the memory.
    switches = MLFLOW_OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    words = [program, "ui", "--workers", "1", "--backend-store-uri", uri]
    return " ".join([*(f"{name}={value}" for name, value in switches.items()), shlex.join(words)])
