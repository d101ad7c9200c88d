"""Files in the stages' folders that Milemark did not write. DVC would delete them with the rest."""

import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.hashing import tree_hash
from milemark.base.progress import say
from milemark.base.shards import SUFFIX
from milemark.readers.storage.urls import Source
from milemark.runner.dvc_store import DvcStore, md5_of
from milemark.runner.graph import read_graph
from milemark.store.outputs import SUMMARY_FILE, read_lineage
from milemark.store.workspace import Workspace

# What DVC and `write_whole` leave if they are killed while they write a file.
_LEFTOVER = re.compile(r"\.[\w-]{22}\.tmp|\..+\.\d+\.part")
_STORE_FILES = (SUFFIX, "/index.parquet", "/manifest.json")  # all that a folder of shards holds


def _not_in_summary(folder: Path, names: set[str]) -> set[str]:
    """Return those of a folder's files that its summary does not account for."""
    lineage = read_lineage(folder)
    if lineage is None:
        return names
    names = names - {SUMMARY_FILE}
    for output, digest in lineage.outputs.items():
        path = folder / Path(output).name
        within = {name for name in names if name.startswith(f"{path.name}/")}
        names -= {path.name}
        names -= {name for name in within if name.endswith(_STORE_FILES)}
        if within & names and tree_hash(path) == digest:
            names -= within
    return names


def _foreign_in(folder: Path, store: DvcStore) -> list[Path]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    names = {p.relative_to(folder).as_posix() for p in paths if not _LEFTOVER.fullmatch(p.name)}
    if names:
        names -= store.listing(folder.name).keys()
    if names:  # the stage ended, but DVC has not recorded it
        names = _not_in_summary(folder, names)
    for listing in store.all_listings() if names else ():  # DVC was killed as it restored these
        same_names = (name for name in names & listing.keys() if (folder / name).is_file())
        names -= {name for name in same_names if md5_of(folder / name) == listing[name]}
    return [folder / name for name in sorted(names)]


def foreign_files(workspace: Workspace, store: DvcStore) -> list[Path]:
    found = []
    for stage, spec in read_graph(workspace).items():
        folder = workspace.outputs / stage
        if spec.is_milemarks:
            found += [folder] if folder.is_file() else _foreign_in(folder, store)
    return found


def refuse_foreign_files(workspace: Workspace, store: DvcStore) -> None:
    if found := foreign_files(workspace, store):
        others = f", nor {len(found) - 1:,} more there" if len(found) > 1 else ""
        raise MilemarkError(
            f"Milemark did not write {found[0]}{others}, and a run empties the stages' folders. "
            "Move your files out of them, and run again."
        )


def refuse_sources_in_outputs(workspace: Workspace, sources: Iterable[Source]) -> None:
    outputs = workspace.outputs.resolve()
    for source in sources:
        if isinstance(source, Path) and source.resolve().is_relative_to(outputs):
            raise MilemarkError(
                f"The source {source} is in {workspace.outputs}, where runs replace what they "
                "find. Move it elsewhere."
            )


def rescue_foreign_files(workspace: Workspace) -> None:
    """Move what the user has put in a stage's folder during the run to `<stage>.kept`."""
    for path in foreign_files(workspace, DvcStore(workspace)):
        stage, *within = path.relative_to(workspace.outputs).parts
        folders = (f"{stage}.kept{number if number > 1 else ''}" for number in count(1))
        places = (workspace.outputs.joinpath(folder, *within) for folder in folders)
        place = next(place for place in places if not place.exists())
        place.parent.mkdir(parents=True, exist_ok=True)
        path.rename(place)
        say(f"{path} is yours, and this run may empty its folder. It is now {place}")
