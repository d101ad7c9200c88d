"""The maps on which training generates traffic, and their lanes, as rollout lists them."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from milemark.base.tables import read_table, versioned, write_table

VERSION = 1
MAPS_FILE = "maps.parquet"
MAPS = versioned(VERSION, scene=pa.string(), lanes=pa.list_(pa.string()))  # those that are driven


def lane_id(scene: str, lane: int) -> str:
    """The ledger's id of a lane, by its index among the map's polylines."""
    return f"{scene}/lane{lane}"


def write_maps(path: Path, lanes_by_scene: Mapping[str, list[str]]) -> None:
    write_table(path, pa.table([list(lanes_by_scene), list(lanes_by_scene.values())], schema=MAPS))


def read_maps(path: Path, columns: list[str] | None = None) -> pa.Table:
    return read_table(path, VERSION, columns=columns)
