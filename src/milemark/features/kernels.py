"""The built-in builders' inner loops. Each fills some rows of arrays that start as zeros."""

import math
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry.bodies import ABSENT, BOTTOM, COS, MOVING, SIN, VX, VY, X, Y
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.segments import DIR_X, DIR_Y, HALF_SPAN, MID_X, MID_Y, MID_Z
from milemark.jit.compiler import ZERO, compiled, device_function, f32, kernel, nonnegative

NOBODY = -1
BUCKETS = 1024  # at most, into which distances are sorted
TILE = 8  # cells along each side of a block of the raster that shares its nearest edges
STEEPEST = 0.08  # rise per metre of a road that is still the agent's own level
SAME_CORNER = 0.01  # metres by which the distances to two edges may differ at their shared corner


class Tracks(NamedTuple):
    """Where N rows' scenes have been. Each world is a table [T, MOVING, slots] of float32."""

    log: Array  # the scenes' logs, end to end
    trajectory: Array  # what the worlds have played, end to end
    log_start: Array  # [N]
    trajectory_start: Array  # [N]
    slots: Array  # [N]
    logged_until: Array  # [N]: the last step that is read from the log


class NearestScratch(NamedTuple):
    """Room in which to find the nearest of up to n items."""

    distance: Array  # float32 [n]
    bucket: Array  # int32 [n]
    candidates: Array  # int32 [n]
    order: Array  # int32 [n]
    counts: Array  # int32 [BUCKETS + 1]

    @classmethod
    def of(cls, items: int) -> "NearestScratch":
        bucket, candidates, order = np.zeros((3, items + 1), np.int32)
        counts = np.zeros(BUCKETS + 1, np.int32)
        return cls(np.zeros(items, np.float32), bucket, candidates, order, counts)


@device_function
def _sort_nearest(scratch: NearestScratch, items: int, radius: float, most: int) -> int:
    """Put the nearest items within the radius in `order`, ties by index. Return how many.

    A counting sort brings them nearly into order, and an insertion sort does the rest.
    """
    distance, bucket, candidates, order, counts = scratch
    beyond = min(BUCKETS, items)  # the bucket of all that is too far
    scale = f32(beyond - 1) / radius
    for i in range(items):
        bucket[i] = int(distance[i] * scale if distance[i] <= radius else f32(beyond))
    for b in range(beyond + 1):
        counts[b] = 0
    for i in range(items):
        counts[nonnegative(bucket[i])] += 1
    taken = stop = 0
    while stop < beyond and taken < most:
        counts[stop], taken = taken, taken + counts[stop]
        stop += 1
    found = 0
    for i in range(items):
        candidates[nonnegative(found)] = i
        found += bucket[i] < stop
    for c in range(taken):
        b = nonnegative(bucket[nonnegative(candidates[c])])
        order[nonnegative(counts[b])] = candidates[c]
        counts[b] += 1
    for place in range(1, taken):
        item, to = nonnegative(order[place]), place
        while to > 0 and distance[nonnegative(order[nonnegative(to - 1)])] > distance[item]:
            order[nonnegative(to)] = order[nonnegative(to - 1)]
            to -= 1
        order[nonnegative(to)] = item
    return min(taken, most)


@device_function
def _place_of(tracks: Tracks, n: int, step: int) -> tuple[bool, int]:
    """Return whether a row's world at a step was played or is logged, and where it begins."""
    is_played = step > tracks.logged_until[n]
    start = tracks.trajectory_start[n] if is_played else tracks.log_start[n]
    return is_played, start + step * MOVING * tracks.slots[n]


@device_function
def _rotated(pose: Array, x: float, y: float) -> tuple[float, float]:
    return x * pose[2] + y * pose[3], y * pose[2] - x * pose[3]


@kernel
def look_around(
    tracks: Tracks,
    rows: Array,
    agent: Array,
    step: Array,
    radius: float,
    scratch: NearestScratch,
    poses: Array,
    neighbours: Array,
) -> None:
    """Find each agent's x, y, cosine and sine [N, 4], and the nearest others [N, K]."""
    for n in rows:
        is_played, place = _place_of(tracks, n, step[n])
        bodies = (tracks.trajectory if is_played else tracks.log)[place:]
        slots, a = tracks.slots[n], agent[n]
        x, y = bodies[X * slots + a], bodies[Y * slots + a]
        poses[n, 0], poses[n, 1] = x, y
        poses[n, 2], poses[n, 3] = bodies[COS * slots + a], bodies[SIN * slots + a]
        for b in range(slots):
            dx, dy = bodies[b] - x, bodies[nonnegative(Y * slots + b)] - y
            scratch.distance[b] = math.sqrt(dx * dx + dy * dy)
        scratch.distance[a] = ABSENT
        for k in range(_sort_nearest(scratch, slots, radius, neighbours.shape[1])):
            neighbours[n, k] = scratch.order[k]


@kernel
def fill_histories(
    tracks: Tracks,
    rows: Array,
    step: Array,
    poses: Array,
    chosen: Array,
    first_agent: Array,
    sizes: Array,
    values: Array,
    mask: Array,
) -> None:
    """Write the histories [N, K, steps, 8] of the agents `chosen` [N, K], and their mask."""
    count = values.shape[2]
    for n in rows:
        pose, slots = poses[n], nonnegative(tracks.slots[n])
        for t in range(max(count - 1 - step[n], 0), count):
            is_played, place = _place_of(tracks, n, step[n] + t + 1 - count)
            bodies = (tracks.trajectory if is_played else tracks.log)[place:]
            for k in range(chosen.shape[1]):
                if chosen[n, k] == NOBODY:
                    break
                b = nonnegative(chosen[n, k])
                if bodies[b] == ABSENT:
                    continue
                out, own = values[n, k, nonnegative(t)], nonnegative(first_agent[n] + b)
                out[0], out[1] = _rotated(pose, bodies[b] - pose[0], bodies[slots + b] - pose[1])
                out[2], out[3] = _rotated(pose, bodies[COS * slots + b], bodies[SIN * slots + b])
                out[4], out[5] = _rotated(pose, bodies[VX * slots + b], bodies[VY * slots + b])
                out[6], out[7] = sizes[own, 0], sizes[own, 1]
                mask[n, k, nonnegative(t)] = True


@kernel
def fill_segments(
    table: Array,
    first: Array,
    stop: Array,
    rows: Array,
    poses: Array,
    radius: float,
    scratch: NearestScratch,
    ends: Array,
    chosen: Array,
) -> None:
    """Write both ends [N, K, 4] of the nearest of each row's segments, and 1 + their indices."""
    for n in rows:
        pose, own = poses[n], slice(first[n], stop[n])
        x, y, distance = pose[0], pose[1], scratch.distance
        mid_x, mid_y = table[MID_X][own], table[MID_Y][own]
        dir_x, dir_y, span = table[DIR_X][own], table[DIR_Y][own], table[HALF_SPAN][own]
        for s in range(len(span)):
            dx, dy = mid_x[s] - x, mid_y[s] - y
            beyond = max(abs(dx * dir_x[s] + dy * dir_y[s]) - span[s], ZERO)
            aside = dx * dir_y[s] - dy * dir_x[s]
            distance[s] = math.sqrt(beyond * beyond + aside * aside)
        for k in range(_sort_nearest(scratch, len(span), radius, chosen.shape[1])):
            s = nonnegative(scratch.order[k])
            ahead, left = _rotated(pose, mid_x[s] - x, mid_y[s] - y)
            along, across = _rotated(pose, dir_x[s] * span[s], dir_y[s] * span[s])
            ends[n, k, 0], ends[n, k, 1] = ahead - along, left - across
            ends[n, k, 2], ends[n, k, 3] = ahead + along, left + across
            chosen[n, k] = 1 + first[n] + s


@device_function
def _from_edge(edge: Array, x: float, y: float) -> tuple[float, float]:
    """Return a point's distance from a segment, and how far it is to the left of its line."""
    dx, dy = x - edge[MID_X], y - edge[MID_Y]
    beyond = max(abs(dx * edge[DIR_X] + dy * edge[DIR_Y]) - edge[HALF_SPAN], 0.0)
    left = dy * edge[DIR_X] - dx * edge[DIR_Y]
    return math.sqrt(beyond * beyond + left * left), left


@device_function
def _is_on_road(edges: Array, x: float, y: float) -> bool:
    """Tell whether a point is to the left of the nearest edge.

    Where a corner is nearest, the edge whose line is further from the point decides.
    """
    nearest, side = math.inf, 0.0
    for edge in edges:
        distance, left = _from_edge(edge, x, y)
        is_tie = distance < nearest + SAME_CORNER and abs(left) > abs(side)
        if distance < nearest - SAME_CORNER or is_tie:
            nearest, side = min(distance, nearest), left
    return side > 0


@device_function
def _keep_nearest(edges: Array, x: float, y: float, reach: float, kept: Array) -> Array:
    """Return, in `kept`, the edges that may be the nearest of a point within `reach` of x and y."""
    nearest, count = math.inf, 0
    for edge in edges:
        nearest = min(nearest, _from_edge(edge, x, y)[0])
    for edge in edges:
        if _from_edge(edge, x, y)[0] <= nearest + 2 * reach + SAME_CORNER:
            for column in range(HALF_SPAN + 1):
                kept[count, column] = edge[column]
            count += 1
    return kept[:count]


@compiled
def fill_drivable_area(
    tracks: Tracks,
    rows: Array,
    agent: Array,
    step: Array,
    poses: Array,
    edges: Array,
    first: Array,
    stop: Array,
    cell_size: float,
    area: Array,
    known: Array,
) -> None:
    """Write the rasters `area` [N, cells, cells], and whether each row has a road edge at all."""
    cells = area.shape[1]
    room = np.empty((3, (stop - first).max(), HALF_SPAN + 1), np.float32)
    level, near, of_tile = room[0], room[1], room[2]
    centres = (np.arange(cells + TILE) + 0.5 - cells / 2) * cell_size
    for n in rows:
        is_played, place = _place_of(tracks, n, step[n])
        bodies = (tracks.trajectory if is_played else tracks.log)[place:]
        pose, height, count = poses[n], bodies[BOTTOM * tracks.slots[n] + agent[n]], 0
        for edge in edges[first[n] : stop[n]]:
            x, y = _rotated(pose, edge[MID_X] - pose[0], edge[MID_Y] - pose[1])
            if abs(edge[MID_Z] - height) <= SAME_LEVEL + STEEPEST * math.hypot(x, y):
                level[count, MID_X], level[count, MID_Y] = x, y
                level[count, DIR_X], level[count, DIR_Y] = _rotated(pose, edge[DIR_X], edge[DIR_Y])
                level[count, HALF_SPAN] = edge[HALF_SPAN]
                count += 1
        known[n] = count > 0
        around = _keep_nearest(level[:count], 0.0, 0.0, cells * cell_size / math.sqrt(2), near)
        for top in range(0, cells, TILE):
            for side in range(0, cells, TILE):
                ahead, left = centres[top + TILE // 2], centres[side + TILE // 2]
                own = _keep_nearest(around, ahead, left, TILE * cell_size / math.sqrt(2), of_tile)
                for i in range(top, min(top + TILE, cells)):
                    for j in range(side, min(side + TILE, cells)):
                        area[n, i, j] = _is_on_road(own, centres[i], centres[j])
