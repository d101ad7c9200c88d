"""`tf.train.SequenceExample` trajectories, many records at a time. The context is not read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.jit.compiler import compiled, device_function, kernel
from milemark.readers.tf_features import BYTES_LIST, FLOAT_LIST, INT64_LIST
from milemark.readers.wire import as_float
from milemark.readers.wire_kernels import BAD, BYTES, FIXED32, VARINT, next_field, next_value

UNEVEN = -1  # as a list's width: its steps differ in kind or in width
MAX_LISTS = 4096  # in a record
_RECORD, _KEY_START, _KEY_END, _SHAPE_HASH, _STEPS, _KIND, _WIDTH, _FIRST_VALUE = range(8)
_KINDS = {0: "empty", BYTES_LIST: "bytes", FLOAT_LIST: "float32", INT64_LIST: "int64"}

Signature = dict[str, tuple[str, int]]  # by key: its type, and its values in a step


class Group(NamedTuple):
    """Sound records with the same keys, types and widths."""

    records: Array
    signature: Signature
    columns: dict[str, Array]  # the numeric ones, [steps] or [steps, width]


class Decoded(NamedTuple):
    steps: Array  # [records]: of each one's longest list
    malformed: Array  # bool [records]
    ragged: dict[int, str]  # by record: how
    groups: list[Group]  # a record that is malformed, ragged or without steps is in none


@device_function
def _feature(data: Array, at: int, end: int, values: Array, first: int) -> tuple[int, int]:
    """One step of one list. Returns its kind and the next free place in `values`, or BAD."""
    kind, free = 0, first
    while at < end:
        tag, length, at = next_field(data, at, end)
        if at == BAD:
            return 0, BAD
        if tag & 7 == BYTES and BYTES_LIST <= tag >> 3 <= INT64_LIST:
            free, kind = free if kind == tag >> 3 else first, tag >> 3  # a oneof: the last counts
            wire, inner = FIXED32 if kind == FLOAT_LIST else VARINT, at - length
            while inner < at:
                item, value, inner = next_field(data, inner, at)
                if inner == BAD:
                    return 0, BAD
                if item == 1 << 3 | (BYTES if kind == BYTES_LIST else wire):
                    values[free], free = value, free + 1
                elif item == 1 << 3 | BYTES:
                    packed = inner - value
                    while packed < inner:
                        values[free], packed = next_value(data, packed, inner, wire)
                        if packed == BAD:
                            return 0, BAD
                        free += 1
    return kind, free


@device_function
def _entry(data: Array, at: int, end: int, values: Array, row: Array) -> int:
    """Fill in `row` for one key and its list. Returns the next free place in `values`, or BAD."""
    free = row[_FIRST_VALUE]
    row[_KEY_START] = row[_KEY_END] = row[_STEPS] = row[_KIND] = row[_WIDTH] = 0
    while at < end:
        tag, length, at = next_field(data, at, end)
        if at == BAD:
            return BAD
        if tag == 1 << 3 | BYTES:
            row[_KEY_START], row[_KEY_END] = at - length, at
        inner = at - length if tag == 2 << 3 | BYTES else at
        while inner < at:
            item, size, inner = next_field(data, inner, at)
            if inner == BAD:
                return BAD
            if item == 1 << 3 | BYTES:
                kind, after = _feature(data, inner - size, inner, values, free)
                if after == BAD:
                    return BAD
                even = row[_STEPS] == 0 or (kind == row[_KIND] and after - free == row[_WIDTH])
                row[_KIND], row[_WIDTH], free = kind, after - free if even else UNEVEN, after
                row[_STEPS] += 1
    shape = row[_KIND] + 4 * row[_WIDTH]
    for byte in range(row[_KEY_START], row[_KEY_END]):
        shape = (shape ^ shape >> 31 ^ data[byte]) * 0x2545F4914F6CDD1D
    row[_SHAPE_HASH] = shape
    return free


@kernel
def _decode(data: Array, ends: Array, entries: Array, values: Array, malformed: Array) -> int:
    """Returns the number of entries. `values` has a place for every byte, and one to spare."""
    count, free = 0, 0
    for record in range(len(ends) - 1):
        at, end, before = ends[record], ends[record + 1], count
        while at != BAD and at < end:
            tag, length, at = next_field(data, at, end)
            inner = at - length if tag == 2 << 3 | BYTES and at != BAD else at
            while inner < at:
                item, size, inner = next_field(data, inner, at)
                if inner != BAD and item == 1 << 3 | BYTES:
                    entries[count, _RECORD], entries[count, _FIRST_VALUE] = record, free
                    after = _entry(data, inner - size, inner, values, entries[count])
                    count, free = count + 1, max(after, free)
                    inner = BAD if after == BAD or count - before > MAX_LISTS else inner
                if inner == BAD:
                    at = BAD
        malformed[record] = at == BAD
        count = before if at == BAD else count
    return count


@compiled
def _joined(values: Array, firsts: Array, lengths: Array) -> Array:
    joined, place = np.empty(lengths.sum(), values.dtype), 0
    for run in range(len(firsts)):
        for i in range(lengths[run]):
            joined[place + i] = values[firsts[run] + i]
        place += lengths[run]
    return joined


def _key(content: bytes, entry: Array) -> str:
    return content[entry[_KEY_START] : entry[_KEY_END]].decode(errors="backslashreplace")


def _why_ragged(content: bytes, entries: Array) -> str:
    for entry in entries[(entries[:, _WIDTH] == UNEVEN) & (entries[:, _KIND] != BYTES_LIST)][:1]:
        return f"the steps of {_key(content, entry)} differ in their number or type of values"
    short, long = (entries[pick(entries[:, _STEPS])] for pick in (np.argmin, np.argmax))
    return (
        f"{_key(content, short)} has {short[_STEPS]} steps and {_key(content, long)} has "
        f"{long[_STEPS]}"
    )


def _group(content: bytes, values: Array, records: Array, entries: Array) -> Group:
    """`entries` [records, lists, 8] have their lists in one order.

    Of a repeated key the last counts.
    """
    signature, columns = {}, {}
    for lists in entries.transpose(1, 0, 2):
        key, kind, width = _key(content, lists[0]), _KINDS[lists[0, _KIND]], int(lists[0, _WIDTH])
        signature[key] = kind, width
        if kind in ("float32", "int64") and width:
            column = _joined(values, lists[:, _FIRST_VALUE].copy(), lists[:, _STEPS] * width)
            column = as_float(column) if kind == "float32" else column
            columns[key] = column if width == 1 else column.reshape(-1, width)
    return Group(records, dict(sorted(signature.items())), dict(sorted(columns.items())))


def _in_key_order(content: bytes, entries: Array, first: Array) -> Array:
    """Each record's entries by their shape's hash, with only the last of a repeated key."""
    order = np.lexsort((entries[:, _SHAPE_HASH], entries[:, _RECORD]))
    entries = entries.take(order, axis=0)
    known: dict[bytes, bool] = {}
    keep = np.ones(len(entries), bool)
    for start, stop in zip(first[:-1].tolist(), first[1:].tolist(), strict=True):
        own = entries[start:stop]
        shapes = own[:, _SHAPE_HASH].tobytes()
        if shapes not in known:
            known[shapes] = len({_key(content, entry) for entry in own}) < len(own)
        if known[shapes]:
            last = {_key(content, own[i]): i for i in np.argsort(order[start:stop])}
            keep[start:stop] = np.isin(np.arange(len(own)), list(last.values()))
    return entries.compress(keep, axis=0)


def decode(payloads: Sequence[bytes]) -> Decoded:
    content, count = b"".join(payloads), len(payloads)
    # An entry takes two bytes or more. Pages that are never written cost nothing.
    entries = np.empty((min(len(content) // 2, count * (MAX_LISTS + 1)) + 1, 8), np.int64)
    values, malformed = np.empty(len(content) + 1, np.int64), np.empty(count, bool)
    ends = starts([len(payload) for payload in payloads])
    entries = entries[: _decode(np.frombuffer(content, np.uint8), ends, entries, values, malformed)]
    entries = _in_key_order(
        content, entries, np.searchsorted(entries[:, _RECORD], np.arange(count + 1))
    )
    record, lengths = entries[:, _RECORD], entries[:, _STEPS]
    first, steps = np.searchsorted(record, np.arange(count + 1)), np.zeros(count, np.int64)
    np.maximum.at(steps, record, lengths)
    uneven = (lengths != steps[record]) | (
        (entries[:, _WIDTH] == UNEVEN) & (entries[:, _KIND] != BYTES_LIST)
    )
    ragged = {
        r: _why_ragged(content, entries[first[r] : first[r + 1]])
        for r in np.unique(record[uneven]).tolist()
    }
    alike = defaultdict(list)
    for r in np.flatnonzero(steps).tolist():
        if r not in ragged:
            alike[entries[first[r] : first[r + 1], _SHAPE_HASH].tobytes()].append(r)
    groups = [
        _group(
            content,
            values,
            np.array(records),
            entries[first[records][:, None] + np.arange(len(shapes) // 8)],
        )
        for shapes, records in alike.items()
    ]
    return Decoded(steps, malformed, ragged, groups)
