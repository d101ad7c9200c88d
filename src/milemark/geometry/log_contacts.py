"""The contacts in a scene's own log."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry.bodies import (
    ABSENT,
    MOVING,
    X,
    blank_bodies,
    measure_moves,
    moving_fields,
    remember_poses,
)
from milemark.geometry.contact import NOTHING, body_hit, edge_touched
from milemark.geometry.grid import Grid, build_grid
from milemark.geometry.segments import LINE, map_segments
from milemark.jit.compiler import device_function, kernel
from milemark.jit.simd import WIDTH, full_lane_ids, load, store
from milemark.scene import MapKind, Scene


class LogContacts(NamedTuple):
    """Each agent's first contacts, [A]; NOTHING where there is none."""

    collision_step: Array
    other_agent: Array
    offroad_step: Array
    edge: Array  # an index into the map


@device_function
def move_bodies(bodies: Array, log: Array, step: int) -> None:
    """Move all bodies to where a log [T, MOVING, slots] has them at a step."""
    lane_ids = full_lane_ids()
    for b in range(0, bodies.shape[1], WIDTH):
        remember_poses(lane_ids, bodies, b)
        for field in range(MOVING):
            store(bodies, (field, b), load(lane_ids, log, (step, field, b)))
        measure_moves(lane_ids, bodies, b)


@kernel
def _find(log: Array, bodies: Array, edges: Grid, tested: Array, found: LogContacts) -> None:
    lane_ids, slots = full_lane_ids(), bodies.shape[1]
    for step in range(len(log)):
        move_bodies(bodies, log, step)
        for agent in tested:
            if bodies[X, agent] == ABSENT:
                continue
            if found.collision_step[agent] == NOTHING:
                found.other_agent[agent] = body_hit(lane_ids, bodies, agent, slots, NOTHING)
                if found.other_agent[agent] != NOTHING:
                    found.collision_step[agent] = step
            if found.offroad_step[agent] == NOTHING:
                found.edge[agent] = edge_touched(lane_ids, bodies, agent, edges, 0)
                if found.edge[agent] != NOTHING:
                    found.offroad_step[agent] = step


def edge_grid(scene: Scene) -> Grid:
    """Return the road edges for contact tests: exactly as mapped, tagged with their map index."""
    edges = map_segments(scene, [MapKind.ROAD_EDGE], max_length=2.0)
    return build_grid(edges, edges[:, LINE], (4.0, 8.0))


def log_contacts(scene: Scene, tested: Array) -> LogContacts:
    """Contacts of the agents where `tested` [A] is true, with anyone and with any road edge."""
    found = LogContacts(*np.full((4, len(scene.agents)), NOTHING))
    if tested.any():
        _find(
            moving_fields(scene),
            blank_bodies(scene),
            edge_grid(scene),
            np.flatnonzero(tested),
            found,
        )
    return found
