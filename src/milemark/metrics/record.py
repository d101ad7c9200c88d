"""What an evaluation records beside its rows, so that it is compared only with its like.

The record is JSON in the key-value metadata of the rows' Parquet file. Releases before 0.3.0 wrote
none.
"""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.errors import MilemarkError
from milemark.base.tables import write_table
from milemark.sim.config import SimConfig

# The settings of `sim` that say what is asked of a driver. The others say how the driver is built
# (its observation, its actions and its reward), and those may differ in a fair comparison.
SIM_CONDITIONS = (
    "task",
    "start_step",
    "on_contact",
    "action_delay",
    "perception_noise",
    "occlusion",
)
_KEY = b"milemark.evaluation"


def sim_conditions(sim: SimConfig) -> dict[str, Any]:
    """Return the values of SIM_CONDITIONS by their names in params.yaml."""
    return {f"sim.{name}": value for name, value in asdict(sim).items() if name in SIM_CONDITIONS}


class Trials(msgspec.Struct):
    """One driver's results beyond its rows, item by item so that they can be paired."""

    braking: dict[str, list[bool]] = {}  # by the follower's track id: whether it failed each rate
    # By world id: its cars, metres, incidents, stuck cars and violations.
    endurance: dict[str, tuple[float, float, float, float, float]] = {}


class Record(msgspec.Struct):
    conditions: dict[str, Any] = {}  # what was asked of the driver, by setting
    slice: dict[str, list[str]] = {}  # the settings that chose only some agents, if any did
    course: str = ""  # a hash of the scenes, who was driven in them, and the scoring code
    trials: dict[str, Trials] = {}  # by driver

    @classmethod
    def read(cls, rows_file: Path) -> "Record | None":
        stored = (pq.read_metadata(rows_file).metadata or {}).get(_KEY)
        try:
            return None if stored is None else msgspec.json.decode(stored, type=cls)
        except msgspec.DecodeError as error:
            raise MilemarkError(f"{rows_file} is damaged: {error}") from error

    def metadata(self) -> dict[bytes, bytes]:
        return {_KEY: msgspec.json.encode(self)}

    def write(self, path: Path, rows: pa.Table) -> None:
        write_table(path, rows.replace_schema_metadata(rows.schema.metadata | self.metadata()))


def unlike_conditions(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the conditions that differ, with both values.

    A setting of `sim` that is newer than one of the evaluations had its default there. Any other
    that only one has, such as `--traffic`, adds a mode and changes none of those that they share.
    """
    defaults = sim_conditions(SimConfig())
    first, second = defaults | dict(a), defaults | dict(b)
    return {
        name: (value, second[name])
        for name, value in first.items()
        if second.get(name, value) != value
    }


def check_conditions(
    a: Mapping[str, Any], b: Mapping[str, Any], a_label: str, b_label: str
) -> None:
    """Refuse conditions that differ, by their settings' names."""
    if unlike := unlike_conditions(a, b):
        named = (f"{k} is {x} for {a_label} and {y} for {b_label}" for k, (x, y) in unlike.items())
        raise MilemarkError(f"The drivers were asked different things: {'; '.join(named)}.")
