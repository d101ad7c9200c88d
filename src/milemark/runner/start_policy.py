"""Resolving `train.start_from` to a file, once in a run."""

import tempfile
from pathlib import Path
from typing import Any

from milemark.base.errors import SettingError
from milemark.base.files import remove_tree, write_whole
from milemark.base.hashing import file_hash
from milemark.store.workspace import Workspace


def _source(workspace: Workspace, name: str, folder: Path) -> Path:
    if name.startswith("models:/"):
        from milemark.tracking.publish import open_mlflow

        with open_mlflow(workspace.state) as log:
            return log.registry.fetch(name, folder)
    file = workspace.root / Path(name).expanduser()
    if not file.is_file():
        raise SettingError(
            f"train.start_from is {name}, which is neither a file nor a name such as "
            "models:/milemark-policy@champion."
        )
    return file


def keep_start_policy(workspace: Workspace, params: dict[str, Any]) -> str | None:
    """Copy the policy that training starts from into the workspace, and return its hash.

    The copy stays as it is while the alias moves, or while training replaces the file.
    """
    if not (name := params.get("train", {}).get("start_from")):
        return None
    with tempfile.TemporaryDirectory(prefix="milemark-") as temporary:
        file = _source(workspace, name, Path(temporary))
        digest, content = file_hash(file), file.read_bytes()
    remove_tree(workspace.start_policy(digest).parent)
    write_whole(workspace.start_policy(digest), content)
    return digest
