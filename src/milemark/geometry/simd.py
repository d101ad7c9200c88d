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
from milemark.geometry.simd_llvm import WIDTH, full_ramp

__all__ = ["WIDTH", "full_ramp"]

Pack = Any  # a pack, or a plain number
Index = tuple[int, ...]


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


@llvm.for_packs(llvm.width)
def width(ramp: Pack) -> int:
    return 1


@llvm.for_packs(llvm.load)
def load(ramp: Pack, array: Array, index: Index) -> Pack:
    """From `index` on, along the last axis."""
    return array[index]


@llvm.for_packs(llvm.store)
def store(array: Array, index: Index, values: Pack) -> None:
    array[index] = values


@llvm.for_packs(llvm.store_where)
def store_where(array: Array, index: Index, values: Pack, mask: Pack) -> None:
    """The chosen integers side by side from `index` on.

    What follows them, up to a pack, is spoiled.
    """
    array[index] = values


@llvm.for_packs(llvm.spread)
def spread(ramp: Pack, value: Any) -> Pack:
    return value


@llvm.for_packs(llvm.pick)
def pick(mask: Pack, yes: Pack, no: Pack) -> Pack:
    return yes if mask else no


@llvm.for_packs(llvm.chooser("<"))
def least(a: Pack, b: Pack) -> Pack:
    return a if a < b else b


@llvm.for_packs(llvm.chooser(">"))
def most(a: Pack, b: Pack) -> Pack:
    return a if a > b else b


@llvm.for_packs(llvm.root)
def root(values: Pack) -> Pack:
    return np.float32(math.sqrt(values))


@llvm.for_packs(llvm.truncate)
def truncate(values: Pack) -> Pack:
    """float32 to int32, toward zero."""
    return np.int32(values)


@llvm.for_packs(llvm.count)
def count_of(mask: Pack) -> int:
    return 1 if mask else 0


@llvm.for_packs(llvm.reducer("smin"))
def least_of(integers: Pack) -> int:
    return integers


@llvm.for_packs(llvm.reducer("smax"))
def most_of(integers: Pack) -> int:
    return integers


@llvm.for_packs(llvm.gather)
def gather(array: Array, row: int, columns: Pack) -> Pack:
    return array[row, columns]


@llvm.for_packs(llvm.store_rows)
def store_rows(array: Array, index: Index, first: Pack, others: tuple[Pack, ...]) -> None:
    """Eight values as the row at `index`; for packs, as that row and the seven after it."""
    row = array[index]
    row[0] = first
    for column in range(len(others)):
        row[column + 1] = others[column]
