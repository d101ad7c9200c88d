"""One scene as compressed bytes.

Lengths are kept to 1 mm, speeds to 1 mm/s and headings to 0.1 mrad, as integers. Each is stored as
its difference from the one before, with the bytes of like significance together, under zstd.
Authored and derived scenes are not rounded, since a found failure must replay to the same contact.
"""

import json
import math
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array
from milemark.base.versions import upgrade
from milemark.scene import Scene, heading32
from milemark.scene.parts import from_parts, plain_number, to_parts

VERSION = 4
PER_METRE = 1000.0
PER_RADIAN = 10_000.0
_SIZES = struct.Struct("<II")  # of the content once unpacked, and of the JSON header within it
_ZSTD = pa.Codec("zstd", 1)
_STATES = {"position": PER_METRE, "heading": PER_RADIAN, "velocity": PER_METRE}


def pack_columns(values: Array, scale: Any) -> Array:
    """Return values [N, C] as byte planes, uint8 [C, 4, N]. `scale` is a number, or [C, 1]."""
    whole = np.rint(np.multiply(values.T, scale, dtype=np.float64, order="C")).astype(np.int32)
    change = np.diff(whole, axis=1, prepend=np.int32(0))
    zigzag = ((change << 1) ^ (change >> 31)).astype("<u4")  # small either way: high bytes are 0
    return zigzag.view(np.uint8).reshape(*zigzag.shape, 4).transpose(0, 2, 1)


def unpack_columns(planes: Array, scale: Any) -> Array:
    zigzag = sum((planes[:, k].astype(np.uint32) << 8 * k for k in (1, 2, 3)), planes[:, 0])
    change = (zigzag >> 1).astype(np.int32) ^ -(zigzag & 1).astype(np.int32)
    return np.stack(list(change.cumsum(axis=1, dtype=np.int32) / scale), axis=1, dtype=np.float32)


def _packed(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the valid states and the map's points, rounded and as byte planes."""
    valid = arrays["valid"]
    slots = np.flatnonzero(valid)
    packed = {"map.points": pack_columns(arrays["map.points"], PER_METRE)}
    for name, scale in _STATES.items():
        states = arrays[name].reshape(valid.size, math.prod(arrays[name].shape[2:]))
        packed[name] = pack_columns(states.take(slots, axis=0), scale)
    return packed


def _unpacked(arrays: dict[str, Array]) -> dict[str, Array]:
    valid = arrays["valid"]
    slots = np.flatnonzero(valid)
    unpacked = {"map.points": unpack_columns(arrays["map.points"], PER_METRE)}
    for name, scale in _STATES.items():
        values = unpack_columns(arrays[name], scale)
        table = np.zeros((valid.size, values.shape[1]), np.float32)
        table[slots] = values
        unpacked[name] = table.reshape(*valid.shape, values.shape[1])
    return unpacked | {"heading": heading32(unpacked["heading"][..., 0])}


def encode_scene(scene: Scene) -> bytes:
    header, arrays = to_parts(scene)
    is_rounded = not (scene.derived_from or scene.chosen or scene.missions or scene.scripts)
    if is_rounded:
        arrays |= _packed(arrays)
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header |= {"version": VERSION, "is_rounded": is_rounded, "arrays": layout}
    text = json.dumps(header, default=plain_number).encode()
    content = b"".join([text, *(array.tobytes() for array in arrays.values())])
    return _SIZES.pack(len(content), len(text)) + _ZSTD.compress(content, asbytes=True)


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Add what version 1 did not keep. Its maps lack `sign_lanes`, which has a default."""
    return header | {
        "notes": [],
        "current_time_index": None,
        "tracks_to_predict": [],
        "difficulty": [],
        "objects_of_interest": [],
    }


def _from_version_2(header: dict[str, Any]) -> dict[str, Any]:
    """Version 2 held only logs."""
    return header | {
        "is_rounded": True,
        "derived_from": "",
        "chosen": [],
        "missions": [],
        "scripts": [],
    }


def _from_version_3(header: dict[str, Any]) -> dict[str, Any]:
    """Version 3 had no yield signs. Its maps lack `light_groups`, which has a default."""
    return header


def decode_scene(blob: bytes, scene_id: str) -> Scene:
    """The id comes from the index, because the cache may have given it a suffix."""
    size, offset = _SIZES.unpack_from(blob)
    content = _ZSTD.decompress(blob[_SIZES.size :], size, asbytes=True)
    header: dict[str, Any] = json.loads(content[:offset])
    found = header.get("version", 1)
    migrations = {1: _from_version_1, 2: _from_version_2, 3: _from_version_3}
    header = upgrade(f"The scene {scene_id}", header, found, VERSION, migrations)
    arrays: dict[str, Array] = {}
    for name, dtype, shape in header["arrays"]:
        array = np.frombuffer(content, dtype, math.prod(shape), offset)
        arrays[name] = array.reshape(shape).copy()
        offset += array.nbytes
    if header["is_rounded"]:
        arrays |= _unpacked(arrays)
    return from_parts(scene_id, header, arrays)
