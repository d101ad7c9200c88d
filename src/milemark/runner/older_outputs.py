"""Outputs that outlive their run: the last good policy, and the note that marks them as older."""

from collections.abc import Sequence

from milemark.base.files import remove_tree, write_whole
from milemark.store.outputs import SUMMARY_FILE, is_intact, read_lineage
from milemark.store.workspace import Workspace

POLICY_STAGE = "train"


def keep_last_policy(workspace: Workspace) -> None:
    """Copy the policy's folder to where DVC, which deletes it before training, does not reach."""
    folder = workspace.outputs / POLICY_STAGE
    copy = workspace.last_policy
    lineage = read_lineage(folder)
    if lineage is None or (lineage == read_lineage(copy) and is_intact(copy)):
        return
    if is_intact(folder):
        remove_tree(copy)
        for file in folder.rglob("*"):
            if file.is_file():
                write_whole(copy / file.relative_to(folder), file.read_bytes())


def put_back_last_policy(workspace: Workspace) -> bool:
    """Restore the policy's folder if it is gone or incomplete. Return whether it was."""
    folder = workspace.outputs / POLICY_STAGE
    copy = workspace.last_policy
    if is_intact(folder) or not is_intact(copy):
        return False
    files = (file for file in copy.rglob("*") if file.is_file())
    # The summary first, because it is what shows that the others are Milemark's.
    for file in sorted(files, key=lambda file: file.name != SUMMARY_FILE):
        write_whole(folder / file.relative_to(copy), file.read_bytes())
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
