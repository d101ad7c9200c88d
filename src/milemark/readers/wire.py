"""Protobuf's wire format, decoded a column at a time: one field of many messages per call."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from milemark.arrays import Array
from milemark.geometry.jit import compiled, shared
from milemark.readers.problems import MAX_FIELDS, check_limit, malformed

VARINT, FIXED64, BYTES, GROUP_START, GROUP_END, FIXED32 = range(6)
BAD = -1  # in place of a position or a count: the bytes are not protobuf
_MAX_TAG = 2**32 - 1


@shared
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """The varint at `at` as a signed 64-bit number, and the position after it."""
    value, shift, after = 0, 0, BAD
    while at < end and shift < 70:
        byte = int(data[np.uint64(at)])
        value |= (byte & 0x7F) << shift
        at += 1
        shift += 7
        if byte < 0x80:
            after = at
            break
    return value, after


@shared
def _fixed(data: Array, at: int, size: int) -> int:
    value = 0
    for i in range(size):
        value |= int(data[np.uint64(at + i)]) << (8 * i)
    return value


@shared
def _value(data: Array, at: int, end: int, wire: int) -> tuple[int, int]:
    """A field's bits (its length, for BYTES), and the position after the field."""
    value, after = 0, BAD
    if wire == FIXED64:
        if end - at >= 8:
            value, after = _fixed(data, at, 8), at + 8
    elif wire == FIXED32:
        if end - at >= 4:
            value, after = _fixed(data, at, 4), at + 4
    elif wire in (VARINT, BYTES):
        value, after = _varint(data, at, end)
        if wire == BYTES and after != BAD:
            after = after + value if 0 <= value <= end - after else BAD
    elif wire in (GROUP_START, GROUP_END):
        after = at
    return value, after


@shared
def _field(data: Array, at: int, end: int) -> tuple[int, int, int]:
    """The next field's tag and value, and the position after it. A group is skipped whole."""
    first, value, depth = 0, 0, 0
    while at != BAD and (first == 0 or depth > 0):
        tag, at = _varint(data, at, end)
        if at != BAD and 8 <= tag <= _MAX_TAG:
            first = first or tag
            value, at = _value(data, at, end, tag & 7)
            depth += int(tag & 7 == GROUP_START) - int(tag & 7 == GROUP_END)
        else:
            at = BAD
    return first, value, at if depth == 0 else BAD


@compiled
def _list_fields(data: Array, spans: Array, table: Array) -> int:
    """Count the fields, and write owner, tag, value and end for as many as `table` [4, n] holds."""
    count = 0
    for span in range(spans.shape[1]):
        at, end = spans[1, span], spans[2, span]
        while at < end:
            tag, value, at = _field(data, at, end)
            if at == BAD:
                return BAD
            if count < table.shape[1]:
                table[0, count], table[1, count] = spans[0, span], tag
                table[2, count], table[3, count] = value, at
            count += 1
    return count


@compiled
def _read_scalars(data: Array, spans: Array, column_of: Array, bits: Array) -> int:
    for span in range(spans.shape[1]):
        at, end = spans[1, span], spans[2, span]
        while at < end:
            tag, value, at = _field(data, at, end)
            if at == BAD:
                return BAD
            if tag < len(column_of) and column_of[tag] >= 0:
                bits[column_of[tag], spans[0, span]] = value
    return 0


@compiled
def _read_repeated(data: Array, fields: Array, wire: int, table: Array) -> int:
    """Count the numbers in fields, packed or not; write owner and bits as `table` [2, n] allows."""
    count = 0
    for field in range(fields.shape[1]):
        value, end = fields[2, field], fields[3, field]
        packed = fields[1, field] & 7 == BYTES
        at = end - (value if packed else 1)
        while at < end:
            if packed:
                value, at = _value(data, at, end, wire)
                if at == BAD:
                    return BAD
            else:
                at = end
            if count < table.shape[1]:
                table[0, count], table[1, count] = fields[0, field], value
            count += 1
    return count


def _checked(count: int) -> int:
    if count == BAD:
        raise malformed("it is not valid protobuf")
    check_limit(count, MAX_FIELDS, "fields")
    return count


def as_double(bits: Array) -> Array:
    return bits.view(np.float64)


def as_float(bits: Array) -> Array:
    return bits.astype(np.uint32).view(np.float32)


class Column(NamedTuple):
    """The values of a repeated field, and which message each belongs to."""

    owner: Array
    bits: Array


class Messages:
    """`count` messages of one type within one record.

    `spans` [3, n] holds owner, start and end. Spans with one owner merge, as protobuf demands of
    a singular field that occurs twice. `parent` [count] says whose child each message is.
    """

    def __init__(self, data: Array, spans: Array, parent: Array) -> None:
        self._data, self._spans = data, np.ascontiguousarray(spans, np.int64)
        self.parent, self.count = parent, len(parent)

    @classmethod
    def root(cls, payload: bytes) -> "Messages":
        spans = np.array([[0], [0], [len(payload)]])
        return cls(np.frombuffer(payload, np.uint8), spans, np.zeros(1, np.int64))

    @cached_property
    def _fields(self) -> Array:
        count = _checked(_list_fields(self._data, self._spans, np.empty((4, 0), np.int64)))
        table = np.empty((4, count), np.int64)
        _list_fields(self._data, self._spans, table)
        return table

    def _tagged(self, number: int, *wires: int) -> Array:
        tags = self._fields[1]
        chosen = np.logical_or.reduce([tags == number << 3 | wire for wire in wires])
        return self._fields.compress(chosen, axis=1)

    def tags(self) -> set[tuple[int, int]]:
        """The field numbers and wire types that occur."""
        return {(tag >> 3, tag & 7) for tag in np.unique(self._fields[1]).tolist()}

    def repeated(self, number: int) -> "Messages":
        """The messages in a repeated field."""
        owner, _, length, end = self._tagged(number, BYTES)
        return Messages(self._data, np.stack([np.arange(len(end)), end - length, end]), owner)

    def singular(self, number: int) -> "Messages":
        """One message for each of these; an empty one where the field is absent."""
        owner, _, length, end = self._tagged(number, BYTES)
        return Messages(self._data, np.stack([owner, end - length, end]), np.arange(self.count))

    def one_of(self, *numbers: int) -> tuple[Array, dict[int, "Messages"]]:
        """Which field of a oneof each message sets (0 for none), and each field's messages."""
        members = np.isin(self._fields[1], [number << 3 | BYTES for number in numbers])
        owner, tag, length, end = self._fields.compress(members, axis=1)
        which = np.zeros(self.count, np.int64)
        which[owner] = tag >> 3
        # Setting another member of a oneof clears what came before it.
        cleared = np.zeros(self.count, np.int64)
        other = tag >> 3 != which[owner]
        cleared[owner[other]] = end[other]
        spans, alive = np.stack([owner, end - length, end]), end > cleared[owner]
        return which, {
            number: Messages(
                self._data, spans[:, alive & (tag >> 3 == number)], np.arange(self.count)
            )
            for number in numbers
        }

    def scalars(self, *fields: tuple[int, int], default: int = 0) -> Array:
        """int64 [fields, count]: the bits of each (number, wire type). The last value counts."""
        tags = [number << 3 | wire for number, wire in fields]
        column_of = np.full(max(tags) + 1, -1)
        column_of[tags] = np.arange(len(tags))
        bits = np.full((len(tags), self.count), default, np.int64)
        _checked(_read_scalars(self._data, self._spans, column_of, bits))
        return bits

    def numbers(self, number: int, wire: int) -> Column:
        """A repeated numeric field, packed or not."""
        fields = self._tagged(number, wire, BYTES)
        count = _checked(_read_repeated(self._data, fields, wire, np.empty((2, 0), np.int64)))
        table = np.empty((2, count), np.int64)
        _read_repeated(self._data, fields, wire, table)
        return Column(*table)

    def strings(self, number: int) -> list[bytes]:
        _, _, lengths, ends = self._tagged(number, BYTES).tolist()
        return [self._data[end - n : end].tobytes() for n, end in zip(lengths, ends, strict=True)]
