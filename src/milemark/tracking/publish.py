"""Sending journals on to SQL and MLflow."""

import os
import traceback
import urllib.error
import urllib.request
from collections.abc import Collection, Iterator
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

# The packages whose errors MLflow passes on from its databases, transports and artifact stores.
_MLFLOW_PACKAGES = (
    "mlflow", "alembic", "sqlalchemy", "sqlite3", "urllib3", "boto3", "botocore", "google", "azure",
)  # fmt: skip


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
    except Exception as error:
        package = type(error).__module__.partition(".")[0]
        if package in _MLFLOW_PACKAGES or isinstance(error, OSError | ModuleNotFoundError):
            raise ServiceError("MLflow", mlflow_uri(state), error) from error
        raise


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
        earlier = sql.earlier_settings(connection, state, run)
    sql.remember_run(state, run.id)
    ran = [record for record in stages.values() if record.status is not Status.UP_TO_DATE]
    if any(record.stage != "survey" or record.error for record in ran):
        with open_mlflow(state) as log:
            parent, children = log.write_run(journal, run, stages, made_by, earlier)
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


def _is_published(journal: Journal) -> bool:
    return (journal.folder / "published").exists()


def send(state: Path, skip: Collection[Path] = ()) -> dict[Path, Exception]:
    """Send each journal that has news. Return what stopped any of them, by its folder."""
    errors = {}
    for journal in Journal.all_in(state):
        if not (_is_published(journal) or journal.folder in skip):
            try:
                _publish(state, journal)
            except Exception as error:  # it must stop neither later journals nor a running stage
                errors[journal.folder] = error
    return errors


def _remove_sent(state: Path, journals: list[Journal]) -> None:
    """Remove all but the last journal and those that wait to be sent. Unreadable ones go too."""
    waiting = [journal.folder for journal in journals if not _is_published(journal)]
    for folder in state.glob("runs/*"):
        if folder.name < journals[-1].folder.name and folder not in waiting:
            (folder / "run.json").unlink(missing_ok=True)
            remove_tree(folder)


def publish(state: Path) -> bool:
    """Send what has not been sent, and return whether all was. The rest is kept for the next try.

    A store's fault is a warning. A bug is raised, or printed if its journal is an earlier run's.
    """
    journals = Journal.all_in(state)
    if not journals:
        return True
    errors = send(state)
    _remove_sent(state, journals)
    for folder, error in errors.items():
        kept = f"The records in {folder} are kept, and will be sent with the next run."
        if isinstance(error, MilemarkError | OSError):
            say(f"Warning: {error}\n{kept}")
            continue
        error.add_note(f"This is a bug in Milemark. {kept}")
        if folder == journals[-1].folder:
            raise error
        say("".join(traceback.format_exception(error)).rstrip())
    return not errors
