"""The feature store: a blob for each scene and anchor, with every builder's arrays."""

import struct
from pathlib import Path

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


def decode_sample(blob: bytes) -> dict[str, Array]:
    (size,) = _SIZE.unpack_from(blob)
    content = _ZSTD.decompress(blob[_SIZE.size :], size, asbytes=True)
    return dict(sorted(safetensors.numpy.load(content).items()))


def read_feature_index(folder: Path) -> pa.Table:
    return read_table(folder / INDEX_FILE, VERSION)
