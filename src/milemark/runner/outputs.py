"""Looking after the outputs around a run: the last good policy, and files that are not ours."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.files import remove_tree, write_whole
from milemark.base.shards import SUFFIX
from milemark.readers.storage.urls import Source
from milemark.runner.dvc_store import DvcStore, purge_damaged
from milemark.runner.graph import read_graph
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


# All that a folder of shards holds, and what DVC leaves if it is killed while it writes a file.
_STORE_FILE = re.compile(rf".*\{SUFFIX}|index\.parquet|manifest\.json|\.[\w-]{{22}}\.tmp")
# And all that the evaluate stage's search holds.
_SEARCH_FILE = re.compile(r"found\.parquet|search\.json|scenarios(/[^/]*\.scene(\.gz)?)?")


def refuse_files_in_folder_outs(workspace: Workspace) -> None:
    """Refuse a file of the user's in an out that is a folder, since DVC deletes that whole.

    Those are the folders of shards, the search's, and the stages' own where dvc.yaml names them
    whole.
    """
    for stage, spec in read_graph(workspace).items():
        own = workspace.outputs / stage
        if not read_lineage(own):
            continue
        written = written_paths(own)
        for out in {own, *written} & {workspace.root / path for path in spec.outs}:
            is_search = out == workspace.outputs / "evaluate/search"
            for path in sorted(out.rglob("*") if is_search else out.glob("*")):
                is_found = is_search and _SEARCH_FILE.fullmatch(path.relative_to(out).as_posix())
                if not (path in written or _STORE_FILE.fullmatch(path.name) or is_found):
                    raise MilemarkError(
                        f"Milemark did not write {path}, and a run replaces all of {out}. "
                        "Move it out of there, and run again."
                    )


def refuse_sources_in_outputs(workspace: Workspace, sources: Iterable[Source]) -> None:
    outputs = workspace.outputs.resolve()
    for source in sources:
        if isinstance(source, Path) and source.resolve().is_relative_to(outputs):
            raise MilemarkError(
                f"The source {source} is in {workspace.outputs}, where runs replace what they "
                "find. Move it elsewhere."
            )


def prepare_outputs(workspace: Workspace) -> None:
    refuse_files_in_folder_outs(workspace)
    purge_damaged(workspace)
    keep_last_policy(workspace)


def force_stage(workspace: Workspace, stage: str) -> None:
    """Forget all earlier work of a stage, so that it runs from nothing, now or after a kill."""
    kept = {
        "cache": workspace.work,
        "train": workspace.checkpoints,
        "evaluate": workspace.baselines,
    }
    if stage == "survey":
        workspace.locations.unlink(missing_ok=True)
        remove_tree(workspace.objects)
    elif stage in kept:
        remove_tree(kept[stage])
    remove_tree(workspace.memo(stage))
    DvcStore(workspace).forget(stage)
