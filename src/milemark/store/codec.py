"""One scene as compressed bytes.

Lengths are kept to 1 mm, speeds to 1 mm/s and headings to 0.1 mrad, as integers. Each is stored as
its difference from the one before, with the bytes of like significance together, under zstd.
"""

import json
import math
import struct
from dataclasses import astuple
from typing import Any

import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array
from milemark.base.versions import upgrade
from milemark.ledger.notes import Note, NoteKind
from milemark.ledger.reasons import Reason
from milemark.scene import Agents, RoadMap, Scene, Signals, TrackFault, heading32

VERSION = 2
PER_METRE = 1000.0
PER_RADIAN = 10_000.0
_SIZES = struct.Struct("<II")  # of the content once unpacked, and of the JSON header within it
_PLAIN = (
    "format",
    "dt",
    "ego",
    "has_heights",
    "assumed_sizes",
    "recording",
    "location",
    "current_time_index",
)
_TUPLES = ("off_map", "tags", "tracks_to_predict", "difficulty", "objects_of_interest")
_ZSTD = pa.Codec("zstd", 1)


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


def encode_scene(scene: Scene) -> bytes:
    agents = scene.agents
    road = scene.map
    signals = scene.signals
    slots = np.flatnonzero(agents.valid)
    arrays = {
        "kind": agents.kind,
        "size": agents.size,
        "valid": agents.valid,
        "position": pack_columns(agents.position.reshape(-1, 3).take(slots, axis=0), PER_METRE),
        "heading": pack_columns(agents.heading.reshape(-1, 1).take(slots, axis=0), PER_RADIAN),
        "velocity": pack_columns(agents.velocity.reshape(-1, 2).take(slots, axis=0), PER_METRE),
        **{f"map.{name}": array for name, array in vars(road).items()},
        "map.points": pack_columns(road.points, PER_METRE),
        **{f"signals.{name}": array for name, array in vars(signals).items()},
    }
    header = json.dumps(
        {
            "version": VERSION,
            **{name: getattr(scene, name) for name in (*_PLAIN, *_TUPLES, "notes")},
            "origin": scene.origin.tolist(),
            "agents": agents.id.tolist(),
            "faults": [astuple(fault) for fault in scene.faults],
            "arrays": [(name, array.dtype.str, array.shape) for name, array in arrays.items()],
        }
    ).encode()
    content = b"".join([header, *(array.tobytes() for array in arrays.values())])
    return _SIZES.pack(len(content), len(header)) + _ZSTD.compress(content, asbytes=True)


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Add what version 1 did not keep. Its maps lack `sign_lanes`, which has a default."""
    return header | {
        "notes": [],
        "current_time_index": None,
        "tracks_to_predict": [],
        "difficulty": [],
        "objects_of_interest": [],
    }


def decode_scene(blob: bytes, scene_id: str) -> Scene:
    """The id comes from the index, because the cache may have given it a suffix."""
    size, offset = _SIZES.unpack_from(blob)
    content = _ZSTD.decompress(blob[_SIZES.size :], size, asbytes=True)
    header: dict[str, Any] = json.loads(content[:offset])
    found = header.get("version", 1)
    header = upgrade(f"The scene {scene_id}", header, found, VERSION, {1: _from_version_1})
    arrays: dict[str, Array] = {}
    for name, dtype, shape in header["arrays"]:
        array = np.frombuffer(content, dtype, math.prod(shape), offset)
        arrays[name] = array.reshape(shape).copy()
        offset += array.nbytes
    valid = arrays["valid"]

    def states(name: str, scale: float) -> Array:
        values = unpack_columns(arrays[name], scale)
        table = np.zeros((valid.size, values.shape[1]), np.float32)
        table[np.flatnonzero(valid)] = values
        return table.reshape(*valid.shape, values.shape[1])

    def part(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    arrays["map.points"] = unpack_columns(arrays["map.points"], PER_METRE)
    return Scene(
        id=scene_id,
        origin=np.array(header["origin"]),
        agents=Agents(
            id=np.array(header["agents"], dtype=str),
            kind=arrays["kind"],
            size=arrays["size"],
            position=states("position", PER_METRE),
            heading=heading32(states("heading", PER_RADIAN)[..., 0]),
            velocity=states("velocity", PER_METRE),
            valid=valid,
        ),
        map=RoadMap(**part("map.")),
        signals=Signals(**part("signals.")),
        **{name: header[name] for name in _PLAIN},
        **{name: tuple(header[name]) for name in _TUPLES},  # type: ignore[arg-type]
        notes=tuple(Note(NoteKind(kind), *rest) for kind, *rest in header["notes"]),
        faults=tuple(TrackFault(a, Reason(why), *rest) for a, why, *rest in header["faults"]),
    )
