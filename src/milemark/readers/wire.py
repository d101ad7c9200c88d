"""Protobuf's wire format, decoded a column at a time: one field of many messages per call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.readers import wire_kernels as kernels
from milemark.readers.problems import MAX_FIELDS, check_limit, malformed
from milemark.readers.wire_kernels import BAD, BYTES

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
        count = _checked(kernels.find_fields(self._data, self._spans, column_of, table))
        if count > _GUESS:
            table = np.empty((5, count), np.int64)
            kernels.find_fields(self._data, self._spans, column_of, table)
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
        _checked(kernels.read_scalars(self._data, self._spans, _columns(fields), bits))
        return bits

    def table(self, number: int, *fields: Field, only_if_last: bool = False) -> Table:
        """The scalars of a repeated message in one pass; perhaps only where the last is not 0."""
        lengths = np.zeros(self.count, np.int64)
        count = _checked(
            kernels.count_children(self._data, self._spans, number << 3 | BYTES, lengths)
        )
        kept = np.empty(count, bool)
        bits = np.empty((len(fields), count), np.int64)
        rows = kernels.read_children(
            self._data, self._spans, number << 3 | BYTES, _columns(fields), only_if_last, kept, bits
        )
        return Table(lengths, kept, bits[:, : _checked(rows)])

    def numbers(self, number: int, wire: int) -> Column:
        """A repeated numeric field, packed or not."""
        fields = np.ascontiguousarray(self._find((number, wire), (number, BYTES)))
        count = _checked(
            kernels.read_repeated(self._data, fields, wire, np.empty((2, 0), np.int64))
        )
        table = np.empty((2, count), np.int64)
        kernels.read_repeated(self._data, fields, wire, table)
        return Column(*table)

    def strings(self, number: int) -> dict[int, bytes]:
        """By message: the last value of a bytes field, where there is one."""
        spans = self._find((number, BYTES))[:3].T.tolist()
        return {owner: self._data[start:end].tobytes() for owner, start, end in spans}
