"""Where traffic must stop: each light and stop sign, tied to its lanes."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import MapKind, RoadMap, Scene, Signals
from milemark.scene.lane_graph import lanes_of, near_pairs, ranges, unit

STOP_SIGN = -1  # in place of a light's index
NO_LANE = -1
AT_START = 1.0  # metres: a stop point this near a lane's start belongs to that lane
ON_LANE = 2.0  # metres: a light's stop point is no further from its lane
SIGN_REACH = 12.0  # metres from a sign to the start of a lane that it controls
ROADSIDE = 6.0  # metres from a sign to a lane that passes it
SAME_POINT = 0.3  # metres between the ends of lanes that meet
ABREAST = 2.0  # metres along the road between the starts of lanes that share a stop line


class StopLines(NamedTuple):
    """A row for each light or stop sign and each lane that it controls. Lights come first."""

    lane: Array  #: int64 [K]: the polyline index of the lane beyond the line.
    point: Array  #: float32 [K, 3]: the line's point on that lane.
    direction: Array  #: float32 [K, 2]: the lane's unit vector there.
    signal: Array  #: [K]: the light's index in `Scene.signals`, or -1 for a stop sign.


class _Feet(NamedTuple):
    """The nearest points on some lanes."""

    point: Array  # [K, 3]
    direction: Array  # [K, 2]
    distance: Array  # [K]; infinite on a lane of no length


def _project(road: RoadMap, lanes: Array, targets: Array) -> _Feet:
    """Return the point on each of `lanes` [K], of two points or more, nearest its target [K, 3]."""
    row, first = ranges(road.start[lanes], road.start[lanes + 1] - 1)
    begin = road.points.take(first, axis=0)
    span = road.points.take(first + 1, axis=0) - begin
    offset = targets.take(row, axis=0) - begin
    squared = span[:, 0] ** 2 + span[:, 1] ** 2
    along = offset[:, 0] * span[:, 0] + offset[:, 1] * span[:, 1]
    share = (along / np.maximum(squared, 1e-9)).clip(0, 1)
    distance = np.hypot(offset[:, 0] - share * span[:, 0], offset[:, 1] - share * span[:, 1])
    distance[squared < 1e-9] = np.inf
    best = _least(row, distance)
    return _Feet(begin[best] + share[best, None] * span[best], unit(span[best, :2]), distance[best])


def _least(group: Array, cost: Array) -> Array:
    """Return the index of the least cost in each group. `group` is sorted."""
    if not len(group):
        return np.zeros(0, np.int64)
    is_first = np.concatenate([[True], group[1:] != group[:-1]])
    lowest = np.minimum.reduceat(cost, np.flatnonzero(is_first))
    ties = np.flatnonzero(cost == lowest[np.cumsum(is_first) - 1])
    return ties[np.concatenate([[True], group[ties[1:]] != group[ties[:-1]]])]


def _lanes_near(road: RoadMap, lanes: Array, targets: Array, reach: float) -> tuple[Array, Array]:
    """Return the pairs of a target and a lane whose bounding box is within `reach` of it."""
    if not len(lanes) or not len(targets):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    filled = np.flatnonzero(np.diff(road.start))
    row = np.searchsorted(filled, lanes)
    near = np.ones((len(targets), len(lanes)), bool)
    for axis in (0, 1):
        low = np.minimum.reduceat(road.points[:, axis], road.start[filled])[row]
        high = np.maximum.reduceat(road.points[:, axis], road.start[filled])[row]
        near &= (targets[:, axis, None] > low - reach) & (targets[:, axis, None] < high + reach)
    target, lane = np.nonzero(near)
    return target, lanes[lane]


def lanes_of_lights(road: RoadMap, signals: Signals) -> Array:
    """Return each light's lane as a polyline index [S], or NO_LANE.

    It is the lane that the light names, if that passes its stop point. Otherwise it is the nearest
    that does and has no light of its own, and for choice one that starts there.
    """
    lanes = lanes_of(road)
    index = dict(zip(road.id[lanes].tolist(), lanes.tolist(), strict=True))
    found = np.array([index.get(name, NO_LANE) for name in signals.lane_id.tolist()], np.int64)
    stops = signals.stop_point
    named = np.flatnonzero(found != NO_LANE)
    from_start = road.points[road.start[found[named]], :2] - stops[named, :2]
    doubtful = named[np.hypot(*from_start.T) > AT_START]
    if len(doubtful):
        far = _project(road, found[doubtful], stops[doubtful]).distance > ON_LANE
        found[doubtful[far]] = NO_LANE
    lost = np.flatnonzero(found == NO_LANE)
    if len(lost):
        target, lane = _lanes_near(road, lanes, stops[lost], ON_LANE)
        is_free = ~np.isin(lane, found)
        target = target[is_free]
        lane = lane[is_free]
        stop = stops[lost[target]]
        feet = _project(road, lane, stop)
        distance, rise = feet.distance, np.abs(feet.point[:, 2] - stop[:, 2])
        starts_here = np.hypot(*(road.points[road.start[lane], :2] - stop[:, :2]).T) <= AT_START
        best = _least(target, distance + rise - ON_LANE * starts_here)
        best = best[distance[best] <= ON_LANE]
        found[lost[target[best]]] = lane[best]
    return found


def _lanes_that_start_by(road: RoadMap, signs: Array) -> Array:
    """Return [N, 2]: each sign with the lane that starts beside it, and those abreast of that."""
    lanes = lanes_of(road)
    begin = road.points[road.start[lanes], :2]
    way = unit(road.points[road.start[lanes] + 1, :2] - begin)
    posts = road.points[road.start[signs], :2]
    sign, lane = near_pairs(posts, begin, SIGN_REACH)
    offset = posts[sign] - begin[lane]
    ahead = (offset * way[lane]).sum(axis=1)
    left = offset[:, 1] * way[lane, 0] - offset[:, 0] * way[lane, 1]
    # A sign stands a little before its line, at the kerb, and nearly always on the right.
    cost = np.abs(ahead + 1) + 0.7 * np.abs(left + 4) + 2 * (left > 0)
    # It stands at a junction's entry, where lanes fork, and not at an exit, where they join.
    ends = road.points[road.start[lanes + 1] - 1, :2]
    forks = np.bincount(near_pairs(begin, begin, SAME_POINT)[0], minlength=len(lanes)) > 1
    joins = np.bincount(near_pairs(begin, ends, SAME_POINT)[0], minlength=len(lanes)) > 1
    cost += 3 * ~forks[lane] + 6 * joins[lane]
    best = _least(sign, cost)
    chosen = np.zeros(len(signs), np.int64)
    chosen[sign[best]] = best
    leader = chosen[sign]
    parallel = (way[lane] * way[lane[leader]]).sum(axis=1) > 0.85
    stagger = ((begin[lane] - begin[lane[leader]]) * way[lane[leader]]).sum(axis=1)
    tied = parallel & (np.abs(stagger) < ABREAST)
    return np.stack([signs[sign[tied]], lanes[lane[tied]]], axis=1)


def _lanes_that_pass(road: RoadMap, signs: Array) -> Array:
    """Return [N, 2]: each sign with the nearest lane, if that passes within ROADSIDE of it."""
    posts = road.points[road.start[signs]]
    sign, lane = _lanes_near(road, lanes_of(road), posts, ROADSIDE)
    distance = _project(road, lane, posts[sign]).distance
    best = _least(sign, distance)
    best = best[distance[best] <= ROADSIDE]
    return np.stack([signs[sign[best]], lane[best]], axis=1)


def lanes_of_signs(road: RoadMap) -> Array:
    """Return [N, 2]: stop signs and their lanes, as the map states them or else by geometry."""
    points = np.diff(road.start)
    signs = np.flatnonzero((road.kind == MapKind.STOP_SIGN) & (points > 0))
    pairs = road.sign_lanes.astype(np.int64)
    pairs = pairs[np.isin(pairs[:, 0], signs) & (points[pairs[:, 1]] > 1)]
    for search in (_lanes_that_start_by, _lanes_that_pass):
        untied = signs[~np.isin(signs, pairs[:, 0])]
        if len(untied):
            pairs = np.concatenate([pairs, search(road, untied)])
    return pairs


def stop_lines(scene: Scene) -> StopLines:
    """Return the stop lines of a `scene`. A light or a sign with no lane near it has no row.

    A light's line is at its stop point. A sign's is at the start of its lane, or level with the
    sign if the lane starts far from it.
    """
    road = scene.map
    lit = lanes_of_lights(road, scene.signals)
    lights = np.flatnonzero(lit != NO_LANE)
    signs, signed = lanes_of_signs(road).T
    posts = road.points[road.start[signs]]
    begin = road.points[road.start[signed]]
    by_start = np.hypot(*(posts - begin)[:, :2].T) <= SIGN_REACH
    lane = np.concatenate([lit[lights], signed])
    targets = [scene.signals.stop_point[lights], np.where(by_start[:, None], begin, posts)]
    feet = _project(road, lane, np.concatenate(targets))
    signal = np.concatenate([lights, np.full(len(signs), STOP_SIGN)])
    usable = np.isfinite(feet.distance)
    return StopLines(
        lane=lane[usable],
        point=feet.point[usable].astype(np.float32),
        direction=feet.direction[usable].astype(np.float32),
        signal=signal[usable],
    )
