"""Each agent's own log as a path to follow, and as marks that give its height."""

import math

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import compiled
from milemark.jit.simd import WIDTH
from milemark.sim.memory import tables
from milemark.sim.memory.tables import MARK_FIELDS, PATH_FIELDS

MARK_SPACING = 3.0  # metres between the logged positions that give a driven agent its height


@compiled
def logged_paths(log: Array) -> Array:
    """Turn a log [T, MOVING, A] into [PATH_FIELDS, A, T]. Gaps are filled, and the ends held."""
    steps, _, agents = log.shape
    paths = np.zeros((PATH_FIELDS, agents, steps), np.float32)
    state = np.zeros(body.MOVING)
    for agent in range(agents):
        own, path = log[:, :, agent], paths[:, agent]
        logged = np.flatnonzero(own[:, body.X] != body.ABSENT)
        index = 0
        for tick in range(steps if len(logged) else 0):
            if index + 1 < len(logged) and logged[index + 1] <= tick:
                index += 1
            before, after = logged[index], logged[min(index + 1, len(logged) - 1)]
            share = min(max((tick - before) / max(after - before, 1), 0.0), 1.0)
            for field in range(body.MOVING):
                state[field] = own[before, field] + (own[after, field] - own[before, field]) * share
            x, y, bottom, cos, sin, vx, vy = state
            norm = max(math.sqrt(cos * cos + sin * sin), 1e-6)
            path[tables.PATH_X, tick], path[tables.PATH_Y, tick] = x, y
            path[tables.PATH_BOTTOM, tick] = bottom
            path[tables.PATH_COS, tick], path[tables.PATH_SIN, tick] = cos / norm, sin / norm
            path[tables.PATH_SPEED, tick] = (vx * cos + vy * sin) / norm
            path[tables.PATH_VALID, tick] = before == tick
            if tick:
                dx, dy = x - path[tables.PATH_X, tick - 1], y - path[tables.PATH_Y, tick - 1]
                moved = math.sqrt(dx * dx + dy * dy)
                path[tables.PATH_ARC, tick] = path[tables.PATH_ARC, tick - 1] + moved
    return paths


@compiled
def height_marks(log: Array) -> tuple[Array, Array]:
    """Thin a log to marks [MARK_FIELDS, M]. Also returns each agent's first and stop mark [A, 2].

    An agent's last mark is repeated to fill a vector.
    """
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
