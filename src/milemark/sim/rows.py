"""The caller's rows, or the traffic policy's, as a planner on the host needs to know them."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array, owners
from milemark.geometry import bodies as body
from milemark.jit.compiler import kernel
from milemark.sim.controllers import track
from milemark.sim.memory.packing import PackedRoutes
from milemark.sim.memory.pool import WorldPool
from milemark.sim.memory.tables import LEARNED
from milemark.sim.plans import plans_as_paths


class Rows(NamedTuple):
    """N rows as they are now."""

    world: Array  # [N]
    agent: Array  # [N]: indices among each scene's agents
    routes: list[PackedRoutes | None]  # that each row's present route lies in; None without one
    actors: Array  # [N], of `tables.Actor`


def rows_of(pool: WorldPool, traffic: bool) -> Rows:
    layout, playing = pool.layout, pool.playing()
    first = layout.first_learned if traffic else layout.first_row
    skipped = np.diff(layout.first_row) * traffic  # a world's actors begin with the caller's
    world = owners(first)
    place = np.arange(len(world)) - first[world] + skipped[world]
    is_spare = np.zeros(len(world), bool)
    if traffic:  # a world has rows for the most traffic that it has played
        counts = np.array([(own.actor_specs["role"] <= LEARNED).sum() for own in playing])
        is_spare = place >= counts[world]
    place[is_spare] = 0
    actors = pool.actors.read()[layout.first_actor[world] + place]
    actors["active"][is_spare] = False
    slots = [own.actor_specs["slot"].tolist() for own in playing]
    pairs = list(zip(world.tolist(), place.tolist(), strict=True))
    agent = np.array([slots[w][i] for w, i in pairs], np.int64)
    return Rows(world, agent, [playing[w].routes[i] for w, i in pairs], actors)


@kernel
def _follow_paths(
    paths: Array, bodies: Array, world: Array, agent: Array, speed: Array, ticks: int, out: Array
) -> None:
    points = paths.shape[1] // len(out)
    for n in range(len(out)):
        first, own = n * points, bodies[world[n]]
        last = first + points - 1
        out[n, 0], out[n, 1] = track(paths, first, first, last, own, agent[n], speed[n], ticks)


def follow_plans(pool: WorldPool, rows: Rows, plans: Array, ticks: int) -> Array:
    """Return the actions [N, 2] by which the expert's tracker follows plans [N, H, 2 to 4]."""
    bodies, speed = pool.bodies.read(), rows.actors["speed"].copy()
    own = bodies[rows.world, :, rows.agent]
    heading = np.arctan2(own[:, body.SIN], own[:, body.COS])
    poses = np.column_stack([rows.actors["x"], rows.actors["y"], heading, speed])
    actions = np.zeros((len(plans), 2), np.float32)
    paths = plans_as_paths(plans, poses)
    _follow_paths(paths, bodies, rows.world, rows.agent, speed, ticks, actions)
    actions[rows.actors["active"] == 0] = 0
    return actions
