"""Sending journals on to SQL and MLflow."""

import os
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from milemark.base.errors import MilemarkError, ServiceError, without_passwords
from milemark.base.files import remove_tree, write_whole
from milemark.base.progress import say
from milemark.tracking import sql
from milemark.tracking.addresses import UI_VARIABLE, database_url, mlflow_uri, own_mlflow_uri
from milemark.tracking.records import Journal, Status
from milemark.tracking.sql import CONNECT_SECONDS

if TYPE_CHECKING:
    from milemark.tracking.mlflow_runs import MlflowLog


def check_reachable(state: Path) -> None:
    """Fail before any work is done if its records would have nowhere to go."""
    with sql.transaction(database_url(state)):
        pass
    uri = mlflow_uri(state)
    if uri.startswith(("http://", "https://")):
        parts = urlsplit(uri.rstrip("/") + "/health")
        health = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        try:
            urllib.request.urlopen(health, timeout=CONNECT_SECONDS).close()
        except OSError as error:
            if not (isinstance(error, urllib.error.HTTPError) and error.code < 500):
                raise ServiceError("MLflow", uri, error) from error
    elif uri != own_mlflow_uri(state):
        with sql.transaction(uri, "MLflow", migrate=False):
            pass


@contextmanager
def open_mlflow(state: Path) -> Iterator["MlflowLog"]:
    from milemark.tracking.mlflow_runs import MlflowLog  # seconds that an idle run is spared

    try:
        yield MlflowLog(state)
    except MilemarkError:
        raise
    except Exception as error:  # MLflow passes on whatever its stores and transports raise
        raise ServiceError("MLflow", mlflow_uri(state), error) from error


def warm_up(state: Path) -> None:
    """Spend the seconds that MLflow takes to load. A fault is told by the next `publish`."""
    with suppress(ServiceError), open_mlflow(state):
        pass


def _publish(state: Path, journal: Journal) -> None:
    run = journal.run()
    # A stage that may yet be tried again is told of once the run is over.
    stages = {
        name: record
        for name, record in journal.stages().items()
        if run.ended or not record.retryable
    }
    with sql.transaction(database_url(state)) as connection:
        sql.write_run(connection, state.parent, run, stages)
        made_by = sql.makers(connection, run.id)
    ran = [record for record in stages.values() if record.status is not Status.UP_TO_DATE]
    if any(record.stage != "survey" or record.error for record in ran):
        with open_mlflow(state) as log:
            parent, children = log.write_run(journal, run, stages, made_by)
        with sql.transaction(database_url(state)) as connection:
            sql.link_mlflow(connection, run.id, parent, children)
        write_whole(journal.folder / "mlflow_page", log.page(parent).encode())
    if run.ended:
        (journal.folder / "published").touch()


def mlflow_link(journal: Journal, default_ui: str = "") -> str:
    """Return the run's page in MLflow, or "" if it has none or its address is not known."""
    page = journal.folder / "mlflow_page"
    ui = os.environ.get(UI_VARIABLE) or os.environ.get("MLFLOW_TRACKING_URI", "")
    ui = ui if ui.startswith("http") else default_ui
    if not (page.exists() and ui.startswith("http")):
        return ""
    return f"{without_passwords(ui).rstrip('/')}/{page.read_text()}"


def publish(state: Path) -> bool:
    """Send what has not been sent. If that fails, say so: the journals keep it for the next try."""
    journals = Journal.all_in(state)
    try:
        for journal in journals:
            if not (journal.folder / "published").exists():
                _publish(state, journal)
    except ServiceError as error:
        say(f"Warning: {error}\nThe records are kept, and will be sent with the next run.")
        return False
    if journals:
        for folder in state.glob("runs/*"):  # also those that can no longer be read
            if folder.name < journals[-1].folder.name:
                (folder / "run.json").unlink(missing_ok=True)
                remove_tree(folder)
    return True
