"""`milemark view`: choosing the outputs to show, and serving them."""

from contextlib import suppress
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.progress import say
from milemark.ledger.accounting import LEDGER_FILE
from milemark.settings.params import load_params
from milemark.settings.templates import DRIVING, template_of
from milemark.store.outputs import checked_outputs
from milemark.store.scenes import SCENES_FOLDER
from milemark.store.workspace import Workspace
from milemark.viz.labels import SCORES_FILE, SEARCH_FILE
from milemark.viz.server import ClipViewer, Viewer, ViewerServer

DEFAULT_PORT = 8321


def open_viewer(folder: Path) -> ClipViewer:
    """`folder` is a workspace, or the --output of `milemark evaluate`, `exam` or `search`."""
    title = folder.resolve().name
    if (folder / SEARCH_FILE).is_file():
        return ClipViewer(folder, title)
    if (folder / "evaluate" / SCORES_FILE).is_file() and not Workspace(folder.parent).exists():
        return Viewer(folder, title, ["cache", "filter", "evaluate"])
    workspace = Workspace.at(folder)
    if (template := template_of(load_params(workspace.params))) is not DRIVING:
        raise MilemarkError(f"The viewer shows driving, and this workspace is for {template.name}.")
    checked_outputs(workspace.root, f"cache/{SCENES_FOLDER}", f"filter/{LEDGER_FILE}")
    stages = ["cache", "filter"]
    with suppress(MilemarkError):
        checked_outputs(workspace.root, f"rollout/{LEDGER_FILE}")
        stages.append("rollout")
    try:
        checked_outputs(workspace.root, f"evaluate/{SCORES_FILE}")
        stages.append("evaluate")
    except MilemarkError as error:
        say(f"Only the logs are shown. {error}")
    return Viewer(workspace.outputs, title, stages)


def listen(viewer: ClipViewer, port: int | None) -> ViewerServer:
    """Without a port, take the usual one, so that links go on working, or else any."""
    if port is None:
        with suppress(OSError):
            return ViewerServer(viewer, DEFAULT_PORT)
    try:
        return ViewerServer(viewer, port or 0)
    except OSError as error:
        raise MilemarkError(f"Port {port} cannot be used: {error.strerror}.") from error
