"""A workspace's synthetic logs, generated once for each setting and version of the generator."""

import importlib.util
import pkgutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from milemark.base.files import remove_tree, sync_tree
from milemark.base.hashing import value_hash
from milemark.base.plugins import module_of
from milemark.base.progress import say
from milemark.base.state import read_state, write_state
from milemark.pipeline.fingerprint import fingerprint
from milemark.settings.templates import Template
from milemark.store.workspace import Workspace


def _stamp(folder: Path, recipe: str) -> dict[str, Any]:
    """Describe the logs well enough that a lost or changed file shows."""
    statuses = {path.name: path.stat() for path in folder.glob("*")}
    files = {name: [status.st_size, status.st_mtime_ns] for name, status in statuses.items()}
    return {"recipe": recipe, "files": files}


def demo_logs(workspace: Workspace, template: Template, config: Any) -> Path:
    """Return the folder of the template's synthetic logs, which is written if need be."""
    say("survey: no source is set, so this run uses synthetic demo logs")
    folder = workspace.state / "demo"
    stamp_file = workspace.state / "demo.key"
    generator = importlib.util.find_spec(module_of(template.demo_writer))
    assert generator and generator.origin
    recipe = value_hash([asdict(config), fingerprint(Path(generator.origin), workspace.root)])
    if read_state(stamp_file, dict[str, Any]) != _stamp(folder, recipe):
        remove_tree(folder)
        pkgutil.resolve_name(template.demo_writer)(folder, config)
        sync_tree(folder)
        write_state(stamp_file, _stamp(folder, recipe))
    return folder
