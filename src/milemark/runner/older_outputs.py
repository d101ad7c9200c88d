"""Outputs that outlive their run: the last good policy, and the note that marks them as older."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from milemark.base.files import remove_tree, write_whole
from milemark.store.outputs import is_intact, read_lineage, written_paths
from milemark.store.workspace import Workspace

POLICY_STAGE = "train"


def remove_output(folder: Path, also: Sequence[Path] = ()) -> None:
    """Remove what a stage wrote in its folder, and `also`. The folder goes only if it is empty."""
    for path in [*written_paths(folder), *also]:
        if path.is_dir():
            remove_tree(path)
        else:
            path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _copy_output(folder: Path, target: Path) -> None:
    """Copy what a stage wrote. Its summary comes last, since that marks the output as there."""
    for path in reversed(written_paths(folder)):
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            write_whole(target / file.relative_to(folder), file.read_bytes())


def keep_last_policy(workspace: Workspace) -> None:
    """Copy the policy's files to where DVC, which deletes them before training, does not reach."""
    folder = workspace.outputs / POLICY_STAGE
    copy = workspace.last_policy
    lineage = read_lineage(folder)
    if lineage is None or (lineage == read_lineage(copy) and is_intact(copy)):
        return
    if is_intact(folder):
        remove_tree(copy)
        _copy_output(folder, copy)


def put_back_last_policy(workspace: Workspace) -> bool:
    """Restore the policy's files if any is gone or damaged. Return whether one was."""
    folder = workspace.outputs / POLICY_STAGE
    copy = workspace.last_policy
    if is_intact(folder) or not is_intact(copy):
        return False
    _copy_output(copy, folder)
    return True


def older_note(stages: Sequence[str]) -> str:
    folders = ", ".join(f"outputs/{stage}" for stage in stages)
    return f"Older than the last run, and made by an earlier one: {folders}"


def mark_older(workspace: Workspace, stages: Sequence[str]) -> None:
    """Say beside the outputs which of them are older, or remove the note if none is."""
    if stages:
        write_whole(workspace.older_note, f"{older_note(stages)}\n".encode())
    else:
        workspace.older_note.unlink(missing_ok=True)


def policy_is_older(workspace: Workspace) -> bool:
    note = workspace.older_note
    return note.exists() and f"outputs/{POLICY_STAGE}" in note.read_text()
