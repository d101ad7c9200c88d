"""Map files, which some formats keep apart from their logs. Names alone pair the two."""

import os
from collections.abc import Sequence
from pathlib import Path

from milemark.readers.argoverse2 import files as argoverse2
from milemark.readers.nuplan import files as nuplan
from milemark.readers.storage.copies import File, path_of
from milemark.readers.storage.urls import Source, parse_source
from milemark.readers.storage.walking import matching


def map_name(path: Path) -> str:
    """Return as much of a map's path as identifies it; empty for any other file."""
    return nuplan.map_name(path) or argoverse2.map_name(path)


def _argoverse2_map(source: Source) -> dict[str, File]:
    """Return the map beside a source that is one log."""
    if not (name := argoverse2.map_for(source.name)):
        return {}
    if isinstance(source, Path):
        return {name: source.with_name(name)} if source.with_name(name).is_file() else {}
    found = matching(source.parents[0] / name, name)
    return {name: found[0]} if found else {}


def _nuplan_maps(source: Source) -> dict[str, File]:
    """Return the maps under NUPLAN_MAPS_ROOT, or else in the nearest `maps` folder."""
    pattern = f"*/*/{nuplan.MAP_FILE}"
    folders = [parse_source(root)] if (root := os.environ.get("NUPLAN_MAPS_ROOT")) else []
    folders += [parent / "maps" for parent in source.resolve().parents]
    for folder in folders:
        found: Sequence[File] = (
            sorted(folder.glob(pattern)) if isinstance(folder, Path) else matching(folder, pattern)
        )
        if found:
            return {f"maps/{map_name(path_of(file))}": file for file in found}
    return {}


def outside_maps(source: Source, files: Sequence[Path]) -> dict[str, File]:
    """Return, by name, the maps that a source's logs keep outside it."""
    return _argoverse2_map(source) | (_nuplan_maps(source) if nuplan.lacks_maps(files) else {})
