"""`milemark gc`: freeing what no run needs."""

import os
import subprocess
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.files import remove_tree
from milemark.base.shards import SUFFIX
from milemark.pipeline.cache.work import prune
from milemark.readers.storage.copies import Copies
from milemark.runner import runs
from milemark.runner.create import configure_dvc, git_tracks
from milemark.runner.dvc_store import dvc
from milemark.runner.outputs import policy_is_older
from milemark.store.outputs import has_output
from milemark.store.workspace import Workspace


def disk_use(*folders: Path) -> int:
    """Return the bytes in these folders, with each inode counted once."""
    walked = (entry for folder in folders for entry in os.walk(folder))
    found = (Path(parent, name).lstat() for parent, _, names in walked for name in names)
    return sum({(status.st_dev, status.st_ino): status.st_size for status in found}.values())


def _has_commits(folder: Path) -> bool:
    head = ["git", "rev-parse", "--verify", "-q", "HEAD"]
    return (
        git_tracks(folder) and subprocess.run(head, cwd=folder, capture_output=True).returncode == 0
    )


def collect_garbage(workspace: Workspace) -> None:
    """Free all but the outputs, unfinished work, and what commits and experiments refer to."""
    with workspace.lock("run"), workspace.lock("stage"):
        runs.close_abandoned(workspace)
        if runs.open_journal(workspace):
            raise workspace.busy()
        configure_dvc(workspace)
        cache = Path(dvc(workspace, "cache", "dir")).resolve()
        if not cache.is_relative_to(workspace.root):
            raise MilemarkError(
                f"DVC's cache, {cache}, may serve other projects. Use `dvc gc` yourself."
            )
        history = ["--all-commits", "--all-experiments"] if _has_commits(workspace.root) else []
        dvc(workspace, "gc", "--workspace", "--force", *history)
        if has_output(workspace.outputs / "cache"):
            prune(
                workspace.work, {path.name for path in workspace.outputs.glob(f"cache/*/*{SUFFIX}")}
            )
        if has_output(workspace.outputs / "train") and not policy_is_older(workspace):
            remove_tree(workspace.checkpoints)
        Copies(workspace.objects).tidy(wanted=())
        for name in ("unfinished", "demo", "baselines", "memos"):
            remove_tree(workspace.state / name)
