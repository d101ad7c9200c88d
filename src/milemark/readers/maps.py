"""Map files, which some formats keep apart from their logs. Names alone pair the two."""

from collections.abc import Sequence
from pathlib import Path

from milemark.readers.argoverse2 import files as argoverse2
from milemark.readers.nuplan import files as nuplan


def map_name(path: Path) -> str:
    """Return as much of a map's path as identifies it; empty for any other file."""
    return nuplan.map_name(path) or argoverse2.map_name(path)


def outside_maps(source: Path, files: Sequence[Path]) -> dict[str, Path]:
    """Return, by name, the maps that a source's logs keep outside it."""
    return argoverse2.outside_maps(source) | nuplan.outside_maps(source, files)
