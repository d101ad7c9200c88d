"""One scene in the form that kernels read, worked out on the host."""

import math
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry import bodies as body
from milemark.geometry.grid import Grid, build_grid
from milemark.geometry.log_contacts import edge_grid
from milemark.geometry.segments import KIND, LIMIT, map_segments
from milemark.jit.compiler import compiled
from milemark.jit.simd import WIDTH, in_blocks
from milemark.scene import AgentKind, MapKind, Scene, SignalState
from milemark.sim import tables
from milemark.sim.config import SimConfig
from milemark.sim.tables import MARK_FIELDS, PATH_FIELDS, SEGMENT_LENGTH, Library

ROAD_KINDS = (MapKind.ROAD_EDGE, MapKind.LANE, MapKind.ROAD_LINE)
SEGMENT_TOLERANCE = 0.1  # metres between an observed segment and the map
MARK_SPACING = 3.0  # metres between the logged positions that give a driven agent its height
# Flashing lights let traffic through after a look, so they count as amber.
_PHASES = np.full(len(SignalState), tables.AMBER, np.uint8)
_PHASES[SignalState.UNKNOWN] = tables.DARK
_PHASES[[SignalState.STOP, SignalState.ARROW_STOP]] = tables.RED
_PHASES[[SignalState.GO, SignalState.ARROW_GO]] = tables.GREEN


class PackedScene(NamedTuple):
    library: Library
    grids: tuple[Grid, Grid, Grid]  # exact edges, the observed road, and simplified edges for rays
    bodies: Array  # [BODY_FIELDS, A]
    logged: Array  # int64 [A, 2]: each agent's first and last valid tick
    marked: Array  # int64 [A, 2]: its first and stop mark
    movers: Array  # the vehicles that can be IDM followers


@compiled
def _paths(log: Array) -> Array:
    """[PATH_FIELDS, A, T] from [T, MOVING, A]. Gaps are interpolated, and the ends are held."""
    steps, _, agents = log.shape
    paths = np.zeros((PATH_FIELDS, agents, steps), np.float32)
    for agent in range(agents):
        own, path = log[:, :, agent], paths[:, agent]
        logged = np.flatnonzero(own[:, body.X] != body.ABSENT)
        index = 0
        for tick in range(steps if len(logged) else 0):
            index += index + 1 < len(logged) and logged[index + 1] <= tick
            before, after = logged[index], logged[min(index + 1, len(logged) - 1)]
            share = min(max((tick - before) / max(after - before, 1), 0.0), 1.0)
            x, y, z, cos, sin, vx, vy = [
                own[before, k] + (own[after, k] - own[before, k]) * share for k in range(7)
            ]
            norm = max(math.sqrt(cos * cos + sin * sin), 1e-6)
            path[:, tick] = (
                x,
                y,
                z,
                cos / norm,
                sin / norm,
                (vx * cos + vy * sin) / norm,
                1.0 * (before == tick),
                0.0,
            )
            if tick:
                dx, dy = x - path[tables.PATH_X, tick - 1], y - path[tables.PATH_Y, tick - 1]
                path[tables.PATH_ARC, tick] = path[tables.PATH_ARC, tick - 1] + math.sqrt(
                    dx * dx + dy * dy
                )
    return paths


@compiled
def _marks(log: Array) -> tuple[Array, Array]:
    """[MARK_FIELDS, M], and each agent's first and stop. Its last is repeated to fill a vector."""
    steps, _, agents = log.shape
    marks = np.zeros((MARK_FIELDS, agents * (steps + WIDTH)), np.float32)
    marked, count = np.zeros((agents, 2), np.int64), 0
    for agent in range(agents):
        marked[agent, 0], last_x, last_y = count, body.ABSENT, body.ABSENT
        for tick in range(steps):
            x, y = log[tick, body.X, agent], log[tick, body.Y, agent]
            if x != body.ABSENT and (x - last_x) ** 2 + (y - last_y) ** 2 >= MARK_SPACING**2:
                for field in range(MARK_FIELDS):
                    marks[field, count] = log[tick, field, agent]
                last_x, last_y, count = x, y, count + 1
        while count % WIDTH:
            for field in range(MARK_FIELDS):
                marks[field, count] = marks[field, count - 1]
            count += 1
        marked[agent, 1] = count
    return marks[:, :count], marked


def _grids(scene: Scene, config: SimConfig) -> tuple[Grid, Grid, Grid]:
    kinds = ROAD_KINDS if config.max_segments else ROAD_KINDS[: bool(config.rays)]
    road = map_segments(scene, kinds, max_length=SEGMENT_LENGTH, tolerance=SEGMENT_TOLERANCE)
    tags = np.where(road[:, KIND] == MapKind.LANE, road[:, LIMIT], -road[:, KIND])
    walls = road[:, KIND] == MapKind.ROAD_EDGE
    # Tall cells make long runs of segments, which are measured several at a time.
    return (
        edge_grid(scene),
        build_grid(road, tags, (6.0, 20.0)),
        build_grid(road[walls], tags[walls], (5.0, 40.0)),
    )


def _lights(scene: Scene) -> tuple[Array, Array]:
    """Stop points with their lane's direction, [4, S], and phases [T, S]. A lane must be known."""
    road, signals = scene.map, scene.signals
    lanes = {
        road.id[i]: int(i)
        for i in np.flatnonzero((road.kind == MapKind.LANE) & (np.diff(road.start) > 1))
    }
    known, table = [], []
    for light, lane in enumerate(signals.lane_id):
        if lane in lanes:
            line, stop = road.polyline(lanes[lane])[:, :2], signals.stop_point[light, :2]
            nearest = np.linalg.norm(line[:-1] - stop, axis=1).argmin()
            way = line[nearest + 1] - line[nearest]
            known.append(light)
            table.append([*stop, *way / max(np.linalg.norm(way), 1e-6)])
    return np.array(table, np.float32).reshape(-1, 4).T, _PHASES[signals.state[known].T]


def pack_scene(scene: Scene, config: SimConfig) -> PackedScene:
    agents, log = scene.agents, body.moving_fields(scene)
    paths = _paths(log).reshape(PATH_FIELDS, -1)
    lights, phases = _lights(scene)
    marks, marked = _marks(log)
    first = agents.valid.argmax(axis=1)
    travel = np.linalg.norm(
        agents.goal() - agents.position[np.arange(len(agents)), first, :2], axis=1
    )
    return PackedScene(
        Library(log.ravel(), paths, in_blocks(marks), lights, phases.ravel()),
        _grids(scene, config),
        body.blank_bodies(scene),
        np.stack([first, agents.last_valid_step()], axis=1),
        marked,
        np.flatnonzero((agents.kind == AgentKind.VEHICLE) & (travel > GOAL_RADIUS)),
    )
