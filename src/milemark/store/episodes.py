"""Episodes: per-step columns of any name, and the folder of shards that stores them."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array, starts
from milemark.base.errors import MilemarkError
from milemark.base.files import write_json
from milemark.base.shards import BlobPlace, ShardWriter, read_blob
from milemark.base.versions import Migrations, upgrade

VERSION = 1
MIGRATIONS: Migrations[dict[str, Any]] = {}  # of the manifest; each shard names its own columns
EPISODES_FOLDER = "episodes"
MANIFEST = "manifest.json"


@dataclass(frozen=True, eq=False)
class Episodes:
    """E episodes of S steps in all, end to end and without padding."""

    ids: list[str]
    steps: Array  # int64 [E]
    columns: dict[str, Array]  # each [S, ...]

    def only(self, ids: Collection[str]) -> "Episodes":
        """Return the episodes with these ids, in their present order."""
        keep = np.array([episode in ids for episode in self.ids])
        steps = np.repeat(keep, self.steps)
        columns = {name: column.compress(steps, axis=0) for name, column in self.columns.items()}
        return Episodes(list(compress(self.ids, keep)), self.steps[keep], columns)


def encode_episodes(episodes: Episodes) -> bytes:
    """Return an Arrow file with a row per episode. A column's metadata holds a step's shape."""
    fields = [pa.field("id", pa.string()), pa.field("steps", pa.int64())]
    arrays = [pa.array(episodes.ids, pa.string()), pa.array(episodes.steps, pa.int64())]
    for name, column in episodes.columns.items():
        shape = column.shape[1:]
        offsets = starts(episodes.steps) * int(np.prod(shape))
        arrays.append(pa.LargeListArray.from_arrays(offsets, column.reshape(-1)))
        fields.append(pa.field(name, arrays[-1].type, metadata={"shape": json.dumps(shape)}))
    batch = pa.record_batch(arrays, schema=pa.schema(fields))
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _decode(content: bytes, names: Collection[str] | None) -> Episodes:
    schema = pa.ipc.open_file(content).schema
    wanted = [i for i, name in enumerate(schema.names) if i < 2 or names is None or name in names]
    options = pa.ipc.IpcReadOptions(included_fields=wanted)
    batch = pa.ipc.open_file(content, options=options).get_batch(0)
    steps = batch.column(1).to_numpy()
    columns = {}
    for field, lists in zip(batch.schema, batch.columns, strict=True):
        if field.metadata:  # all but the ids and the steps
            values = lists.flatten().to_numpy(zero_copy_only=False)
            columns[field.name] = values.reshape(steps.sum(), *json.loads(field.metadata[b"shape"]))
    return Episodes(batch.column(0).to_pylist(), steps, columns)


class EpisodeWriter:
    """Writes shards, then the manifest that lists them."""

    def __init__(self, folder: Path, about: dict[str, Any]) -> None:
        folder.mkdir()
        self._folder = folder
        self._about = about
        self._shards: list[tuple[str, BlobPlace]] = []

    def add(self, shard: bytes) -> None:
        with ShardWriter(self._folder) as writer:
            place = writer.add(shard)
            self._shards.append((writer.finish().name, place))

    def close(self) -> None:
        manifest = {"version": VERSION, "about": self._about, "shards": self._shards}
        write_json(self._folder / MANIFEST, manifest)


class EpisodeStore:
    """Reads what an `EpisodeWriter` wrote."""

    def __init__(self, folder: Path) -> None:
        try:
            stored = json.loads((folder / MANIFEST).read_bytes())
        except (OSError, ValueError) as error:
            raise MilemarkError(f"{folder / MANIFEST} is missing or damaged: {error}") from error
        manifest = upgrade(folder, stored, stored.get("version"), VERSION, MIGRATIONS)
        self.about: dict[str, Any] = manifest["about"]
        self._shards = [(folder / name, BlobPlace(*place)) for name, place in manifest["shards"]]

    def __len__(self) -> int:
        return len(self._shards)

    def shard(self, number: int, columns: Collection[str] | None = None) -> Episodes:
        return _decode(read_blob(*self._shards[number]), columns)

    def common_columns(self) -> list[str] | None:
        """Return the columns that all episodes have in one form. None stands for every column."""
        return None

    def shards(self, columns: Collection[str] | None = None) -> Iterator[Episodes]:
        return (self.shard(number, columns) for number in range(len(self)))
