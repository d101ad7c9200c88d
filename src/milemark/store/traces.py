"""Cached traces: episode shards with an index, and the filter's choice among them."""

from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from milemark.base.tables import read_table, versioned
from milemark.filters.splits import Split
from milemark.store.episodes import Episodes, EpisodeStore

VERSION = 1
TRACE_INDEX_FILE = "index.parquet"
TRACE_INDEX = versioned(
    VERSION,
    id=pa.string(),
    validation=pa.bool_(),
    content=pa.string(),  # a hash: equal records stay on one side
    steps=pa.int64(),
    ragged=pa.string(),  # how, if it is
    shard=pa.int64(),  # -1 if it is empty or ragged, and so not stored
)
TRACE_SELECTION = versioned(
    VERSION, id=pa.string(), split=pa.string(), shard=pa.int64(), steps=pa.int64()
)


class SelectedEpisodes(EpisodeStore):
    """The episodes of one side, or of both."""

    def __init__(self, folder: Path, selection: Path, side: Split | None) -> None:
        super().__init__(folder)
        filters = side and [("split", "in", [side.value, Split.BOTH.value])]
        by_shard = (
            read_table(selection, VERSION, filters=filters)
            .group_by("shard", use_threads=False)
            .aggregate([("id", "list")])
        )
        self._chosen = by_shard.sort_by("shard")

    def __len__(self) -> int:
        return len(self._chosen)

    def shard(self, number: int, columns: Collection[str] | None = None) -> Episodes:
        whole = super().shard(self._chosen["shard"][number].as_py(), columns)
        return whole.only(set(self._chosen["id_list"][number].as_py()))

    def common_keys(self) -> list[str]:
        signatures = [
            self.about["signatures"][number] for number in self._chosen["shard"].to_pylist()
        ]
        return [
            key
            for key, form in signatures[0].items()
            if all(other.get(key) == form for other in signatures)
        ]
