"""The filter's selection: for each scene, its split and the ids of the agents that matter."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from milemark.base.tables import read_table, versioned
from milemark.filters.splits import Split

VERSION = 3
SELECTION_FILE = "selection.parquet"
SELECTION = versioned(
    VERSION,
    scene=pa.string(),
    split=pa.string(),
    controlled=pa.list_(pa.string()),
    demonstrations=pa.list_(pa.string()),
    is_map=pa.bool_(),
    named=pa.list_(pa.string()),
)


class Selected(NamedTuple):
    scene: str
    split: Split
    controlled: list[str]
    demonstrations: list[str]
    is_map: bool  # it has lanes and no agents, and is used for generated traffic
    named: list[str]  # the controlled agents that it chooses, or that have a mission

    @property
    def practised(self) -> list[str]:
        """The agents that PPO drives. Unlike cloning, it needs no sound log of those named."""
        return list(dict.fromkeys([*self.demonstrations, *self.named]))


def _from_version_1(selection: pa.Table) -> pa.Table:
    return selection.append_column("is_map", pa.array([False] * len(selection), pa.bool_()))


def _from_version_2(selection: pa.Table) -> pa.Table:
    return selection.append_column("named", pa.array([[]] * len(selection), pa.list_(pa.string())))


_MIGRATIONS = {1: _from_version_1, 2: _from_version_2}


def scenes_of(path: Path, side: Split) -> pa.ChunkedArray:
    """Return the ids of the scenes that serve one side."""
    filters = [("split", "in", [side.value, Split.BOTH.value])]
    return read_table(path, VERSION, _MIGRATIONS, columns=["scene"], filters=filters)["scene"]


def read_selection(path: Path) -> Iterator[Selected]:
    """Yield each selected scene, in order of id."""
    for batch in read_table(path, VERSION, _MIGRATIONS).to_batches(4096):
        for scene, split, *agents in zip(*batch.to_pydict().values(), strict=True):
            yield Selected(scene, Split(split), *agents)
