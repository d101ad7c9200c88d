"""Refusing to work where a run would replace files that Milemark did not write."""

import re
from collections.abc import Iterable
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.shards import SUFFIX
from milemark.readers.storage.urls import Source
from milemark.runner.graph import read_graph
from milemark.store.outputs import read_lineage, written_paths
from milemark.store.workspace import Workspace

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
