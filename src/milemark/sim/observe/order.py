"""The order in which an observation is made. Both back ends run these stages, one after another.

1. `perceive`, for each actor, whoever drives it.
2. `observe_row`, for each row: what is worked out once.
3. `observe_rays`, for each row, by a team.
4. `observe_slots`, for each row and run of slots: the CPU gives it all, and CUDA one.
5. `observe_derived`, likewise: the groups that are made from other groups.
6. The passes that the settings ask for, each for the active actors of one role: `passes.py`.

Thread `t` names the scratch to use. A row keeps its own through stages 2 to 5.
"""

from milemark.base.arrays import Array
from milemark.geometry.bodies import HALF_LENGTH
from milemark.jit.compiler import ZERO, device_function, nonnegative
from milemark.jit.simd import Vec, zero_rows
from milemark.jit.teams import Team
from milemark.sim.delay import coming_speed
from milemark.sim.frames import pose_of
from milemark.sim.memory.tables import DRIVEN, WALKER, Bank, Pool, World
from milemark.sim.observation import Observation
from milemark.sim.observe import ego, lists, road, route
from milemark.sim.observe.conflicts import observe_conflicts
from milemark.sim.observe.perception import bodies_seen, perceive_bodies
from milemark.sim.observe.rays import cast_rays, write_rays
from milemark.sim.observe.sensors import LIGHTS, PARTNERS, ROAD, RayScratch, SensorBuffers
from milemark.sim.tasks.goal import time_left
from milemark.sim.tasks.route import light_ahead, route_span, update_speeds

NOBODY = -1


@device_function
def rows_of(world: World, role: int) -> range:
    """Return a world's rows in the observation of the caller, or of the traffic policy."""
    if role == DRIVEN:
        return range(int(world.first_row), int(world.stop_row))
    return range(int(world.first_learned), int(world.stop_learned))


@device_function
def observer(bank: Bank, pool: Pool, role: int, w: int, n: int) -> int:
    """Return which of world `w`'s actors row `n` is; NOBODY if it is none, or is not active."""
    world = pool.worlds[w]
    spec = bank.specs[world.spec]
    i = n - rows_of(world, role).start
    if i >= (spec.driven if role == DRIVEN else spec.learned):
        return NOBODY
    i += 0 if role == DRIVEN else spec.driven
    return i if pool.actors[nonnegative(world.first_actor + i)].active else NOBODY


@device_function
def perceive(lane_ids: Vec, bank: Bank, pool: Pool, sensors: SensorBuffers, w: int, i: int) -> None:
    """Find whom world `w`'s actor `i` sees and, if it is on a route, its allowed speed."""
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec, index = bank.specs[world.spec], nonnegative(world.first_actor + i)
    if i >= spec.actors or not pool.actors[index].active:
        return
    actor_spec, actor = bank.actor_specs[spec.first_actor_spec + i], pool.actors[index]
    a, is_row = nonnegative(actor_spec.slot), actor_spec.role == DRIVEN
    if is_row and len(pool.perceived):
        perceive_bodies(lane_ids, world, spec, sensors, bodies, a, pool.perceived[index])
    if actor_spec.has_route and actor_spec.role < WALKER:
        own = bank.routes[route_span(actor_spec, actor)]
        actor.coming_speed = coming_speed(actor, pool.history[index], sensors.delay * is_row)
        phase = light_ahead(bank, world, spec, actor)
        update_speeds(world, own, phase, actor, bodies[HALF_LENGTH, a])


@device_function
def _clear_group(lane_ids: Vec, group: Array, mask: Array, n: int) -> None:
    lists.filled_slots(lane_ids, group, mask, n, 0, 0, mask.shape[1])


@device_function
def observe_row(
    lane_ids: Vec,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    obs: Observation[Array],
    w: int,
    i: int,
    n: int,
    t: int,
) -> None:
    """Write the groups of row `n` that are made whole, and choose the nearest for the others."""
    for group in range(3):
        sensors.found[t, group] = 0
    if i == NOBODY:
        for column in range(obs.ego.shape[1]):
            obs.ego[n, column] = ZERO
        if obs.route.shape[1]:
            _clear_group(lane_ids, obs.route, obs.route_mask, n)
            _clear_group(lane_ids, obs.hazards, obs.hazard_mask, n)
            _clear_group(lane_ids, obs.stops, obs.stop_mask, n)
            zero_rows(lane_ids, obs.manoeuvres, (n, 0, obs.manoeuvres.shape[1]))
            zero_rows(lane_ids, obs.extra, (n, 0, obs.extra.shape[1]))
            zero_rows(lane_ids, obs.route_risks, (n, 0, obs.route_risks.shape[1]))
        return
    world = pool.worlds[w]
    spec, index = bank.specs[world.spec], nonnegative(world.first_actor + i)
    actor_spec, actor = bank.actor_specs[spec.first_actor_spec + i], pool.actors[index]
    bodies, a = bodies_seen(pool, actor_spec, w, index)
    if actor_spec.has_route:
        own = bank.routes[route_span(actor_spec, actor)]
        ego.observe_route_ego(own, actor, bodies, a, sensors.step_seconds, obs.ego[n])
        route.observe_route(own, actor, bodies, a, sensors.stations, obs, n)
        phase = light_ahead(bank, world, spec, actor)
        route.observe_stops(phase, actor, bodies[HALF_LENGTH, a], obs, n)
    else:
        ego.observe_goal_ego(actor, bodies, a, time_left(world, spec), obs.ego[n])
    if obs.partners.shape[1]:
        lists.choose_partners(lane_ids, spec, actor, bodies, a, sensors, t, obs.partners.shape[1])
    if obs.road.shape[1]:
        road.choose_road(lane_ids, bank.grids, spec, actor, sensors, t, obs.road.shape[1])
    if obs.lights.shape[1]:
        lists.choose_lights(bank, world, spec, bodies, a, sensors, t, obs.lights.shape[1])


@device_function
def observe_rays(
    lane_ids: Vec,
    team: Team,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    scratch: RayScratch,
    obs: Observation[Array],
    w: int,
    i: int,
    n: int,
) -> None:
    if not sensors.rays:
        return
    if i != NOBODY:
        world = pool.worlds[w]
        spec = bank.specs[world.spec]
        bodies, a = bodies_seen(
            pool, bank.actor_specs[spec.first_actor_spec + i], w, world.first_actor + i
        )
        cast_rays(lane_ids, team, bank.grids, spec, bodies, a, sensors, scratch)
        write_rays(lane_ids, team, bodies, a, sensors, scratch.hits, obs, n)
    elif team.place == 0:
        zero_rows(lane_ids, obs.rays, (n, 0, sensors.rays))
        zero_rows(lane_ids, obs.ray_mask, (n, 0, sensors.rays))


@device_function
def observe_slots(
    lane_ids: Vec,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    obs: Observation[Array],
    w: int,
    i: int,
    n: int,
    t: int,
    first: int,
    stop: int,
) -> None:
    """Write the slots from `first` to `stop` of each group that is made slot by slot."""
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec = bank.specs[world.spec]
    a = 0
    if i != NOBODY:
        actor_spec = bank.actor_specs[spec.first_actor_spec + i]
        bodies, a = bodies_seen(pool, actor_spec, w, world.first_actor + i)
    chosen, found, radius = sensors.chosen[t], sensors.found[t], sensors.radius
    me = pose_of(bodies, a)

    out, mask = obs.partners, obs.partner_mask
    for slot in lists.filled_slots(lane_ids, out, mask, n, found[PARTNERS], first, stop):
        other = nonnegative(chosen[PARTNERS, nonnegative(slot)])
        lists.write_partner(out[n, nonnegative(slot)], me, bodies, other, radius)

    out, mask = obs.road, obs.road_mask
    slots = lists.filled_slots(lane_ids, out, mask, n, found[ROAD], first, stop)
    road.write_road(lane_ids, out[n], slots, me, bank.road, chosen[ROAD], radius)

    out, mask = obs.lights, obs.light_mask
    for slot in lists.filled_slots(lane_ids, out, mask, n, found[LIGHTS], first, stop):
        lists.write_light(out[n, slot], me, bank, world, spec, chosen[LIGHTS, slot], radius)


@device_function
def observe_derived(
    lane_ids: Vec,
    sensors: SensorBuffers,
    obs: Observation[Array],
    n: int,
    t: int,
    first: int,
    stop: int,
) -> None:
    """Write the slots from `first` to `stop` of each group that is made from the row's others."""
    observe_conflicts(lane_ids, sensors, obs, n, t, first, stop)
