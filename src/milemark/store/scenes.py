"""The scene store: shards of encoded scenes, and an index in order of id."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.shards import BlobPlace, read_blob
from milemark.base.tables import read_table, versioned
from milemark.scene import Scene
from milemark.store.codec import decode_scene

VERSION = 2
SCENES_FOLDER = "scenes"
INDEX_FILE = "index.parquet"
PLACE_COLUMNS = {"shard": pa.string()} | dict.fromkeys(BlobPlace._fields, pa.int64())
INDEX = versioned(
    VERSION,
    id=pa.string(),
    group=pa.string(),  # scenes of one recording share it
    validation=pa.bool_(),  # whether it came from a validation source
    location=pa.string(),
    tags=pa.list_(pa.string()),
    ego_displacement=pa.float64(),
    lights=pa.int64(),
    assumed_sizes=pa.bool_(),
    **PLACE_COLUMNS,
    future_steps=pa.int64(),  # logged after the scene's present; null if that does not apply
    notes=pa.list_(pa.string()),  # the kinds of what its reader mended
)


def _from_version_1(index: pa.Table) -> pa.Table:
    index = index.append_column("future_steps", pa.nulls(len(index), pa.int64()))
    return index.append_column("notes", pa.array([[]] * len(index), pa.list_(pa.string())))


class SceneRef(NamedTuple):
    """All that a worker needs to load one scene."""

    id: str
    shard: Path
    place: BlobPlace

    @property
    def content_key(self) -> str:
        """Its id and its content, whichever shard holds it."""
        return f"{self.id} {self.place.size} {self.place.checksum}"

    def load(self) -> Scene:
        return decode_scene(read_blob(self.shard, self.place), self.id)


class SceneStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.index = read_table(folder / INDEX_FILE, VERSION, {1: _from_version_1})

    def __len__(self) -> int:
        return len(self.index)

    def __iter__(self) -> Iterator[SceneRef]:
        return self.refs(self.index)

    def find(self, ids: list[str]) -> list[SceneRef]:
        """The scenes with these ids, in this order."""
        rows = pc.index_in(pa.array(ids, pa.string()), self.index["id"])
        if rows.null_count:
            raise KeyError(f"{self._folder} has no scene {ids[rows.to_pylist().index(None)]}")
        return list(self.refs(self.index.take(rows)))

    def refs(self, rows: pa.Table) -> Iterator[SceneRef]:
        """The scenes of some rows of the index."""
        for batch in rows.select(["id", "shard", *BlobPlace._fields]).to_batches(4096):
            for scene_id, shard, *place in zip(*batch.to_pydict().values(), strict=True):
                yield SceneRef(scene_id, self._folder / shard, BlobPlace(*place))
