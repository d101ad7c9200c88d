"""Matching positions along a log to lane points, by the Viterbi algorithm."""

import math

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry.grid import (
    MID_Z,
    TAG,
    Grid,
    row_segments,
    segment_field,
    segments_from,
    window,
)
from milemark.jit.compiler import compiled, device_function, f32
from milemark.routes.lanes import MAX_HOPS

OFF_LANE = -1  # in place of a lane point
REACH = 3.0  # metres from a position to a lane that may be its own
MIN_ALIGNMENT = math.cos(math.radians(50))
MAX_RISE = 2.5  # metres
CANDIDATES = 12  # lanes kept for one position, with room for OFF_LANE
# Costs, in units of one position that lies a metre from its lane.
MISALIGNMENT_COST = 12.0  # for each unit of 1 - cosine
OFF_LANE_COST = 7.0  # for each position
JUMP_COST = 14.0  # of changing lane, and of leaving or joining the lanes


@device_function
def _find_candidates(grid: Grid, lane: Array, sample: Array, points: Array, costs: Array) -> int:
    """Write OFF_LANE, then the nearest point of each lane that fits. Returns how many in all."""
    x, y, z, cos, sin = f32(sample[0]), f32(sample[1]), sample[2], sample[3], sample[4]
    points[0], costs[0] = OFF_LANE, OFF_LANE_COST
    count = 1
    first_row, stop_row, first_column, stop_column = window(grid, 0, x, y, f32(REACH))
    for row in range(first_row, stop_row):
        for s in row_segments(0, grid, 0, row, first_column, stop_column):
            dx, dy, ux, uy, _ = segments_from(0, grid, s, x, y)
            squared = dx * dx + dy * dy
            alignment = ux * cos + uy * sin
            rise = abs(grid.heights[MID_Z, s] - z)
            if squared > REACH**2 or alignment < MIN_ALIGNMENT or rise > MAX_RISE:
                continue
            point = int(segment_field(0, grid, TAG, s))
            place = 1
            while place < count and lane[points[place]] != lane[point]:
                place += 1
            cost = squared + MISALIGNMENT_COST * (1 - alignment)
            if place < count and cost < costs[place]:
                points[place], costs[place] = point, cost
            elif place == count < CANDIDATES:
                points[place], costs[place] = point, cost
                count += 1
    return count


@device_function
def _leads_to(successors: Array, offsets: Array, first: int, last: int, stack: Array) -> bool:
    """Whether lane `last` is at most MAX_HOPS successors after lane `first`."""
    stack[0, 0], stack[0, 1] = first, 0
    size = 1
    while size:
        size -= 1
        lane, hops = stack[size, 0], stack[size, 1]
        if lane == last:
            return True
        if hops < MAX_HOPS:
            for link in range(offsets[lane], min(offsets[lane + 1], offsets[lane] + 16)):
                stack[size, 0], stack[size, 1] = successors[link], hops + 1
                size += 1
    return False


@compiled
def match_points(
    grid: Grid, lane: Array, successors: Array, offsets: Array, samples: Array
) -> Array:
    """The lane point, or OFF_LANE, of each of `samples` [n, 5]: x, y, z, cosine and sine."""
    points = np.empty((len(samples), CANDIDATES), np.int64)
    costs = np.empty((len(samples), CANDIDATES))
    came_from = np.zeros((len(samples), CANDIDATES), np.int64)
    stack = np.empty((16 * MAX_HOPS + 1, 2), np.int64)
    earlier = 0
    for i in range(len(samples)):
        count = _find_candidates(grid, lane, samples[i], points[i], costs[i])
        for now in range(count if i else 0):
            best = math.inf
            for before in range(earlier):
                cost = costs[i - 1, before]
                if cost >= best:
                    continue
                a, b = points[i - 1, before], points[i, now]
                if a == OFF_LANE or b == OFF_LANE:
                    cost += JUMP_COST * (a != b)
                elif not _leads_to(successors, offsets, lane[a], lane[b], stack):
                    cost += JUMP_COST
                if cost < best:
                    best, came_from[i, now] = cost, before
            costs[i, now] += best
        earlier = count
    matched = np.empty(len(samples), np.int64)
    place = costs[-1, :earlier].argmin()
    for i in range(len(samples) - 1, -1, -1):
        matched[i] = points[i, place]
        place = came_from[i, place]
    return matched
