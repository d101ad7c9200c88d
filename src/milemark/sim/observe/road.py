"""The `road` group: the nearest segments of the map's lines.

The bank holds each segment as the row that an agent at the origin would observe, but for the scale
of its place. So writing a slot only shifts and turns that row, which is one vector on the CPU.
"""

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry import grid
from milemark.geometry.grid import FIRST_SEGMENT, Grid, row_segments, segments_from, window
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    from_blocks,
    load,
    load_swapped,
    maximum,
    multiply_add,
    store,
    where,
    width,
)
from milemark.scene import MapKind
from milemark.sim.frames import ONE_MINUS_EPS, Pose
from milemark.sim.memory import tables
from milemark.sim.memory.tables import ROAD_COLUMNS, SEGMENT_LENGTH, Actor, Spec
from milemark.sim.observation import SPEED
from milemark.sim.observe.nearest import (
    BEYOND,
    admit,
    distance_of,
    is_full,
    keep_nearest,
    key_of,
    take_nearest,
)
from milemark.sim.observe.sensors import ROAD, SensorBuffers

X, Y, COS, SIN = range(4)  # the columns that depend on the agent
MARGIN = f32(0.02)  # metres, for rounding
HALF_SEGMENT = f32(SEGMENT_LENGTH / 2)


def road_rows(observed: Grid) -> Array:
    """Return the flat rows of the segments of a map's ROAD grid, in that grid's order."""
    fields = from_blocks(observed.blocks, grid.FIELDS)
    tag = fields[grid.TAG]
    span = fields[grid.HALF_SPAN] * (ONE_MINUS_EPS / HALF_SEGMENT)
    is_edge, is_lane = tag == -MapKind.ROAD_EDGE, tag >= 0
    limit = np.clip(tag * f32(1 / SPEED), 0, 1)
    columns = [*fields[: grid.HALF_SPAN], span, is_edge, is_lane, limit]
    return np.stack(columns, axis=1, dtype=np.float32).ravel()


@device_function
def _squared_distances(lane_ids: Vec, grids: Grid, s: int, x: float, y: float) -> Vec:
    """Return the squared distances from x, y to a vector of segments, starting at `s`."""
    dx, dy, ux, uy, half = segments_from(lane_ids, grids, s, x, y)
    beyond = maximum(abs(multiply_add(dx, ux, dy * uy)) - half, ZERO)
    across = multiply_add(dy, ux, ZERO - dx * uy)
    return multiply_add(beyond, beyond, across * across)


@device_function
def choose_road(
    lane_ids: Vec,
    grids: Grid,
    spec: Spec,
    actor: Actor,
    sensors: SensorBuffers,
    t: int,
    wanted: int,
) -> None:
    """Choose the road segments whose closest points are nearest, in no order."""
    lists, radius, x, y = sensors.lists, sensors.radius, actor.x, actor.y
    g = nonnegative(spec.first_grid + tables.ROAD)
    to_row = spec.first_road - grids.shape[FIRST_SEGMENT, g]
    reach = min(actor.road_reach, radius)
    count, limit, searching = 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        first_row, stop_row, first_column, stop_column = window(grids, g, x, y, reach)
        for row in range(first_row, stop_row):
            for s in row_segments(lane_ids, grids, g, row, first_column, stop_column):
                keys = key_of(_squared_distances(lane_ids, grids, s, x, y), radius)
                count = admit(lists, t, count, keys, lane_ids + (s + to_row), keys <= limit)
                if is_full(lists, count):
                    count, limit = keep_nearest(lane_ids, lists, t, count, wanted, limit)
        searching = count < wanted and reach < radius
        reach = min(TWO * reach, radius)
    limit = take_nearest(lane_ids, lists, t, count, wanted, limit, sensors.chosen[t, ROAD])
    next_move = (abs(actor.speed) + ONE) * sensors.step_seconds
    actor.road_reach = distance_of(limit, radius) + next_move + MARGIN
    sensors.found[t, ROAD] = min(count, wanted)


@device_function
def write_road(
    lane_ids: Vec, out: Array, slots: range, me: Pose, rows: Array, chosen: Array, radius: float
) -> None:
    """Write some slots of one agent's `out`, from the `chosen` ones of the bank's `rows`."""
    x, y, cos, sin = me[0], me[1], me[2] * ONE_MINUS_EPS, me[3] * ONE_MINUS_EPS
    reach = radius + HALF_SEGMENT
    for first in range(0, ROAD_COLUMNS, width(lane_ids)):
        column = lane_ids + first
        # A pair of columns is turned by mixing each with the other.
        own_origin = where(column == X, x, where(column == Y, y, ZERO))
        other_origin = where(column == X, y, where(column == Y, x, ZERO))
        own_share = where(column <= Y, cos / reach, where(column <= SIN, cos, ONE))
        other_share = where(column <= Y, sin / reach, where(column <= SIN, sin, ZERO))
        other_share = where((column == Y) | (column == SIN), ZERO - other_share, other_share)
        for slot in range(nonnegative(slots.start), nonnegative(slots.stop)):
            at = (nonnegative(chosen[slot]) * ROAD_COLUMNS + first,)
            own = (load(lane_ids, rows, at) - own_origin) * own_share
            other = (load_swapped(lane_ids, rows, at) - other_origin) * other_share
            store(out, (slot, first), own + other)
