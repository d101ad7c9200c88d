"""Opening stages' outputs only if they belong together.

A run that stops early, or fails, leaves later stages' older outputs in place. Each stage's
summary.json has the hashes of what it read and wrote, and so shows which those are.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash, tree_hash

SUMMARY_FILE = "summary.json"


class Lineage(NamedTuple):
    """The hashes of what a stage read and wrote, by path within the workspace."""

    inputs: dict[str, str]
    outputs: dict[str, str]


def read_lineage(folder: Path) -> Lineage | None:
    """Return the lineage in a stage's folder, or None if its summary is missing or damaged."""
    try:
        summary = json.loads((folder / SUMMARY_FILE).read_bytes())
        return Lineage(dict(summary["inputs"]), dict(summary["outputs"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None


def has_output(folder: Path) -> bool:
    """Tell whether a stage's output is in its folder, which may also hold the user's files."""
    return (folder / SUMMARY_FILE).exists()


def written_paths(folder: Path) -> list[Path]:
    """Return the summary in a stage's folder, and then the files and folders that it names."""
    lineage = read_lineage(folder)
    names = [Path(path).name for path in lineage.outputs] if lineage else []
    return [folder / name for name in (SUMMARY_FILE, *names)]


def is_intact(folder: Path) -> bool:
    """Tell whether all that a stage wrote is in its folder, unchanged. This reads every byte."""
    lineage = read_lineage(folder)
    if lineage is None:
        return False
    hashes = {folder / Path(path).name: digest for path, digest in lineage.outputs.items()}
    return all(path.exists() and tree_hash(path) == digest for path, digest in hashes.items())


def outdated_by(outputs: Path, stage: str) -> str | None:
    """Return an earlier stage whose present output is not what this stage's descends from."""
    lineage = read_lineage(outputs / stage)
    inputs = lineage.inputs if lineage else {}
    makers = {path: path.split("/")[1] for path in inputs if path.startswith("outputs/")}
    for path, maker in makers.items():
        made = read_lineage(outputs / maker)
        if made and made.outputs.get(path, inputs[path]) != inputs[path]:
            return maker
    earlier = sorted({*makers.values()} - {stage})
    return next(filter(None, (outdated_by(outputs, maker) for maker in earlier)), None)


def checked_file(workspace: str | os.PathLike[str], name: str) -> Path:
    """Return the path of one output, if it is there and, for a file, is as its stage wrote it."""
    outputs = Path(workspace, "outputs").absolute()
    path = outputs / name
    stage = Path(name).parts[0]
    remedy = f"milemark run --until {stage}"
    if not path.exists():
        raise MilemarkError(f"There is no {path}. Make it with: {remedy}")
    lineage = read_lineage(outputs / stage)
    digest = lineage.outputs.get(f"outputs/{name}") if lineage else None
    if lineage is None or (digest and path.is_file() and file_hash(path) != digest):
        raise MilemarkError(f"{path} is not as {stage} wrote it. Make it again with: {remedy}")
    return path


def checked_outputs(workspace: str | os.PathLike[str], *names: str) -> list[Path]:
    """Return the paths of some outputs of a workspace, after checking that they belong together.

    Args:
        workspace: The workspace's folder.
        names: Paths under `outputs/`.

    Raises:
        MilemarkError: If an output is missing or was changed, or was made from other sources,
            settings or code than the workspace's last run had.

    Example::

        scenes, selection = checked_outputs(".", "cache/scenes", "filter/selection.parquet")
    """
    paths = [checked_file(workspace, name) for name in names]
    for name, path in zip(names, paths, strict=True):
        stage = Path(name).parts[0]
        if newer := outdated_by(Path(workspace, "outputs"), stage):
            raise MilemarkError(
                f"{path} is older than the output of {newer}, and does not belong with it. "
                f"Bring it up to date with: milemark run --until {stage}"
            )
    return paths
