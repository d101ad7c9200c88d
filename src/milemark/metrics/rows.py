"""The row of figures for one driver, mode and agent, and the table that stores such rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from milemark.base.tables import read_table, versioned
from milemark.metrics.outcomes import AgentOutcome
from milemark.metrics.terms import TERMS, Terms

SELF_PLAY, LOG_REPLAY, IDM, LEARNED_TRAFFIC = "self_play", "log_replay", "idm", "learned_traffic"
VERSION = 2
_ADDED_IN_2 = {
    "at_fault_collision": pa.bool_(),
    "turns": pa.bool_(),
    "hard": pa.bool_(),
    "route": pa.string(),
}
OUTCOMES = versioned(
    VERSION,
    **dict.fromkeys(("driver", "mode", "scene", "track"), pa.string()),
    outcome=pa.string(),
    step=pa.int32(),
    hit=pa.string(),
    **dict.fromkeys(("goal", "collision", "offroad", "red_light"), pa.bool_()),
    **dict.fromkeys(("ade", "acceleration", "arrival", "score", *TERMS), pa.float64()),
    **_ADDED_IN_2,
)


@dataclass(kw_only=True)
class AgentRow:
    """docs/scores.md defines the figures. None means that one does not apply, or is unknown."""

    driver: str
    mode: str
    scene: str
    track: str
    ending: AgentOutcome
    red_light: bool | None
    acceleration: float
    arrival: float | None
    score: float
    terms: Terms
    turns: bool
    hard: bool | None = None  # the blind driver is at fault in its place
    route: str | None = None  # a `Fit`

    @property
    def success(self) -> bool:
        return self.ending.outcome == "success"

    @property
    def at_fault_collision(self) -> bool:
        return self.terms["no_at_fault_collision"] != 1

    def columns(self) -> dict[str, Any]:
        """The row as OUTCOMES has it."""
        values = vars(self) | self.ending._asdict() | self.terms
        return values | {"at_fault_collision": self.at_fault_collision}


def _from_version_1(table: pa.Table) -> pa.Table:
    for name, kind in _ADDED_IN_2.items():
        table = table.append_column(name, pa.nulls(len(table), kind))
    return table


def read_rows(path: Path, columns: Sequence[str] | None = None, filters: Any = None) -> pa.Table:
    return read_table(path, VERSION, {1: _from_version_1}, columns=columns, filters=filters)
