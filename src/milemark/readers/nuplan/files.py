"""How nuPlan names its files. The survey needs only this, which is quick to import."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

MAP_FILE = "map.gpkg"
SENSOR_FOLDER = "sensor_blobs"  # millions of images and point clouds, none of which is read


def drive_of(log_name: str) -> str:
    """Return the drive that a log is a slice of. Logs are named <start>_<vehicle>_<from>_<to>."""
    return re.sub(r"^(.+_.+)_\d+_\d+$", r"\1", log_name)


def map_name(path: Path) -> str:
    """Return a map's `<location>/<version>/map.gpkg`; empty for any other file."""
    return "/".join(path.absolute().parts[-3:]) if path.name == MAP_FILE else ""


def outside_maps(source: Path, files: Sequence[Path]) -> dict[str, Path]:
    """Return the data set's maps, for a source that has logs and no map."""
    if all(path.suffix != ".db" for path in files) or any(map(map_name, files)):
        return {}
    named = [Path(root)] if (root := os.environ.get("NUPLAN_MAPS_ROOT")) else []
    for folder in (*named, *(parent / "maps" for parent in source.resolve().parents)):
        if found := sorted(folder.glob(f"*/*/{MAP_FILE}")):
            return {f"maps/{map_name(path)}": path for path in found}
    return {}
