"""The contacts in a scene's own log."""

from typing import NamedTuple

import numpy as np

from milemark.arrays import Array
from milemark.geometry.bodies import AGENT, logged_bodies
from milemark.geometry.contact import NOTHING, boxes_overlap, edge_touched
from milemark.geometry.grid import Grid, build_grid
from milemark.geometry.jit import kernel
from milemark.geometry.segments import edge_segments
from milemark.scene import Scene

EDGE_CELL = 4.0  # metres


class LogContacts(NamedTuple):
    """Each agent's first contacts, [A]; NOTHING where there is none."""

    collision_step: Array
    other_agent: Array
    offroad_step: Array
    edge: Array  # an index into the map


@kernel
def _find(bodies: Array, start: Array, edges: Grid, tested: Array, found: LogContacts) -> None:
    for step in range(len(start) - 1):
        for a in range(start[step], start[step + 1]):
            agent = int(bodies[a, AGENT])
            if not tested[agent]:
                continue
            for b in range(start[step], start[step + 1]):
                if (
                    found.collision_step[agent] == NOTHING
                    and b != a
                    and boxes_overlap(bodies, a, b)
                ):
                    found.collision_step[agent] = step
                    found.other_agent[agent] = int(bodies[b, AGENT])
            if found.offroad_step[agent] == NOTHING:
                found.edge[agent] = edge_touched(bodies, a, edges, 0)
                if found.edge[agent] != NOTHING:
                    found.offroad_step[agent] = step


def log_contacts(scene: Scene, tested: Array) -> LogContacts:
    """Contacts of the agents where `tested` [A] is true, with anyone and with any road edge."""
    found = LogContacts(*np.full((4, len(scene.agents)), NOTHING))
    if tested.any():
        bodies, edges = logged_bodies(scene), build_grid([edge_segments(scene)], EDGE_CELL)
        _find(bodies.table, bodies.start, edges, tested, found)
    return found
