"""The table of figures with a row for each driver, mode and agent. docs/scores.md defines them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.base.tables import read_table, versioned
from milemark.filters.tags import TAGS

AGENTS_FILE = "agents.parquet"
SELF_PLAY, LOG_REPLAY, IDM, LEARNED_TRAFFIC = "self_play", "log_replay", "idm", "learned_traffic"
UNSHIELDED = "unshielded"  # the name of a shielded driver without its shield
# The terms of the closed-loop score.
MULTIPLIERS = ("no_at_fault_collision", "drivable_area", "making_progress", "driving_direction")
WEIGHTS = {"progress": 5, "time_to_collision": 5, "speed_limit": 4, "comfort": 2}
TERMS = (*MULTIPLIERS, *WEIGHTS)

VERSION = 4
_ADDED = {
    2: {
        "at_fault_collision": pa.bool_(),
        "turns": pa.bool_(),
        "hard": pa.bool_(),  # the blind driver is at fault in its place
        "route": pa.string(),  # a `Fit`
    },
    3: {"tags": pa.list_(pa.string())},
    4: dict.fromkeys(("speeding", "wrong_way", "stop_sign", "log_artefact"), pa.bool_()),
}
# Null means that a figure does not apply, or is unknown.
OUTCOMES = versioned(
    VERSION,
    **dict.fromkeys(("driver", "mode", "scene", "track"), pa.string()),
    outcome=pa.string(),
    step=pa.int32(),
    hit=pa.string(),
    **dict.fromkeys(("goal", "collision", "offroad", "red_light"), pa.bool_()),
    **dict.fromkeys(("ade", "acceleration", "arrival", "score", *TERMS), pa.float64()),
    **_ADDED[2],
    **_ADDED[3],
    **_ADDED[4],
)


def _with_nulls(table: pa.Table, version: int) -> pa.Table:
    for name, kind in _ADDED[version].items():
        table = table.append_column(name, pa.nulls(len(table), kind))
    return table


def read_rows(path: Path, columns: Sequence[str] | None = None, filters: Any = None) -> pa.Table:
    migrations = {version - 1: partial(_with_nulls, version=version) for version in _ADDED}
    return read_table(path, VERSION, migrations, columns=columns, filters=filters)


def figures_of(rows: pa.Table, names: Sequence[str]) -> Array:
    """Return the named figures as float64 [rows, names], with NaN where one does not apply."""

    def stored(name: str) -> Array:
        return rows[name].cast(pa.float64()).to_numpy()

    success = pc.equal(rows["outcome"], "success").to_numpy()
    derived = {
        "success": success,
        "success_turning": np.where(stored("turns") == 1, success, np.nan),
        "success_hard": np.where(stored("hard") == 1, success, np.nan),
        "ade_successful": np.where(success, stored("ade"), np.nan),
    }
    columns = [derived[name] if name in derived else stored(name) for name in names]
    return np.stack(columns, axis=1, dtype=np.float64)


def tag_flags(tags: pa.ChunkedArray) -> Array:
    """Return a column of lists of tags as bool [rows, TAGS]."""
    lists = tags.combine_chunks()
    flags = np.zeros((len(lists), len(TAGS)), bool)
    which = pc.index_in(pc.list_flatten(lists), pa.array(list(TAGS)))
    flags[pc.list_parent_indices(lists).to_numpy(), which.to_numpy()] = True
    return flags


def scene_numbers(rows: pa.Table) -> Array:
    """Return a number for each row's scene, from 0 up in order of appearance."""
    return rows["scene"].combine_chunks().dictionary_encode().indices.to_numpy()
