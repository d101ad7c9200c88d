"""The feature store: a blob for each scene, agent and anchor, with every builder's arrays."""

import json
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy

from milemark.base.arrays import Array
from milemark.base.tables import read_table, versioned
from milemark.scene import track_id
from milemark.store.scenes import INDEX_FILE, PLACE_COLUMNS

VERSION = 3
FEATURES_FOLDER = "features"
FEATURE_INDEX = versioned(
    VERSION,
    scene=pa.string(),
    agent=pa.string(),  # null if the samples are of the egos alone
    step=pa.int64(),
    builders=pa.list_(pa.string()),
    **PLACE_COLUMNS,
)
_SIZE = struct.Struct("<Q")
# Training reads each sample many times. LZ4 takes an eighth more room than the zstd of version 1,
# and is several times as quick to read.
_LZ4, _ZSTD = pa.Codec("lz4"), pa.Codec("zstd")
_ZSTD_MAGIC = bytes.fromhex("28b52ffd")


def sample_id(scene: str, agent: str | None, step: int) -> str:
    return f"{scene if agent is None else track_id(scene, agent)}@{step}"


def feature_id(scene: str, agent: str | None, step: int, builder: str) -> str:
    return f"{sample_id(scene, agent, step)}/{builder}"


def encode_sample(arrays: dict[str, Array]) -> bytes:
    """Return the arrays as compressed safetensors, after their size before compression."""
    content = safetensors.numpy.save(
        {name: array.copy(order="C") for name, array in arrays.items()}
    )
    return _SIZE.pack(len(content)) + _LZ4.compress(content, asbytes=True)


def _content(blob: bytes) -> bytes:
    (size,) = _SIZE.unpack_from(blob)
    codec = _ZSTD if blob.startswith(_ZSTD_MAGIC, _SIZE.size) else _LZ4
    return codec.decompress(memoryview(blob)[_SIZE.size :], size, asbytes=True)


def decode_sample(blob: bytes) -> dict[str, Array]:
    return dict(sorted(safetensors.numpy.load(_content(blob)).items()))


def decode_batch(blobs: Sequence[bytes]) -> dict[str, Array] | None:
    """Return the samples' arrays stacked, or None if their names, shapes or types differ."""
    first = _content(blobs[0])
    header = first[: _SIZE.size + _SIZE.unpack_from(first)[0]]
    places = json.loads(header[_SIZE.size :])
    batch, parts = {}, []
    for name, array in sorted(safetensors.numpy.load(first).items()):
        batch[name] = np.empty((len(blobs), *array.shape), array.dtype)
        start, stop = (len(header) + offset for offset in places[name]["data_offsets"])
        parts.append(
            (batch[name].reshape(-1).view(np.uint8).data, array.nbytes, slice(start, stop))
        )
    # One sample at a time, straight into place: fresh memory costs more than decompressing does.
    for row, blob in enumerate(blobs):
        content = _content(blob)
        if not content.startswith(header):
            return None
        for target, size, part in parts:
            target[row * size : (row + 1) * size] = content[part]
    return batch


def _with_agents(index: pa.Table) -> pa.Table:
    return index.add_column(1, "agent", pa.nulls(len(index), pa.string()))


def read_feature_index(folder: Path) -> pa.Table:
    return read_table(folder / INDEX_FILE, VERSION, {1: lambda index: index, 2: _with_agents})
