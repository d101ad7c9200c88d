"""Decoding `tf.train.SequenceExample` records, many at a time. The context is not read."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.jit.compiler import compiled, device_function, kernel
from milemark.readers.tf_features import BYTES_LIST, FLOAT_LIST, INT64_LIST
from milemark.readers.wire import BAD, BYTES, FIXED32, VARINT, as_float, next_field, next_value
from milemark.traces.schema import Shapes
from milemark.traces.step_counts import MAX_LISTS

UNEVEN = -1  # as a list's width: its steps differ in kind or in width
# The columns of an entry, which describes one feature list of one record.
_RECORD, _KEY_START, _KEY_END, _SHAPE_HASH, _STEPS, _KIND, _WIDTH, _FIRST_VALUE = range(8)
_KINDS = {0: "empty", BYTES_LIST: "bytes", FLOAT_LIST: "float32", INT64_LIST: "int64"}


class Group(NamedTuple):
    """Sound records with the same keys, types and widths."""

    records: Array
    signature: Shapes
    columns: dict[str, Array]  # the numeric ones, [steps] or [steps, width]


class Decoded(NamedTuple):
    steps: Array  # [records]: of each one's longest list
    malformed: Array  # bool [records]
    ragged: dict[int, str]  # by record: how it is ragged
    groups: list[Group]  # a record that is malformed, ragged or without steps is in none


@device_function
def _feature(data: Array, at: int, end: int, values: Array, first: int) -> tuple[int, int]:
    """Decode one step of one list. Return its kind, and the next free place in `values` or BAD."""
    kind = 0
    free = first
    while at < end:
        tag, length, at = next_field(data, at, end)
        if at == BAD:
            return 0, BAD
        if tag & 7 == BYTES and BYTES_LIST <= tag >> 3 <= INT64_LIST:
            if kind != tag >> 3:  # of a oneof, the last member counts
                kind = tag >> 3
                free = first
            wire = FIXED32 if kind == FLOAT_LIST else VARINT
            inner = at - length
            while inner < at:
                item, value, inner = next_field(data, inner, at)
                if inner == BAD:
                    return 0, BAD
                if item == 1 << 3 | (BYTES if kind == BYTES_LIST else wire):
                    values[free] = value
                    free += 1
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
    """Fill in `row` for one key and its list. Return the next free place in `values`, or BAD."""
    free = row[_FIRST_VALUE]
    row[_KEY_START] = row[_KEY_END] = row[_STEPS] = row[_KIND] = row[_WIDTH] = 0
    while at < end:
        tag, length, at = next_field(data, at, end)
        if at == BAD:
            return BAD
        if tag == 1 << 3 | BYTES:
            row[_KEY_START] = at - length
            row[_KEY_END] = at
        inner = at - length if tag == 2 << 3 | BYTES else at
        while inner < at:
            item, size, inner = next_field(data, inner, at)
            if inner == BAD:
                return BAD
            if item == 1 << 3 | BYTES:
                kind, after = _feature(data, inner - size, inner, values, free)
                if after == BAD:
                    return BAD
                width = after - free
                even = row[_STEPS] == 0 or (kind == row[_KIND] and width == row[_WIDTH])
                row[_KIND] = kind
                row[_WIDTH] = width if even else UNEVEN
                row[_STEPS] += 1
                free = after
    shape = row[_KIND] + 4 * row[_WIDTH]
    for byte in range(row[_KEY_START], row[_KEY_END]):
        shape = (shape ^ shape >> 31 ^ data[byte]) * 0x2545F4914F6CDD1D
    row[_SHAPE_HASH] = shape
    return free


@kernel
def _decode(data: Array, bounds: Array, entries: Array, values: Array, malformed: Array) -> int:
    """Fill in `entries`, `values` and `malformed`, and return the number of entries.

    `values` has a place for every byte of `data`, and one to spare.
    """
    count = 0
    free = 0
    for record in range(len(bounds) - 1):
        at = bounds[record]
        end = bounds[record + 1]
        count_before = count
        while at != BAD and at < end:
            tag, length, at = next_field(data, at, end)
            inner = at - length if tag == 2 << 3 | BYTES and at != BAD else at
            while inner < at:
                item, size, inner = next_field(data, inner, at)
                if inner != BAD and item == 1 << 3 | BYTES:
                    entries[count, _RECORD] = record
                    entries[count, _FIRST_VALUE] = free
                    after = _entry(data, inner - size, inner, values, entries[count])
                    count += 1
                    free = max(after, free)
                    if after == BAD or count - count_before > MAX_LISTS:
                        inner = BAD
                if inner == BAD:
                    at = BAD
        malformed[record] = at == BAD
        if at == BAD:
            count = count_before
    return count


@compiled
def _joined(values: Array, firsts: Array, lengths: Array) -> Array:
    """Return the runs of `values` that start at `firsts`, end to end."""
    joined = np.empty(lengths.sum(), values.dtype)
    place = 0
    for run in range(len(firsts)):
        for i in range(lengths[run]):
            joined[place + i] = values[firsts[run] + i]
        place += lengths[run]
    return joined


def _key(content: bytes, entry: Array) -> str:
    return content[entry[_KEY_START] : entry[_KEY_END]].decode(errors="backslashreplace")


def _is_uneven(entries: Array) -> Array:
    """Return which entries are numeric lists whose steps differ in form."""
    return (entries[:, _WIDTH] == UNEVEN) & (entries[:, _KIND] != BYTES_LIST)


def _why_ragged(content: bytes, entries: Array) -> str:
    uneven = entries[_is_uneven(entries)]
    if len(uneven):
        return f"the steps of {_key(content, uneven[0])} differ in their number or type of values"
    short = entries[entries[:, _STEPS].argmin()]
    long = entries[entries[:, _STEPS].argmax()]
    return (
        f"{_key(content, short)} has {short[_STEPS]} steps and {_key(content, long)} has "
        f"{long[_STEPS]}"
    )


def _group(content: bytes, values: Array, records: Array, entries: Array) -> Group:
    """Join the lists of records whose `entries` [records, lists, 8] are in one order."""
    signature = {}
    columns = {}
    for lists in entries.transpose(1, 0, 2):
        key = _key(content, lists[0])
        kind = _KINDS[lists[0, _KIND]]
        width = int(lists[0, _WIDTH])
        signature[key] = (kind, width)
        if kind in ("float32", "int64") and width:
            bits = _joined(values, lists[:, _FIRST_VALUE].copy(), lists[:, _STEPS] * width)
            column = as_float(bits) if kind == "float32" else bits
            columns[key] = column if width == 1 else column.reshape(-1, width)
    return Group(records, dict(sorted(signature.items())), dict(sorted(columns.items())))


def _first_entries(entries: Array, records: int) -> Array:
    """Return the offsets [records + 1] of each record's entries."""
    return np.searchsorted(entries[:, _RECORD], np.arange(records + 1))


def _in_key_order(content: bytes, entries: Array, records: int) -> Array:
    """Sort each record's entries by their shape's hash, and keep the last of a repeated key."""
    order = np.lexsort((entries[:, _SHAPE_HASH], entries[:, _RECORD]))
    entries = entries.take(order, axis=0)
    repeats_a_key: dict[bytes, bool] = {}
    keep = np.ones(len(entries), bool)
    for start, stop in pairwise(_first_entries(entries, records).tolist()):
        own = entries[start:stop]
        shapes = own[:, _SHAPE_HASH].tobytes()
        if shapes not in repeats_a_key:
            repeats_a_key[shapes] = len({_key(content, entry) for entry in own}) < len(own)
        if repeats_a_key[shapes]:
            last = {_key(content, own[i]): i for i in np.argsort(order[start:stop])}
            keep[start:stop] = np.isin(np.arange(len(own)), list(last.values()))
    return entries.compress(keep, axis=0)


def decode(payloads: Sequence[bytes]) -> Decoded:
    """Decode records, and group the sound ones by their keys, types and widths."""
    content = b"".join(payloads)
    count = len(payloads)
    # An entry takes two bytes or more. Pages that are never written cost nothing.
    entries = np.empty((min(len(content) // 2, count * (MAX_LISTS + 1)) + 1, 8), np.int64)
    values = np.empty(len(content) + 1, np.int64)
    malformed = np.empty(count, bool)
    bounds = starts([len(payload) for payload in payloads])
    found = _decode(np.frombuffer(content, np.uint8), bounds, entries, values, malformed)
    entries = _in_key_order(content, entries[:found], count)
    first = _first_entries(entries, count)

    record_of = entries[:, _RECORD]
    steps = np.zeros(count, np.int64)
    np.maximum.at(steps, record_of, entries[:, _STEPS])
    misfits = (entries[:, _STEPS] != steps[record_of]) | _is_uneven(entries)
    ragged = {
        record: _why_ragged(content, entries[first[record] : first[record + 1]])
        for record in np.unique(record_of[misfits]).tolist()
    }

    alike = defaultdict(list)
    for record in np.flatnonzero(steps).tolist():
        if record not in ragged:
            shapes = entries[first[record] : first[record + 1], _SHAPE_HASH]
            alike[shapes.tobytes()].append(record)
    groups = []
    for records in alike.values():
        lists = first[records[0] + 1] - first[records[0]]
        own = entries[first[records][:, None] + np.arange(lists)]
        groups.append(_group(content, values, np.array(records), own))
    return Decoded(steps, malformed, ragged, groups)
