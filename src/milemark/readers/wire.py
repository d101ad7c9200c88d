"""Protobuf's wire format, decoded a column at a time: one field of many messages per call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, kernel
from milemark.readers.problems import MAX_FIELDS, check_limit, malformed

VARINT, FIXED64, BYTES, GROUP_START, GROUP_END, FIXED32 = range(6)
BAD = -1  # in place of a position or a count: the bytes are not protobuf
_MAX_TAG = 2**32 - 1


@device_function
def _byte(data: Array, at: int) -> int:
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@device_function
def _varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """The varint at `at` as a signed 64-bit number, and the position after it."""
    if at < end and _byte(data, at) < 0x80:
        return _byte(data, at), at + 1
    value = 0
    shift = 0
    while at < end and shift < 70:
        value |= (_byte(data, at) & 0x7F) << shift
        if _byte(data, at) < 0x80:
            return value, at + 1
        at += 1
        shift += 7
    return 0, BAD


@device_function
def _word(data: Array, at: int) -> int:
    low = _byte(data, at) | _byte(data, at + 1) << 8
    return low | _byte(data, at + 2) << 16 | _byte(data, at + 3) << 24


@device_function
def next_value(data: Array, at: int, end: int, wire: int) -> tuple[int, int]:
    """A field's bits (its length, for BYTES), and the position after the field."""
    if wire == FIXED64:
        return (_word(data, at) | _word(data, at + 4) << 32, at + 8) if end - at >= 8 else (0, BAD)
    if wire == FIXED32:
        return (_word(data, at), at + 4) if end - at >= 4 else (0, BAD)
    if wire > BYTES:
        return 0, at if wire <= GROUP_END else BAD
    value, at = _varint(data, at, end)
    if wire == BYTES and at != BAD:
        return value, at + value if 0 <= value <= end - at else BAD
    return value, at


@device_function
def _any_field(data: Array, at: int, end: int) -> tuple[int, int, int]:
    tag, at = _varint(data, at, end)
    if at == BAD or not 8 <= tag <= _MAX_TAG:
        return 0, 0, BAD
    value, at = next_value(data, at, end, tag & 7)
    return tag, value, at


@device_function
def next_field(data: Array, at: int, end: int) -> tuple[int, int, int]:
    """The next field's tag and value, and the position after it. A group is skipped whole."""
    tag, value, at = _any_field(data, at, end)
    if GROUP_START <= tag & 7 <= GROUP_END:
        depth = 1 if tag & 7 == GROUP_START else -1
        while depth > 0 and at != BAD:
            inner, _, at = _any_field(data, at, end)
            depth += int(inner & 7 == GROUP_START) - int(inner & 7 == GROUP_END)
        return tag, 0, at if depth == 0 else BAD
    return tag, value, at


@device_function
def _scalars(data: Array, at: int, end: int, column_of: Array, bits: Array, row: int) -> bool:
    while at < end:
        tag, value, at = next_field(data, at, end)
        if at == BAD:
            return False
        if tag < len(column_of) and column_of[np.uint64(tag)] >= 0:
            bits[np.uint64(column_of[np.uint64(tag)]), np.uint64(row)] = value
    return True


@kernel
def find_fields(data: Array, spans: Array, column_of: Array, table: Array) -> int:
    """Count the wanted fields, and describe as many as `table` [5, n] has room for."""
    count = 0
    for span in range(spans.shape[1]):
        at = spans[1, span]
        end = spans[2, span]
        while at < end:
            tag, value, at = next_field(data, at, end)
            if at == BAD:
                return BAD
            if tag < len(column_of) and column_of[tag] >= 0:
                if count < table.shape[1]:
                    table[0, count] = spans[0, span]
                    table[1, count] = at - value
                    table[2, count] = at
                    table[3, count] = column_of[tag]
                    table[4, count] = value
                count += 1
    return count


@kernel
def read_scalars(data: Array, spans: Array, column_of: Array, bits: Array) -> int:
    for span in range(spans.shape[1]):
        if not _scalars(data, spans[1, span], spans[2, span], column_of, bits, spans[0, span]):
            return BAD
    return 0


@kernel
def count_children(data: Array, spans: Array, wanted: int, lengths: Array) -> int:
    count = 0
    for span in range(spans.shape[1]):
        at = spans[1, span]
        end = spans[2, span]
        before = count
        while at < end:
            tag, _, at = next_field(data, at, end)
            if at == BAD:
                return BAD
            count += tag == wanted
        lengths[spans[0, span]] += count - before
    return count


@kernel
def read_children(
    data: Array,
    spans: Array,
    wanted: int,
    column_of: Array,
    only_if_last: bool,
    kept: Array,
    bits: Array,
) -> int:
    """After `count_children` has found the spans sound, and `kept` and `bits` are sized by it."""
    child = 0
    row = 0
    last = len(bits) - 1
    for span in range(spans.shape[1]):
        at = spans[1, span]
        end = spans[2, span]
        while at < end:
            tag, length, at = next_field(data, at, end)
            if tag == wanted:
                for column in range(len(bits)):
                    bits[column, np.uint64(row)] = 0
                if not _scalars(data, at - length, at, column_of, bits, row):
                    return BAD
                kept[child] = not only_if_last or bits[last, row] != 0
                row += kept[child]
                child += 1
    return row


@kernel
def read_repeated(data: Array, fields: Array, wire: int, table: Array) -> int:
    """Count the numbers in fields, packed or not; write owner and bits as `table` [2, n] allows."""
    count = 0
    for field in range(fields.shape[1]):
        packed = fields[3, field] == 1
        value = fields[4, field]
        end = fields[2, field]
        at = fields[1, field] if packed else end - 1
        while at < end:
            if packed:
                value, at = next_value(data, at, end, wire)
                if at == BAD:
                    return BAD
            else:
                at = end
            if count < table.shape[1]:
                table[0, count] = fields[0, field]
                table[1, count] = value
            count += 1
    return count


Field = tuple[int, int]  # number and wire type
_TAGS = 128  # we read fields 1 to 15, and skip the rest
_GUESS = 1024  # fields; more take a second pass


def _checked(count: int) -> int:
    if count == BAD:
        raise malformed("it is not valid protobuf")
    check_limit(count, MAX_FIELDS, "fields")
    return count


def _columns(fields: Sequence[Field]) -> Array:
    """By tag: its place among `fields`, or -1."""
    column_of = np.full(_TAGS, -1, np.int8)
    for column, (number, wire) in enumerate(fields):
        column_of[number << 3 | wire] = column
    return column_of


def as_double(bits: Array) -> Array:
    return bits.view(np.float64)


def as_float(bits: Array) -> Array:
    return bits.astype(np.uint32).view(np.float32)


class Column(NamedTuple):
    """The values of a repeated field, and which message each belongs to."""

    owner: Array
    bits: Array


class Table(NamedTuple):
    """The n messages in a repeated field."""

    lengths: Array  # how many each parent has
    kept: Array  # bool [n]
    bits: Array  # int64 [fields, kept messages]


class Messages:
    """`count` messages of one type within one record.

    `spans` [3, n] holds owner, start and end. Spans with one owner merge, as protobuf demands of
    a singular field that occurs twice. `parent` [count] says whose child each message is.
    """

    def __init__(self, data: Array, spans: Array, parent: Array) -> None:
        self._data = data
        self._spans = np.ascontiguousarray(spans, np.int64)
        self.parent = parent
        self.count = len(parent)

    @classmethod
    def root(cls, payload: bytes) -> "Messages":
        spans = np.array([[0], [0], [len(payload)]])
        return cls(np.frombuffer(payload, np.uint8), spans, np.zeros(1, np.int64))

    def _find(self, *fields: Field) -> Array:
        """[5, n]: owner, start, end, place among `fields` and value of each that occurs."""
        column_of = _columns(fields)
        table = np.empty((5, _GUESS), np.int64)
        count = _checked(find_fields(self._data, self._spans, column_of, table))
        if count > _GUESS:
            table = np.empty((5, count), np.int64)
            find_fields(self._data, self._spans, column_of, table)
        return table[:, :count]

    def has(self, *fields: Field) -> set[Field]:
        """Those of these fields that occur. Raises if the messages are not protobuf."""
        return {fields[column] for column in set(self._find(*fields)[3].tolist())}

    def repeated(self, number: int) -> "Messages":
        """The messages in a repeated field."""
        spans = self._find((number, BYTES))[:3]
        parent = spans[0].copy()
        spans[0] = np.arange(len(parent))
        return Messages(self._data, spans, parent)

    def singular(self, number: int) -> "Messages":
        """One message for each of these; an empty one where the field is absent."""
        return Messages(self._data, self._find((number, BYTES))[:3], np.arange(self.count))

    def one_of(self, *numbers: int) -> tuple[Array, dict[int, "Messages"]]:
        """Which field of a oneof each message sets (0 for none), and each field's messages."""
        found = self._find(*((number, BYTES) for number in numbers))
        owner = found[0]
        end = found[2]
        member = np.array(numbers)[found[3]]
        which, cleared = np.zeros((2, self.count), np.int64)
        which[owner] = member
        # Setting another member of a oneof clears what came before it.
        other = member != which[owner]
        cleared[owner[other]] = end[other]
        member[end <= cleared[owner]] = 0
        parent = np.arange(self.count)
        return which, {n: Messages(self._data, found[:3, member == n], parent) for n in numbers}

    def scalars(self, *fields: Field, default: int = 0) -> Array:
        """int64 [fields, count]: the bits of each field. The last value counts."""
        bits = np.full((len(fields), self.count), default, np.int64)
        _checked(read_scalars(self._data, self._spans, _columns(fields), bits))
        return bits

    def table(self, number: int, *fields: Field, only_if_last: bool = False) -> Table:
        """The scalars of a repeated message in one pass; perhaps only where the last is not 0."""
        lengths = np.zeros(self.count, np.int64)
        count = _checked(count_children(self._data, self._spans, number << 3 | BYTES, lengths))
        kept = np.empty(count, bool)
        bits = np.empty((len(fields), count), np.int64)
        rows = read_children(
            self._data, self._spans, number << 3 | BYTES, _columns(fields), only_if_last, kept, bits
        )
        return Table(lengths, kept, bits[:, : _checked(rows)])

    def numbers(self, number: int, wire: int) -> Column:
        """A repeated numeric field, packed or not."""
        fields = np.ascontiguousarray(self._find((number, wire), (number, BYTES)))
        count = _checked(read_repeated(self._data, fields, wire, np.empty((2, 0), np.int64)))
        table = np.empty((2, count), np.int64)
        read_repeated(self._data, fields, wire, table)
        return Column(*table)

    def strings(self, number: int) -> dict[int, bytes]:
        """By message: the last value of a bytes field, where there is one."""
        spans = self._find((number, BYTES))[:3].T.tolist()
        return {owner: self._data[start:end].tobytes() for owner, start, end in spans}
