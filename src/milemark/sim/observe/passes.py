"""Passes: parts of the observation that are computed, and compiled, only if they are asked for.

A pass is a device function for one active actor. `sim/backends/` runs it after a step, for the
actors of one role.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, nonnegative
from milemark.jit.simd import Vec
from milemark.jit.teams import Team
from milemark.sim.memory.tables import DRIVEN, Actor, Bank, Pool, Spec, World
from milemark.sim.observation import Observation
from milemark.sim.observe.perception import bodies_seen
from milemark.sim.observe.sensors import SensorBuffers
from milemark.sim.tasks.route import route_span


class Viewer(NamedTuple):
    """An actor on a route, with what a pass needs of its world."""

    world: World
    spec: Spec
    actor: Actor
    route: Array
    bodies: Array  # as it perceives them
    a: int  # its own slot among those
    number: int  # among the pool's actors
    row: int  # in the observation of its role


@device_function
def takes_part(bank: Bank, pool: Pool, role: int, w: int, i: int) -> bool:
    """Return whether world `w`'s actor `i` is active, on a route, and of this role."""
    world = pool.worlds[w]
    spec = bank.specs[world.spec]
    if i >= spec.actors or not pool.actors[nonnegative(world.first_actor + i)].active:
        return False
    actor_spec = bank.actor_specs[spec.first_actor_spec + i]
    return bool(actor_spec.has_route and actor_spec.role == role)


def for_one_actor(observe: Callable[..., None]) -> Callable[..., None]:
    """Return the device function that calls a pass for world `w`'s actor `i`, if that takes part.

    `own` is a number of the pass's own, which says what part of its scratch or work is meant.
    """

    @device_function
    def one_actor(
        lane_ids: Vec,
        team: Team,
        bank: Bank,
        pool: Pool,
        sensors: SensorBuffers,
        scratch: Any,
        obs: Observation[Array],
        w: int,
        i: int,
        own: int,
    ) -> None:
        if not takes_part(bank, pool, sensors.role, w, i):
            return
        world = pool.worlds[w]
        spec, index = bank.specs[world.spec], nonnegative(world.first_actor + i)
        actor_spec, actor = bank.actor_specs[spec.first_actor_spec + i], pool.actors[index]
        first_row = (
            world.first_row if actor_spec.role == DRIVEN else world.first_learned - spec.driven
        )
        route, row = bank.routes[route_span(actor_spec, actor)], nonnegative(first_row + i)
        bodies, a = bodies_seen(pool, actor_spec, w, index)
        me = Viewer(world, spec, actor, route, bodies, a, index, row)
        observe(lane_ids, team, bank, pool, sensors, scratch, obs, me, own)

    return one_actor
