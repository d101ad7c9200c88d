"""Writing protobuf: a few fields at a time, and whole `SequenceExample` trajectories."""

import struct
from collections.abc import Mapping

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import compiled, device_function
from milemark.readers.tf_features import BYTES_LIST, FLOAT_LIST, INT64_LIST
from milemark.readers.wire_kernels import BYTES, FIXED64, VARINT


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def integer(field: int, value: int) -> bytes:
    return varint(field << 3 | VARINT) + varint(value)


def double(field: int, value: float) -> bytes:
    return varint(field << 3 | FIXED64) + struct.pack("<d", value)


def message(field: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    return varint(field << 3 | BYTES) + varint(len(content)) + content


@device_function
def _prepend(out: Array, at: int, value: int) -> int:
    """Write a varint so that it ends at `at`. Returns where it begins."""
    bits, size = np.uint64(value), 1
    while size < 10 and bits >> np.uint64(7 * size):
        size += 1
    for i in range(size):
        out[at - size + i] = np.uint8(bits >> np.uint64(7 * i)) & 0x7F | (
            0x80 if i < size - 1 else 0
        )
    return at - size


@compiled
def _feature_list(bits: Array, kind: int) -> Array:
    """From int64 [steps, width]; for floats, their 32 bits. It is written from its end."""
    out = np.empty(bits.size * 10 + len(bits) * 18, np.uint8)
    at = len(out)
    for step in bits[::-1]:
        end = at
        for value in step[::-1]:
            if kind == FLOAT_LIST:
                at -= 4
                for i in range(4):
                    out[at + i] = value >> 8 * i & 0xFF
            else:
                at = _prepend(out, at, value)
        for field in (1, kind, 1):  # the packed values, within their list, within a Feature
            at = _prepend(out, _prepend(out, at, end - at), field << 3 | BYTES)
    return out[at:]


def sequence_example(columns: Mapping[str, Array], episode_id: str) -> bytes:
    """A feature list for each column [steps, ...], with a step's values flattened; the id
    as context.
    """
    entries = []
    for key, column in columns.items():
        real = column.dtype.kind == "f"
        bits = column.astype(np.float32).view(np.int32) if real else column
        steps = _feature_list(
            bits.reshape(len(bits), -1).astype(np.int64), FLOAT_LIST if real else INT64_LIST
        )
        entries.append(message(1, message(1, key.encode()), message(2, steps.tobytes())))
    name = message(
        1, message(1, b"id"), message(2, message(BYTES_LIST, message(1, episode_id.encode())))
    )
    return message(1, name) + message(2, *entries)
