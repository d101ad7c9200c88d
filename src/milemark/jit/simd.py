"""Vectors: eight numbers that a CPU works on at once, in code that also runs a number at a time.

A kernel takes `lane_ids`, the numbers of a vector's lanes, which have nothing to do with a road's:
`full_lane_ids()`, the vector 0 to 7, on the CPU, and plain 0 on CUDA. `load`
then gives vectors or plain numbers, and arithmetic and the functions here work on either. Each
function's body is its meaning for plain numbers. Vectors are never checked against an array's end,
so arrays are padded by WIDTH.
"""

import math
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.jit import simd_llvm as llvm
from milemark.jit.compiler import device_function, nonnegative
from milemark.jit.simd_llvm import full_lane_ids
from milemark.jit.simd_type import WIDTH, for_vectors

__all__ = ["WIDTH", "full_lane_ids"]

CACHE_LINE = 64  # bytes

Vec = Any  # a vector, or a plain number
Index = tuple[int, ...]


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def in_blocks(fields: Array) -> Array:
    """Flatten [F, items in whole vectors], with the F vectors of each eight items side by side."""
    return fields.reshape(len(fields), -1, WIDTH).transpose(1, 0, 2).ravel()


def from_blocks(blocks: Array, fields: int) -> Array:
    """Return the [fields, items] that `in_blocks` has flattened."""
    return blocks.reshape(-1, fields, WIDTH).transpose(1, 0, 2).reshape(fields, -1)


@device_function
def spot(lane_ids: Vec, item: int, fields: int) -> int:
    """Return where `in_blocks` puts an item's first field; each other is WIDTH further on."""
    lane = item & (WIDTH - width(lane_ids))  # vectors begin where blocks do
    return nonnegative((item - lane) * fields + lane)


@for_vectors(llvm.width)
def width(lane_ids: Vec) -> int:
    return 1


@for_vectors(llvm.load)
def load(lane_ids: Vec, array: Array, index: Index) -> Vec:
    """Return the vector from `index` on, along the last axis."""
    return array[index]


@for_vectors(llvm.load_swapped)
def load_swapped(lane_ids: Vec, array: Array, index: tuple[int]) -> Vec:
    """Return what `load` does, if each item at an even place had changed places with the next."""
    return array[index[0] ^ 1]


@for_vectors(llvm.store)
def store(array: Array, index: Index, values: Vec) -> None:
    array[index] = values


@for_vectors(llvm.store_where)
def store_where(array: Array, index: Index, values: Vec, mask: Vec) -> None:
    """Store the chosen values side by side from `index` on.

    What follows them, up to a vector, is spoiled.
    """
    array[index] = values


@for_vectors(llvm.broadcast)
def broadcast(lane_ids: Vec, value: Any) -> Vec:
    return value


@for_vectors(llvm.where)
def where(mask: Vec, yes: Vec, no: Vec) -> Vec:
    return yes if mask else no


@for_vectors(llvm.chooser("<"))
def minimum(a: Vec, b: Vec) -> Vec:
    return a if a < b else b


@for_vectors(llvm.chooser(">"))
def maximum(a: Vec, b: Vec) -> Vec:
    return a if a > b else b


@for_vectors(llvm.multiply_add)
def multiply_add(a: Vec, b: Vec, c: Vec) -> Vec:
    """Return a * b + c, in one instruction and with one rounding where the processor has that."""
    return a * b + c


@for_vectors(llvm.sqrt)
def sqrt(values: Vec) -> Vec:
    return np.float32(math.sqrt(values))


@for_vectors(llvm.truncate)
def truncate(values: Vec) -> Vec:
    """Round float32 to int32, toward zero."""
    return np.int32(values)


@for_vectors(llvm.count)
def count_of(mask: Vec) -> int:
    return 1 if mask else 0


@for_vectors(llvm.reducer("<"))
def min_of(values: Vec) -> Any:
    return values


@for_vectors(llvm.reducer(">"))
def max_of(values: Vec) -> Any:
    return values


@for_vectors(llvm.last)
def last_of(values: Vec) -> Any:
    return values


@for_vectors(llvm.shift)
def shifted(first: Any, values: Vec) -> Vec:
    """Return what comes before each of the values, where `first` comes before them all."""
    return first


@for_vectors(llvm.gather)
def gather(array: Array, start: int, places: Vec) -> Vec:
    return array[start + places]


@for_vectors(llvm.zero_rows)
def zero_rows(lane_ids: Vec, array: Array, index: Index) -> None:
    """Do `array[n, first:stop, :] = 0`, for the index (n, first, stop)."""
    n, first, stop = index
    for row in range(first, stop):
        for column in range(array.shape[2]):
            array[n, row, column] = 0


@for_vectors(llvm.bits)
def bits_of(mask: Vec) -> int:
    return 1 if mask else 0


@for_vectors(llvm.lowest_bit)
def lowest_bit(lane_ids: Vec, bits: int) -> int:
    """Return the place of the lowest bit that is set."""
    return 0


@for_vectors(llvm.first_where)
def first_where(values: Vec, mask: Vec) -> Any:
    """Return the first of the values whose mask is true. One must be."""
    return values
