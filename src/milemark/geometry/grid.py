"""Uniform grids over segments, for finding those near a point."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.geometry import segments as columns
from milemark.jit.compiler import ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import WIDTH, Vec, in_blocks, load, spot, where, width

MAX_CELLS_ACROSS = 256  # a wider map gets larger cells
_NOWHERE = 1e8  # metres: where the segments that fill up a block lie
_LEFT, _LOWER, _COLUMNS_PER_METRE, _ROWS_PER_METRE, _OVERHANG = range(5)
FIRST_CELL, FIRST_SEGMENT, _COLUMNS, _ROWS = range(4)
MID_X, MID_Y, DIR_X, DIR_Y, HALF_SPAN, TAG = range(6)  # fields of Grid.blocks
FIELDS = 6
MID_Z, SLOPE = range(2)  # rows of Grid.heights

Segments = tuple[Vec, Vec, Vec, Vec, Vec]  # the fields up to HALF_SPAN


class Grid(NamedTuple):
    """G grids.

    Segments go by the cell of their midpoint, so a run of cells is a run of segments. Each row of
    cells has whole blocks of its own.
    """

    blocks: Array  # float32 [S * FIELDS], as `in_blocks` lays them out
    heights: Array  # float32 [2, S]
    cell_start: Array  # int32: for each grid, row by row, offsets from its first segment
    frame: Array  # float32 [5, G]
    shape: Array  # int64 [4, G]


def build_grid(table: Array, tags: Array, cell_size: tuple[float, float]) -> Grid:
    """Build one grid over segments [S, SEGMENT_COLUMNS], with a tag [S] to keep beside each."""
    x, y = table.T[[columns.MID_X, columns.MID_Y]] if len(table) else np.zeros((2, 1), np.float32)
    low, extent = np.array([x.min(), y.min()]), np.array([np.ptp(x), np.ptp(y)])
    per_metre = (1 / np.maximum(cell_size, extent / MAX_CELLS_ACROSS)).astype(np.float32)
    column, row = (((v - low[k]) * per_metre[k]).astype(np.int64) for k, v in enumerate((x, y)))
    across, up = column.max() + 1, row.max() + 1
    cell = (row * across + column)[: len(table)]
    spare = -np.bincount(row[: len(table)], minlength=up) % WIDTH
    cell = np.concatenate([cell, np.repeat(np.arange(1, up + 1) * across - 1, spare)])

    fields = np.zeros((FIELDS + 2, len(cell)), np.float32)
    real, filler = fields[:, : len(table)], fields[:, len(table) :]
    real[:TAG], real[TAG] = table.T[: columns.HALF_SPAN + 1], tags
    real[FIELDS:] = table.T[[columns.MID_Z, columns.SLOPE]]
    filler[MID_X], filler[DIR_X] = _NOWHERE, 1
    fields = fields.take(np.argsort(cell, kind="stable"), axis=1)
    overhang = fields[HALF_SPAN].max(initial=0) + 0.01  # a centimetre for rounding at a border
    return Grid(
        in_blocks(fields[:FIELDS]),
        fields[FIELDS:],
        starts(np.bincount(cell, minlength=across * up)).astype(np.int32),
        np.array([[*low, *per_metre, overhang]], np.float32).T.copy(),
        np.array([[0, 0, across, up]], np.int64).T.copy(),
    )


@device_function
def segment_field(lane_ids: Vec, grids: Grid, field: int, s: int) -> Vec:
    """Return one field of a vector of segments, starting at `s`."""
    return load(lane_ids, grids.blocks, (spot(lane_ids, s, FIELDS) + field * WIDTH,))


@device_function
def segments_from(lane_ids: Vec, grids: Grid, s: int, x: float, y: float) -> Segments:
    """Return a vector of segments, starting at `s`, with their midpoints as seen from x, y."""
    return (
        segment_field(lane_ids, grids, MID_X, s) - x,
        segment_field(lane_ids, grids, MID_Y, s) - y,
        segment_field(lane_ids, grids, DIR_X, s),
        segment_field(lane_ids, grids, DIR_Y, s),
        segment_field(lane_ids, grids, HALF_SPAN, s),
    )


@device_function
def _cell_range(place: float, span: float, cells: int) -> tuple[int, int]:
    first, stop = max(place - span, ZERO), max(place + span + ONE, ZERO)
    return int(min(first, f32(cells))), int(min(stop, f32(cells)))


@device_function
def window(grids: Grid, g: int, x: float, y: float, reach: float) -> tuple[int, int, int, int]:
    """Return the first and stop row and column that hold all segments within `reach` of x, y."""
    frame, span = grids.frame, reach + grids.frame[_OVERHANG, g]
    across, up = frame[_COLUMNS_PER_METRE, g], frame[_ROWS_PER_METRE, g]
    first_row, stop_row = _cell_range((y - frame[_LOWER, g]) * up, span * up, grids.shape[_ROWS, g])
    column = (x - frame[_LEFT, g]) * across
    first, stop = _cell_range(column, span * across, grids.shape[_COLUMNS, g])
    return first_row, stop_row, first, stop


@device_function
def row_segments(lane_ids: Vec, grids: Grid, g: int, row: int, first: int, stop: int) -> range:
    """Return where each vector begins that holds segments of some columns in a row of cells."""
    cell = grids.shape[FIRST_CELL, g] + row * grids.shape[_COLUMNS, g]
    begin = grids.cell_start[nonnegative(cell + first)]
    end = grids.cell_start[nonnegative(cell + stop)]
    base = grids.shape[FIRST_SEGMENT, g]
    return range(
        base + where(begin < end, begin & -width(lane_ids), end), base + end, width(lane_ids)
    )
