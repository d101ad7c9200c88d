"""Map files, which some formats keep apart from their logs. Names alone pair the two."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

Map = TypeVar("Map")

_ARGOVERSE2_LOG = re.compile(r"scenario_(.+)\.parquet")
_ARGOVERSE2_MAP = re.compile(r"log_map_archive_.+\.json")
_NUPLAN_MAP = "map.gpkg"


def argoverse2_map(log_name: str) -> str:
    """The name of the map that an Argoverse 2 log of this name needs; empty for any other file."""
    match = _ARGOVERSE2_LOG.fullmatch(log_name)
    return f"log_map_archive_{match[1]}.json" if match else ""


def map_name(path: Path) -> str:
    """Empty unless the file is a map. nuPlan's goes by `<location>/<version>/map.gpkg`."""
    if path.name == _NUPLAN_MAP:
        return "/".join(path.absolute().parts[-3:])
    return path.name if _ARGOVERSE2_MAP.fullmatch(path.name) else ""


def outside_maps(source: Path, files: Sequence[Path]) -> dict[str, Path]:
    """The map beside a lone Argoverse 2 log, or for nuPlan logs without one the data set's
    `maps`.
    """
    if (name := argoverse2_map(source.name)) and source.with_name(name).is_file():
        return {name: source.with_name(name)}
    if any(path.suffix == ".db" for path in files) and all(
        path.name != _NUPLAN_MAP for path in files
    ):
        named = [Path(root)] if (root := os.environ.get("NUPLAN_MAPS_ROOT")) else []
        for folder in (*named, *(parent / "maps" for parent in source.resolve().parents)):
            if found := sorted(folder.glob(f"*/*/{_NUPLAN_MAP}")):
                return {f"maps/{map_name(path)}": path for path in found}
    return {}


class Atlas(Generic[Map]):
    """The maps among some files. Of two with one name, the first counts."""

    def __init__(self, named: Iterable[tuple[str, Map]]) -> None:
        self._maps: dict[str, Map] = {}
        for name, item in named:
            if name:
                self._maps.setdefault(name, item)
        self._nuplan = {
            name: item for name, item in self._maps.items() if name.endswith(_NUPLAN_MAP)
        }

    def for_log(self, log_name: str) -> dict[str, Map]:
        if log_name.endswith(".db"):
            return self._nuplan
        name = argoverse2_map(log_name)
        return {name: self._maps[name]} if name in self._maps else {}
