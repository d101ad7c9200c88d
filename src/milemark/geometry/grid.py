"""A uniform grid over each scene's segments, for finding those near a point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milemark.arrays import Array, starts
from milemark.geometry.jit import ONE, ZERO, f32, shared
from milemark.geometry.segments import HALF_SPAN, MID_X, MID_Y

MAX_CELLS_ACROSS = 256  # a wider map gets larger cells
_LEFT, _LOWER, _PER_METRE, _OVERHANG = range(4)
_FIRST_CELL, _COLUMNS, _ROWS = range(3)


class Grid(NamedTuple):
    """Segments sorted by the cell of their midpoint, so a run of cells is a run of segments."""

    segments: Array  # float32 [S, SEGMENT_COLUMNS]
    cell_start: Array  # int32 [cells + 1], scene by scene and row by row
    frame: Array  # float32 [scenes, 4]: left, lower, cells per metre, longest half segment
    shape: Array  # int32 [scenes, 3]: first cell, columns, rows


def build_grid(tables: Sequence[Array], cell_size: float) -> Grid:
    """One grid over the segment tables of several scenes."""
    segments, counts, frames, shapes = [], [], [], []
    first_cell = 0
    for table in tables:
        middle = table[:, MID_X : MID_Y + 1] if len(table) else np.zeros((1, 2), np.float32)
        low = middle.min(axis=0)
        per_metre = f32(1 / max(cell_size, (middle - low).max() / MAX_CELLS_ACROSS))
        place = ((middle - low) * per_metre).astype(np.int64)
        columns, rows = place.max(axis=0) + 1
        cell = (place[:, 1] * columns + place[:, 0])[: len(table)]
        segments.append(table[np.argsort(cell, kind="stable")])
        counts.append(np.bincount(cell, minlength=columns * rows))
        # The extra centimetre covers rounding at a cell's border.
        frames.append((*low, per_metre, table[:, HALF_SPAN].max(initial=0) + 0.01))
        shapes.append((first_cell, columns, rows))
        first_cell += columns * rows
    return Grid(
        np.concatenate(segments),
        starts(np.concatenate(counts)).astype(np.int32),
        np.array(frames, np.float32),
        np.array(shapes, np.int32),
    )


@shared
def _cell_range(low: float, high: float, cells: int) -> tuple[int, int]:
    return int(min(max(low, ZERO), f32(cells))), int(min(max(high + ONE, ZERO), f32(cells)))


@shared
def window(grid: Grid, scene: int, x: float, y: float, reach: float) -> tuple[int, int, int, int]:
    """The rows and columns (each first and stop) that hold every segment within `reach` of x, y."""
    per_metre = grid.frame[scene, _PER_METRE]
    span = (reach + grid.frame[scene, _OVERHANG]) * per_metre
    column = (x - grid.frame[scene, _LEFT]) * per_metre
    row = (y - grid.frame[scene, _LOWER]) * per_metre
    first_row, stop_row = _cell_range(row - span, row + span, grid.shape[scene, _ROWS])
    first, stop = _cell_range(column - span, column + span, grid.shape[scene, _COLUMNS])
    return first_row, stop_row, first, stop


@shared
def row_segments(grid: Grid, scene: int, row: int, first: int, stop: int) -> tuple[int, int]:
    """The first and stop segment of some columns in one row of cells."""
    cell = grid.shape[scene, _FIRST_CELL] + row * grid.shape[scene, _COLUMNS]
    return grid.cell_start[cell + first], grid.cell_start[cell + stop]
