"""Packing scenes into the simulator's tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from milemark.arrays import Array, owners, starts
from milemark.geometry.bodies import AGENT, BODY_COLUMNS, bottoms, logged_bodies
from milemark.geometry.grid import Grid, build_grid
from milemark.geometry.log_contacts import EDGE_CELL
from milemark.geometry.segments import KIND, edge_segments, map_segments
from milemark.scene import MapKind, Scene
from milemark.sim.config import SimConfig
from milemark.sim.tables import Traffic

ROAD_KINDS = (MapKind.ROAD_EDGE, MapKind.LANE, MapKind.ROAD_LINE)
SEGMENT_LENGTH = 10.0  # metres: the longest observed segment
SEGMENT_TOLERANCE = 0.1  # metres between an observed segment and the map
ROAD_CELL = 10.0


class World(NamedTuple):
    scene: int  # an index into the scenes
    agents: Array  # the indices of the driven agents, ascending


class Roads(NamedTuple):
    edges: Grid  # exact, for contacts
    observed: Grid  # simplified edges, lanes and lines
    walls: Grid  # simplified edges, for rays


def build_roads(scenes: Sequence[Scene], config: SimConfig) -> Roads:
    kinds = ROAD_KINDS if config.max_segments else ROAD_KINDS[: bool(config.rays)]
    simple = [
        map_segments(scene, kinds, max_length=SEGMENT_LENGTH, tolerance=SEGMENT_TOLERANCE)
        for scene in scenes
    ]
    return Roads(
        edges=build_grid([edge_segments(scene) for scene in scenes], EDGE_CELL),
        observed=build_grid(simple, ROAD_CELL),
        walls=build_grid(
            [table[table[:, KIND] == MapKind.ROAD_EDGE] for table in simple], ROAD_CELL
        ),
    )


def _path(scene: Scene, agent: int, bottom: Array) -> Array:
    """[last logged step + 1, 7], in the PATH_ columns."""
    agents = scene.agents
    logged = np.flatnonzero(agents.valid[agent])
    ticks = np.arange(logged[-1] + 1)
    angle = np.unwrap(agents.heading[agent, logged])
    vx, vy = agents.velocity[agent, logged].T
    columns = (
        *agents.position[agent, logged, :2].T,
        bottom[logged],
        angle,
        vx * np.cos(angle) + vy * np.sin(angle),
    )
    x, y, z, heading, speed = (np.interp(ticks, logged, column) for column in columns)
    valid = agents.valid[agent, ticks]
    return np.stack([x, y, z, np.cos(heading), np.sin(heading), speed, valid], 1, dtype=np.float32)


class Packed(NamedTuple):
    traffic: Traffic
    first_row: Array  # int64 [worlds + 1]
    start_body: Array  # [N]: the logged body that each row starts as


def pack_traffic(scenes: Sequence[Scene], worlds: Sequence[World]) -> Packed:
    first_row = starts([len(world.agents) for world in worlds])
    world_of = owners(first_row)
    scene_of = np.array([world.scene for world in worlds])[world_of]
    agent_of = np.concatenate([world.agents for world in worlds])
    count = len(world_of)

    logs = [logged_bodies(scene) for scene in scenes]
    first_body = count + starts([len(log.table) for log in logs])
    first_tick = starts([len(log.start) for log in logs])
    first_slot = starts([len(scenes[world.scene].agents) for world in worlds])
    driven = np.zeros(first_slot[-1], bool)
    driven[first_slot[world_of] + agent_of] = True

    tracks, track_of = np.unique(np.stack([scene_of, agent_of], 1), axis=0, return_inverse=True)
    heights = [bottoms(scene) for scene in scenes]
    paths = [_path(scenes[scene], agent, heights[scene][agent]) for scene, agent in tracks]
    first_path = starts([len(path) for path in paths])
    start_body = [
        first_body[scene] + np.searchsorted(logs[scene].table[: logs[scene].start[1], AGENT], agent)
        for scene, agent in tracks
    ]
    rows = (
        scene_of,
        first_row[world_of],
        first_row[world_of + 1],
        first_slot[world_of],
        first_tick[scene_of],
        np.array([scene.steps - 1 for scene in scenes])[scene_of],
        first_path[track_of],
        np.diff(first_path)[track_of] - 1,
    )
    traffic = Traffic(
        bodies=np.concatenate(
            [np.zeros((count, BODY_COLUMNS), np.float32), *(log.table for log in logs)]
        ),
        tick_start=np.concatenate(
            [first + log.start for first, log in zip(first_body, logs, strict=False)],
            dtype=np.int32,
        ),
        driven=driven,
        rows=np.stack(rows, 1, dtype=np.int32),
        path=np.concatenate([np.zeros((0, 7), np.float32), *paths]),
    )
    return Packed(traffic, first_row, np.array(start_body, np.int64)[track_of])
