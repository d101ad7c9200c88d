"""Packs: eight numbers that a CPU works on at once, in code that also runs a number at a time.

A kernel takes a `ramp`: `full_ramp()`, the pack 0 to 7, on the CPU, and plain 0 on CUDA. `load`
then gives packs or plain numbers, and arithmetic and the functions here work on either. Each
function's body is its meaning for plain numbers. Packs are never checked against an array's end,
so arrays are padded by WIDTH.
"""

import math
from typing import Any

import numpy as np

from milemark.arrays import Array
from milemark.geometry import simd_llvm as llvm
from milemark.geometry.jit import natural, shared
from milemark.geometry.simd_llvm import full_ramp
from milemark.geometry.simd_type import WIDTH, for_packs

__all__ = ["WIDTH", "full_ramp"]

CACHE_LINE = 64  # bytes

Pack = Any  # a pack, or a plain number
Index = tuple[int, ...]


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def in_blocks(fields: Array) -> Array:
    """[F, items in whole packs], flat, with the F packs of each eight items side by side."""
    return fields.reshape(len(fields), -1, WIDTH).transpose(1, 0, 2).ravel()


@shared
def spot(ramp: Pack, item: int, fields: int) -> int:
    """Where `in_blocks` puts an item's first field; each other is WIDTH further on."""
    lane = item & (WIDTH - width(ramp))  # packs begin where blocks do
    return natural((item - lane) * fields + lane)


@for_packs(llvm.width)
def width(ramp: Pack) -> int:
    return 1


@for_packs(llvm.load)
def load(ramp: Pack, array: Array, index: Index) -> Pack:
    """From `index` on, along the last axis."""
    return array[index]


@for_packs(llvm.store)
def store(array: Array, index: Index, values: Pack) -> None:
    array[index] = values


@for_packs(llvm.store_where)
def store_where(array: Array, index: Index, values: Pack, mask: Pack) -> None:
    """The chosen integers side by side from `index` on.

    What follows them, up to a pack, is spoiled.
    """
    array[index] = values


@for_packs(llvm.spread)
def spread(ramp: Pack, value: Any) -> Pack:
    return value


@for_packs(llvm.pick)
def pick(mask: Pack, yes: Pack, no: Pack) -> Pack:
    return yes if mask else no


@for_packs(llvm.chooser("<"))
def least(a: Pack, b: Pack) -> Pack:
    return a if a < b else b


@for_packs(llvm.chooser(">"))
def most(a: Pack, b: Pack) -> Pack:
    return a if a > b else b


@for_packs(llvm.root)
def root(values: Pack) -> Pack:
    return np.float32(math.sqrt(values))


@for_packs(llvm.truncate)
def truncate(values: Pack) -> Pack:
    """float32 to int32, toward zero."""
    return np.int32(values)


@for_packs(llvm.count)
def count_of(mask: Pack) -> int:
    return 1 if mask else 0


@for_packs(llvm.reducer("smin"))
def least_of(values: Pack) -> Any:
    """Of integers, or of floats that are not negative."""
    return values


@for_packs(llvm.reducer("smax"))
def most_of(values: Pack) -> Any:
    return values


@for_packs(llvm.gather)
def gather(array: Array, start: int, places: Pack) -> Pack:
    return array[start + places]


@for_packs(llvm.store_rows)
def store_rows(array: Array, index: Index, first: Pack, others: tuple[Pack, ...]) -> None:
    """Eight values as the row at `index`; for packs, as that row and the seven after it."""
    row = array[index]
    row[0] = first
    for column in range(len(others)):
        row[column + 1] = others[column]


@for_packs(llvm.zero_rows)
def zero_rows(ramp: Pack, array: Array, index: Index) -> None:
    """For the index (n, first, stop): `array[n, first:stop, :] = 0`."""
    n, first, stop = index
    for row in range(first, stop):
        for column in range(array.shape[2]):
            array[n, row, column] = 0


@for_packs(llvm.bits)
def bits_of(mask: Pack) -> int:
    return 1 if mask else 0


@for_packs(llvm.lowest_bit)
def lowest_bit(ramp: Pack, bits: int) -> int:
    """The place of the first that is set."""
    return 0


@for_packs(llvm.first_where)
def first_where(values: Pack, mask: Pack) -> Any:
    """The mask must be true somewhere."""
    return values
