"""Cached traces: episode shards with an index, and the filter's selection among them."""

from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from milemark.base.tables import read_table, versioned
from milemark.base.versions import Migrations
from milemark.filters.splits import Split
from milemark.store.episodes import Episodes, EpisodeStore

INDEX_FILE = "index.parquet"
INDEX_VERSION = 1
NOT_STORED = -1  # in place of the shard of an empty or ragged episode
INDEX = versioned(
    INDEX_VERSION,
    id=pa.string(),
    validation=pa.bool_(),
    content=pa.string(),  # a hash of the record's bytes
    steps=pa.int64(),
    ragged=pa.string(),  # how it is ragged; empty if it is not
    shard=pa.int64(),
)

SELECTION_VERSION = 2
SELECTION = versioned(
    SELECTION_VERSION,
    id=pa.string(),
    split=pa.string(),
    shard=pa.int64(),
    steps=pa.int64(),
    group=pa.int64(),  # a hash of its inputs and actions; null if it was selected in version 1
)
SELECTION_MIGRATIONS: Migrations[pa.Table] = {
    1: lambda table: table.append_column("group", pa.nulls(len(table), pa.int64())),
}


def read_index(path: Path) -> pa.Table:
    return read_table(path, INDEX_VERSION)


def read_selection(path: Path, side: Split | None = None) -> pa.Table:
    """Return the rows of the episodes that serve one side, or all rows."""
    filters = [("split", "in", [side.value, Split.BOTH.value])] if side else None
    return read_table(path, SELECTION_VERSION, SELECTION_MIGRATIONS, filters=filters)


class SelectedEpisodes(EpisodeStore):
    """The stored episodes that serve one side of the split, or all that are selected."""

    def __init__(self, folder: Path, selection: Path, side: Split | None) -> None:
        super().__init__(folder)
        rows = read_selection(selection, side)
        by_shard = rows.group_by("shard", use_threads=False).aggregate([("id", "list")])
        self._chosen = by_shard.sort_by("shard")

    def __len__(self) -> int:
        return len(self._chosen)

    def shard(self, number: int, columns: Collection[str] | None = None) -> Episodes:
        whole = super().shard(self._chosen["shard"][number].as_py(), columns)
        return whole.only(set(self._chosen["id_list"][number].as_py()))

    def common_columns(self) -> list[str]:
        """Return the keys that every selected episode has, with one type and width."""
        first, *others = (self.about["signatures"][n] for n in self._chosen["shard"].to_pylist())
        return [key for key, form in first.items() if all(o.get(key) == form for o in others)]
