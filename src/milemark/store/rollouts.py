"""Stored rollouts: a Parquet row for each scene, driver and mode, with a compressed blob."""

import json
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa

from milemark.base.tables import read_table, versioned
from milemark.scene.rollouts import ACTION_SCALE, EPISODE, NEVER, STATE_SCALE, Rollouts
from milemark.store.codec import pack_columns, unpack_columns

VERSION = 2
ROLLOUTS_FILE = "rollouts.parquet"
ROLLOUTS = versioned(
    VERSION, scene=pa.string(), driver=pa.string(), mode=pa.string(), rollouts=pa.binary()
)
_SIZES = struct.Struct("<II")  # of the content once unpacked, and of the JSON header within it
_PLAIN = ("task", "start", "action_repeat")
_FIELDS_OF_VERSION_1 = 14  # of EPISODE. The later ones are events that were not judged then
_ZSTD = pa.Codec("zstd", 1)


def encode_rollouts(rollouts: Rollouts) -> bytes:
    header = {name: getattr(rollouts, name) for name in (*_PLAIN, "route_fits")}
    header["shape"] = [*rollouts.valid.shape, rollouts.actions.shape[1]]
    header["fields"] = len(EPISODE.descr)
    arrays = (
        rollouts.episodes,
        rollouts.tracks,
        rollouts.valid,
        pack_columns(rollouts.states[rollouts.valid], STATE_SCALE[:, None]),
        pack_columns(rollouts.actions.reshape(-1, 2), ACTION_SCALE),
    )
    text = json.dumps(header).encode()
    content = b"".join([text, *(array.tobytes() for array in arrays)])
    return _SIZES.pack(len(content), len(text)) + _ZSTD.compress(content, asbytes=True)


def decode_rollouts(blob: bytes) -> Rollouts:
    """Return the rollouts in a blob of any version. Its header says which fields it has."""
    size, offset = _SIZES.unpack_from(blob)
    content = _ZSTD.decompress(blob[_SIZES.size :], size, asbytes=True)
    header = json.loads(content[:offset])

    def take(dtype: np.dtype | str, *shape: int) -> np.ndarray:
        nonlocal offset
        array = np.frombuffer(content, dtype, int(np.prod(shape)), offset)
        offset += array.nbytes
        return array.reshape(shape).copy()

    count = len(header["route_fits"])
    track_count, steps, decisions = header["shape"]
    stored = take(np.dtype(EPISODE.descr[: header.get("fields", _FIELDS_OF_VERSION_1)]), count)
    episodes = np.zeros(count, EPISODE)
    for name in EPISODE.names or ():
        absent = NEVER if name.endswith("_step") else 0
        episodes[name] = stored[name] if name in (stored.dtype.names or ()) else absent
    tracks = take("<i4", track_count, 2)
    valid = take("?", track_count, steps)
    states = np.zeros((*valid.shape, len(STATE_SCALE)), np.float32)
    planes = take("u1", len(STATE_SCALE), 4, int(valid.sum()))
    states[valid] = unpack_columns(planes, STATE_SCALE[:, None])
    actions = unpack_columns(take("u1", 2, 4, count * decisions), ACTION_SCALE)
    return Rollouts(
        **{name: header[name] for name in _PLAIN},
        episodes=episodes,
        route_fits=tuple(header["route_fits"]),
        actions=actions.reshape(count, decisions, 2),
        tracks=tracks,
        states=states,
        valid=valid,
    )


def read_rollouts(
    path: Path, scene: str, mode: str | None = None
) -> dict[tuple[str, str], Rollouts]:
    """Return one scene's rollouts by driver and mode; none if it was not driven."""
    filters = [("scene", "=", scene), *([("mode", "=", mode)] if mode else [])]
    rows = read_table(path, VERSION, {1: lambda table: table}, filters=filters).to_pylist()
    return {(row["driver"], row["mode"]): decode_rollouts(row["rollouts"]) for row in rows}
