"""Ragged arrays: the items of all rows end to end, and `start`, the [rows + 1] offsets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def starts(lengths: ArrayLike) -> Array:
    """Return the offsets [rows + 1] of rows with these lengths."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def owners(start: Array) -> Array:
    """Return the row that each item belongs to."""
    return np.repeat(np.arange(len(start) - 1), np.diff(start))
