"""Counting the steps of `SequenceExample` records from their framing, without decoding a value.

This is the ledger's `in`. It takes nothing from the decoder, so a decoder that loses steps fails
the balance.
"""

from collections.abc import Sequence

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.jit.compiler import device_function, kernel
from milemark.readers.wire import BAD, BYTES, next_field

MAX_LISTS = 4096  # in a record; one with more is malformed
_FEATURE_LISTS = 2 << 3 | BYTES  # the tags of the fields on the way to a step
_ENTRY = 1 << 3 | BYTES
_KEY = 1 << 3 | BYTES
_LIST = 2 << 3 | BYTES
_FEATURE = 1 << 3 | BYTES
_KEY_START, _KEY_END, _LENGTH = range(3)  # columns of the table of a record's lists


@device_function
def _count_features(data: Array, at: int, end: int) -> int:
    count = 0
    while at < end:
        tag, _, at = next_field(data, at, end)
        if at == BAD:
            return BAD
        if tag == _FEATURE:
            count += 1
    return count


@device_function
def _measure_list(data: Array, at: int, end: int, row: Array) -> bool:
    """Write an entry's key and its list's length into `row`. Return whether it is sound."""
    row[:] = 0
    while at < end:
        tag, size, at = next_field(data, at, end)
        if at == BAD:
            return False
        if tag == _KEY:
            row[_KEY_START] = at - size
            row[_KEY_END] = at
        elif tag == _LIST:
            count = _count_features(data, at - size, at)
            if count == BAD:
                return False
            row[_LENGTH] += count
    return True


@device_function
def _measure_lists(data: Array, at: int, end: int, lists: Array) -> int:
    """Fill in a row of `lists` for each list of a record. Return their number, or BAD."""
    count = 0
    while at < end:
        tag, size, at = next_field(data, at, end)
        if at == BAD:
            return BAD
        inner = at - size if tag == _FEATURE_LISTS else at
        while inner < at:
            tag, size, inner = next_field(data, inner, at)
            if inner == BAD:
                return BAD
            if tag == _ENTRY:
                if count == len(lists):
                    return BAD
                if not _measure_list(data, inner - size, inner, lists[count]):
                    return BAD
                count += 1
    return count


@device_function
def _same_key(data: Array, first: Array, second: Array) -> bool:
    size = first[_KEY_END] - first[_KEY_START]
    if second[_KEY_END] - second[_KEY_START] != size:
        return False
    same = 0
    while same < size and data[first[_KEY_START] + same] == data[second[_KEY_START] + same]:
        same += 1
    return same == size


@device_function
def _longest_list(data: Array, lists: Array, count: int) -> int:
    """Return the greatest length. A list whose key comes again is replaced, as in any map."""
    longest = 0
    for this in range(count - 1, -1, -1):
        if lists[this, _LENGTH] > longest:
            later = this + 1
            while later < count and not _same_key(data, lists[this], lists[later]):
                later += 1
            if later == count:
                longest = lists[this, _LENGTH]
    return longest


@kernel
def _count_steps(data: Array, bounds: Array, lists: Array, steps: Array) -> None:
    for record in range(len(steps)):
        count = _measure_lists(data, bounds[record], bounds[record + 1], lists)
        if count != BAD:
            steps[record] = _longest_list(data, lists, count)


def count_steps(payloads: Sequence[bytes]) -> Array:
    """Return int64 [records]: the length of each one's longest list, or 0 if it has no framing."""
    bounds = starts([len(payload) for payload in payloads])
    lists = np.empty((MAX_LISTS, 3), np.int64)
    steps = np.zeros(len(payloads), np.int64)
    _count_steps(np.frombuffer(b"".join(payloads), np.uint8), bounds, lists, steps)
    return steps
