"""How nuPlan names its files. The survey needs only this, which is quick to import."""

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


def lacks_maps(files: Sequence[Path]) -> bool:
    """Tell whether some files hold logs and no map."""
    return any(path.suffix == ".db" for path in files) and not any(map(map_name, files))
