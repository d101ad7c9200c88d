"""How Argoverse 2 names its files. The survey needs only this, which is quick to import."""

import re
from pathlib import Path

_LOG = re.compile(r"scenario_(.+)\.parquet")
_MAP = re.compile(r"log_map_archive_.+\.json")


def map_for(log_name: str) -> str:
    """Return the name of the map that a log of this name needs; empty for any other file."""
    match = _LOG.fullmatch(log_name)
    return f"log_map_archive_{match[1]}.json" if match else ""


def map_name(path: Path) -> str:
    return path.name if _MAP.fullmatch(path.name) else ""
