"""Which of a map's lanes a car can drive, by rules that no driver affects, and its junctions."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import NOTHING, SAME_LEVEL, edge_touched
from milemark.geometry.grid import (
    MID_Z,
    TAG,
    Grid,
    row_segments,
    segment_field,
    segments_from,
    window,
)
from milemark.jit.compiler import compiled, f32
from milemark.routes.lanes import LaneNetwork

SMALLEST_CAR, LARGEST_CAR = (4.0, 1.75), (5.2, 2.1)  # metres
PASSING = 2.8  # metres between centre lines that two cars need to pass
ONCOMING_STRETCH = 8.0  # metres of such a lane, or half of it, that rule it out
MAX_BEND = 0.25  # 1/m
CROSSING_REACH = 0.8  # metres between points of two lanes that cross
MAX_JUNCTION = 90.0  # metres across, for lights


class Obstacle(StrEnum):
    """Why a lane is left out of generated traffic."""

    TOUCHES_EDGE = "touches_edge"  # the largest car on its centre line would
    ONCOMING = "oncoming"  # a lane that runs the other way is too near to pass
    TOO_TIGHT = "too_tight"  # it bends more than a car can


class Junction(NamedTuple):
    centre: Array  # [2]
    lanes: Array  # those within it
    entries: Array  # those of them by which it is entered
    fits_lights: bool  # it is compact, and is entered from three or more sides


class LaneSurvey(NamedTuple):
    drivable: Array  # bool [L]
    lengths: Array  # [L], metres; 0 for what is no lane for cars
    obstacles: dict[int, Obstacle]  # of the lanes that are not drivable
    junctions: list[Junction]

    @property
    def metres(self) -> float:
        return float(self.lengths.sum())

    @property
    def drivable_metres(self) -> float:
        return float(self.lengths[self.drivable].sum())


@compiled
def _survey_points(
    lanes: Grid, lane: Array, points: Array, direction: Array, edges: Grid
) -> tuple[Array, Array, Array]:
    """For each lane point: whether a car touches an edge, whether it meets oncoming traffic, and
    up to two lanes that cross there.
    """
    touches, oncoming = np.zeros(len(lane), np.bool_), np.zeros(len(lane), np.bool_)
    crossed = np.full((len(lane), 2), NOTHING)
    car = np.zeros((body.BODY_FIELDS, 1), np.float32)
    car[body.HALF_LENGTH], car[body.HALF_WIDTH] = LARGEST_CAR[0] / 2, LARGEST_CAR[1] / 2
    car[body.RADIUS] = car[body.REACH] = np.hypot(*LARGEST_CAR) / 2
    for p in range(len(lane)):
        x, y, cos, sin = f32(points[p, 0]), f32(points[p, 1]), direction[p, 0], direction[p, 1]
        car[body.X], car[body.Y], car[body.BOTTOM] = x, y, points[p, 2]
        car[body.COS], car[body.SIN] = cos, sin
        touches[p] = edge_touched(0, car, 0, edges, 0) != NOTHING
        first_row, stop_row, first_column, stop_column = window(lanes, 0, x, y, f32(PASSING))
        for row in range(first_row, stop_row):
            for s in row_segments(0, lanes, 0, row, first_column, stop_column):
                dx, dy, ux, uy, _ = segments_from(0, lanes, s, x, y)
                distance, alignment = np.hypot(dx, dy), ux * cos + uy * sin
                if distance > PASSING or abs(lanes.heights[MID_Z, s] - points[p, 2]) > SAME_LEVEL:
                    continue
                other = lane[int(segment_field(0, lanes, TAG, s))]
                oncoming[p] |= alignment < -0.97
                if other != lane[p] and distance < CROSSING_REACH and abs(alignment) < 0.85:
                    crossed[p, 0 if crossed[p, 0] in (NOTHING, other) else 1] = other
    return touches, oncoming, crossed


def _groups(pairs: list[list[int]]) -> list[set[int]]:
    """The sets of items that these pairs join."""
    group_of: dict[int, set[int]] = {}
    for a, b in pairs:
        joined = group_of.setdefault(a, {a})
        if b not in joined:
            joined |= group_of.get(b, {b})
            group_of.update(dict.fromkeys(joined, joined))
    return list({min(group): group for group in group_of.values()}.values())


def _junctions(network: LaneNetwork, crossed: Array) -> list[Junction]:
    """Lanes that cross make a junction, with those that fork from them or merge with them."""
    point, _ = np.nonzero(crossed != NOTHING)
    pairs = np.unique(np.column_stack([network.lane[point], crossed[crossed != NOTHING]]), axis=0)
    predecessors: dict[int, list[int]] = {}
    for lane, successors in enumerate(network.successors):
        for successor in successors:
            predecessors.setdefault(successor, []).append(lane)
    joined = [
        [a, b]
        for a, b in pairs.tolist()
        if b not in network.successors[a] and a not in network.successors[b]
    ]
    crossing = {lane for pair in joined for lane in pair}
    for siblings in (*network.successors, *predecessors.values()):
        if not crossing.isdisjoint(siblings):
            joined += [[siblings[0], lane] for lane in siblings[1:]]
    junctions = []
    for group in sorted(_groups(joined), key=min):
        lanes = np.array([lane for lane in sorted(group) if len(network.point_range(lane))])
        entries = np.array(
            [lane for lane in lanes if group.isdisjoint(predecessors.get(lane, ()))], np.int64
        )
        xy = network.points[np.isin(network.lane, lanes), :2]
        ways = network.direction[network.start[entries]]
        sides = (~np.triu(ways @ ways.T > 0.8, 1).any(axis=0)).sum()
        compact = np.ptp(xy, axis=0).max() <= MAX_JUNCTION
        junctions.append(Junction(xy.mean(axis=0), lanes, entries, bool(compact and sides >= 3)))
    return junctions


def survey_lanes(network: LaneNetwork, edges: Grid) -> LaneSurvey:
    touches, oncoming, crossed = _survey_points(
        network.grid, network.lane, network.points, network.direction, edges
    )

    def metres_of(points: Array) -> Array:
        return np.bincount(network.lane, network.metres * points, len(network.successors))

    length = metres_of(np.ones(len(network.lane)))
    turn = np.hypot(*(network.direction[3:] - network.direction[:-3]).T)
    tight = np.zeros(len(network.lane), bool)
    tight[3:] = (network.lane[3:] == network.lane[:-3]) & (
        turn > 3 * MAX_BEND * network.metres[2:-1]
    )
    ruled_out = {
        Obstacle.TOUCHES_EDGE: metres_of(touches) > 0,
        Obstacle.ONCOMING: metres_of(oncoming) > np.minimum(ONCOMING_STRETCH, length / 2),
        Obstacle.TOO_TIGHT: metres_of(tight) > 0,
    }
    drivable = np.ones(len(length), bool)
    obstacles: dict[int, Obstacle] = {}
    for obstacle, lanes in ruled_out.items():
        obstacles |= dict.fromkeys(np.flatnonzero(lanes & drivable).tolist(), obstacle)
        drivable &= ~lanes
    return LaneSurvey(drivable, length, obstacles, _junctions(network, crossed))
