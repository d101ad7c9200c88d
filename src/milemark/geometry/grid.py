"""Uniform grids over segments, for finding those near a point."""

from typing import NamedTuple

import numpy as np

from milemark.arrays import Array, starts
from milemark.geometry.jit import ONE, ZERO, f32, natural, shared
from milemark.geometry.segments import HALF_SPAN, MID_X, MID_Y
from milemark.geometry.simd import WIDTH

MAX_CELLS_ACROSS = 256  # a wider map gets larger cells
_LEFT, _LOWER, _COLUMNS_PER_METRE, _ROWS_PER_METRE, _OVERHANG = range(5)
FIRST_CELL, FIRST_SEGMENT, _COLUMNS, _ROWS = range(4)


class Grid(NamedTuple):
    """G grids.

    Segments go by the cell of their midpoint, so a run of cells is a run of segments.
    """

    segments: Array  # float32 [SEGMENT_COLUMNS, S + WIDTH]
    cell_start: Array  # int32: for each grid, row by row, offsets from its first segment
    frame: Array  # float32 [5, G]
    shape: Array  # int64 [4, G]


def build_grid(table: Array, width: float, height: float) -> Grid:
    """One grid over segments [S, SEGMENT_COLUMNS], with cells of this many metres."""
    middle = table[:, MID_X : MID_Y + 1] if len(table) else np.zeros((1, 2), np.float32)
    x, y = middle.T
    low, extent = np.array([x.min(), y.min()]), np.array([np.ptp(x), np.ptp(y)])
    per_metre = (1 / np.maximum((width, height), extent / MAX_CELLS_ACROSS)).astype(np.float32)
    column, row = (((v - low[k]) * per_metre[k]).astype(np.int64) for k, v in enumerate((x, y)))
    columns, rows = column.max() + 1, row.max() + 1
    cell = (row * columns + column)[: len(table)]
    overhang = table[:, HALF_SPAN].max(initial=0) + 0.01  # a centimetre for rounding at a border
    return Grid(
        np.pad(table.take(np.argsort(cell, kind="stable"), axis=0), ((0, WIDTH), (0, 0))).T.copy(),
        starts(np.bincount(cell, minlength=columns * rows)).astype(np.int32),
        np.array([[*low, *per_metre, overhang]], np.float32).T.copy(),
        np.array([[0, 0, columns, rows]], np.int64).T.copy(),
    )


@shared
def _cell_range(place: float, span: float, cells: int) -> tuple[int, int]:
    first, stop = max(place - span, ZERO), max(place + span + ONE, ZERO)
    return int(min(first, f32(cells))), int(min(stop, f32(cells)))


@shared
def window(grids: Grid, g: int, x: float, y: float, reach: float) -> tuple[int, int, int, int]:
    """The rows and columns (each first and stop) that hold every segment within `reach` of x, y."""
    frame, span = grids.frame, reach + grids.frame[_OVERHANG, g]
    across, up = frame[_COLUMNS_PER_METRE, g], frame[_ROWS_PER_METRE, g]
    first_row, stop_row = _cell_range((y - frame[_LOWER, g]) * up, span * up, grids.shape[_ROWS, g])
    first, stop = _cell_range(
        (x - frame[_LEFT, g]) * across, span * across, grids.shape[_COLUMNS, g]
    )
    return first_row, stop_row, first, stop


@shared
def row_segments(grids: Grid, g: int, row: int, first: int, stop: int) -> tuple[int, int]:
    """The first and stop segment of some columns in one row of cells."""
    cell = grids.shape[FIRST_CELL, g] + row * grids.shape[_COLUMNS, g]
    base = grids.shape[FIRST_SEGMENT, g]
    return base + grids.cell_start[natural(cell + first)], base + grids.cell_start[
        natural(cell + stop)
    ]
