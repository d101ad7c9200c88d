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
from milemark.routes.lanes import POINT_SPACING, LaneNetwork
from milemark.scene.lane_graph import unit
from milemark.sim.dynamics import REAR_AXLE

# The least and the most length and width in metres: of ordinary cars, and of small ones.
SMALLEST_CAR, LARGEST_CAR = (4.0, 1.75), (5.2, 2.1)
SMALL_CARS = (3.4, 1.5), (3.9, 1.6)
SWAY = 0.1  # metres to either side that a car needs beyond its width, to clear a road edge
PASSING_GAP = 0.6  # metres between the sides of two cars that pass
PASSING = LARGEST_CAR[1] + PASSING_GAP  # metres between centre lines at which any two cars can
ONCOMING_STRETCH = 8.0  # metres of such a lane, or half of it, that rule it out
MAX_BEND = 0.25  # 1/m
CROSSING_REACH = 0.8  # metres between points of two lanes that cross
MAX_JUNCTION = 90.0  # metres across, for lights


class Obstacle(StrEnum):
    """Why a lane is left out of generated traffic."""

    TOUCHES_EDGE = "touches_edge"  # even a small car on its centre line would
    ONCOMING = "oncoming"  # a lane that runs the other way is too near for small cars to pass
    TOO_TIGHT = "too_tight"  # it bends more than a car can


class Junction(NamedTuple):
    centre: Array  # [2]
    lanes: Array  # those within it
    entries: Array  # those of them by which it is entered
    fits_lights: bool  # it is compact, and is entered from three or more sides


class LaneSurvey(NamedTuple):
    drivable: Array  # bool [L]
    narrow: Array  # bool [L]: drivable, but only by small cars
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
def _touches_edge(
    points: Array, direction: Array, edges: Grid, length: float, width: float
) -> Array:
    """Return whether a car of this size touches a road edge at each lane point."""
    touches = np.zeros(len(points), np.bool_)
    car = np.zeros((body.BODY_FIELDS, 1), np.float32)
    car[body.HALF_LENGTH], car[body.HALF_WIDTH] = length / 2, width / 2
    car[body.RADIUS] = car[body.REACH] = np.hypot(length, width) / 2
    for p in range(len(points)):
        car[body.X], car[body.Y], car[body.BOTTOM] = points[p, 0], points[p, 1], points[p, 2]
        car[body.COS], car[body.SIN] = direction[p, 0], direction[p, 1]
        touches[p] = edge_touched(0, car, 0, edges, 0) != NOTHING
    return touches


@compiled
def _other_lanes(lanes: Grid, lane: Array, points: Array, direction: Array) -> tuple[Array, Array]:
    """Return for each lane point the metres to an oncoming lane, and up to two lanes that cross."""
    oncoming, crossed = np.full(len(lane), np.inf), np.full((len(lane), 2), NOTHING)
    for p in range(len(lane)):
        x, y, cos, sin = f32(points[p, 0]), f32(points[p, 1]), direction[p, 0], direction[p, 1]
        first_row, stop_row, first_column, stop_column = window(lanes, 0, x, y, f32(PASSING))
        for row in range(first_row, stop_row):
            for s in row_segments(0, lanes, 0, row, first_column, stop_column):
                dx, dy, ux, uy, _ = segments_from(0, lanes, s, x, y)
                distance, alignment = np.hypot(dx, dy), ux * cos + uy * sin
                if distance > PASSING or abs(lanes.heights[MID_Z, s] - points[p, 2]) > SAME_LEVEL:
                    continue
                other = lane[int(segment_field(0, lanes, TAG, s))]
                if alignment < -0.97:
                    oncoming[p] = min(oncoming[p], abs(dy * ux - dx * uy))
                if other != lane[p] and distance < CROSSING_REACH and abs(alignment) < 0.85:
                    crossed[p, 0 if crossed[p, 0] in (NOTHING, other) else 1] = other
    return oncoming, crossed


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
        xy = network.points[np.concatenate([network.point_range(lane) for lane in lanes]), :2]
        ways = network.direction[network.start[entries]]
        sides = (~np.triu(ways @ ways.T > 0.8, 1).any(axis=0)).sum()
        compact = np.ptp(xy, axis=0).max() <= MAX_JUNCTION
        junctions.append(Junction(xy.mean(axis=0), lanes, entries, bool(compact and sides >= 3)))
    return junctions


def survey_lanes(network: LaneNetwork, edges: Grid) -> LaneSurvey:
    """Return which lanes any car can drive, which only a small one, and the junctions."""
    oncoming, crossed = _other_lanes(network.grid, network.lane, network.points, network.direction)

    def metres_of(points: Array) -> Array:
        return np.bincount(network.lane, network.metres * points, len(network.successors))

    length = metres_of(np.ones(len(network.lane)))
    turn = np.hypot(*(network.direction[3:] - network.direction[:-3]).T)
    tight = np.zeros(len(network.lane), bool)
    tight[3:] = (network.lane[3:] == network.lane[:-3]) & (
        turn > 3 * MAX_BEND * network.metres[2:-1]
    )

    def ruled_out(car: tuple[float, float]) -> dict[Obstacle, Array]:
        # A car heads as the lane does at its rear axle, so its nose swings out in a bend.
        behind = REAR_AXLE * car[0] / 2 / POINT_SPACING
        place = np.maximum(np.arange(len(network.lane)) - behind, network.start[network.lane])
        before, after = (network.direction[k.astype(int)] for k in (place, np.ceil(place)))
        heading = unit(before + (after - before) * (place % 1)[:, None])
        touches = _touches_edge(network.points, heading, edges, car[0], car[1] + 2 * SWAY)
        too_near = metres_of(oncoming < car[1] + PASSING_GAP)
        return {
            Obstacle.TOUCHES_EDGE: metres_of(touches) > 0,
            Obstacle.ONCOMING: too_near > np.minimum(ONCOMING_STRETCH, length / 2),
            Obstacle.TOO_TIGHT: metres_of(tight) > 0,
        }

    drivable = np.ones(len(length), bool)
    obstacles: dict[int, Obstacle] = {}
    for obstacle, lanes in ruled_out(SMALL_CARS[1]).items():
        obstacles |= dict.fromkeys(np.flatnonzero(lanes & drivable).tolist(), obstacle)
        drivable &= ~lanes
    narrow = drivable & np.any([*ruled_out(LARGEST_CAR).values()], axis=0)
    return LaneSurvey(drivable, narrow, length, obstacles, _junctions(network, crossed))
