"""The feature store: a blob for each scene and anchor, with every builder's arrays."""

import json
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.numpy

from milemark.base.arrays import Array
from milemark.base.tables import read_table, versioned
from milemark.store.scenes import INDEX_FILE, PLACE_COLUMNS

VERSION = 1
FEATURES_FOLDER = "features"
FEATURE_INDEX = versioned(
    VERSION, scene=pa.string(), step=pa.int64(), builders=pa.list_(pa.string()), **PLACE_COLUMNS
)
_SIZE = struct.Struct("<Q")
_ZSTD = pa.Codec("zstd", 1)


def feature_id(scene: str, step: int, builder: str) -> str:
    return f"{scene}@{step}/{builder}"


def encode_sample(arrays: dict[str, Array]) -> bytes:
    """Return the arrays as compressed safetensors, after their size before compression."""
    content = safetensors.numpy.save(
        {name: array.copy(order="C") for name, array in arrays.items()}
    )
    return _SIZE.pack(len(content)) + _ZSTD.compress(content, asbytes=True)


def _content(blob: bytes) -> bytes:
    (size,) = _SIZE.unpack_from(blob)
    return _ZSTD.decompress(memoryview(blob)[_SIZE.size :], size, asbytes=True)


def decode_sample(blob: bytes) -> dict[str, Array]:
    return dict(sorted(safetensors.numpy.load(_content(blob)).items()))


def decode_batch(blobs: Sequence[bytes]) -> dict[str, Array] | None:
    """Return the samples' arrays stacked, or None if their names, shapes or types differ."""
    contents = [_content(blob) for blob in blobs]
    header = contents[0][: _SIZE.size + _SIZE.unpack_from(contents[0])[0]]
    if not all(content.startswith(header) for content in contents):
        return None
    places = json.loads(header[_SIZE.size :])
    table = np.frombuffer(b"".join(contents), np.uint8).reshape(len(blobs), -1)[:, len(header) :]
    return {
        name: table[:, slice(*places[name]["data_offsets"])]
        .copy()
        .view(first.dtype)
        .reshape(len(blobs), *first.shape)
        for name, first in sorted(safetensors.numpy.load(contents[0]).items())
    }


def read_feature_index(folder: Path) -> pa.Table:
    return read_table(folder / INDEX_FILE, VERSION)
