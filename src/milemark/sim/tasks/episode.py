"""One actor's episode in either task: its start, its move, its faults and its end."""

import math

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT, MOVING
from milemark.geometry.contact import NOTHING, bodies_touch, body_hit, edge_touched
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec
from milemark.sim.delay import take_action
from milemark.sim.dynamics import MAX_BRAKING, MAX_SPEED, REACTION_SECONDS, bicycle, path_height
from milemark.sim.frames import DT, clip, length, seen_from
from milemark.sim.memory import tables
from milemark.sim.memory.tables import (
    HISTORY,
    NEVER,
    PAST_SPEED,
    Actor,
    ActorSpec,
    Bank,
    Spec,
    World,
)
from milemark.sim.results import StepBuffers
from milemark.sim.tasks import goal, gridlock, law, route
from milemark.sim.traffic.triggered import begin_script


@device_function
def _came_too_late(world: World, history: Array, age: int) -> bool:
    """Return whether a body that appeared `age` ticks ago did so within the stopping distance."""
    if age >= min(world.tick - world.first_tick, HISTORY):
        return False
    metres = ZERO
    for back in range(age):
        metres += history[PAST_SPEED, (world.tick - back) & (HISTORY - 1)] * DT
    speed = history[PAST_SPEED, (world.tick - age) & (HISTORY - 1)]
    stopping = speed * (REACTION_SECONDS + speed / (TWO * MAX_BRAKING))
    return f32(age) * DT <= REACTION_SECONDS or metres < stopping


@device_function
def real_contact(
    lane_ids: Vec, world: World, spec: Spec, actor: Actor, history: Array, bodies: Array, a: int
) -> int:
    """Return the body that `a` has touched in this tick, or NOTHING. An artefact is only noted."""
    history[PAST_SPEED, world.tick & (HISTORY - 1)] = abs(actor.speed)
    if actor.artefact != NEVER and not bodies_touch(0, bodies, a, nonnegative(actor.artefact)):
        actor.artefact = NEVER
    other = body_hit(lane_ids, bodies, a, spec.slots, actor.artefact)
    if other == NOTHING or spec.is_generated:
        return other
    if not _came_too_late(world, history, int(bodies[body.AGE, nonnegative(other)])):
        return other
    actor.artefact = other
    if actor.artefact_tick == NEVER:
        actor.artefact_tick = world.tick
    return NOTHING


FIRST_REACH = f32(20.0)  # metres within which the nearest are first looked for
BEHIND = f32(-0.866)  # the cosine of the bearing of what hits from the rear


@device_function
def _read_body(actor: Actor, bodies: Array, a: int) -> None:
    speed = bodies[body.VX, a] * bodies[body.COS, a] + bodies[body.VY, a] * bodies[body.SIN, a]
    actor.x, actor.y = bodies[body.X, a], bodies[body.Y, a]
    actor.speed = min(max(speed, -MAX_SPEED), MAX_SPEED)


@device_function
def clear_episode(actor: Actor, tick: int) -> None:
    """Make an actor inactive, with nothing having happened to it."""
    actor.active = actor.was_moved = False
    actor.age, actor.memo = 0, ZERO
    actor.x = actor.y = actor.speed = actor.accel_action = actor.steer = ZERO
    actor.last_tick = tick
    actor.goal_tick = actor.collision_tick = actor.offroad_tick = NEVER
    actor.red_light_tick = actor.off_route_tick = NEVER
    actor.speeding_tick = actor.wrong_way_tick = actor.stop_sign_tick = NEVER
    actor.hit_agent = actor.hit_edge = actor.artefact_tick = actor.artefact = NEVER
    actor.error_sum, actor.error_ticks = ZERO, 0
    actor.arc = actor.first_arc = actor.last_arc = ZERO
    actor.log_lead = actor.log_speed = ZERO
    actor.ticks_too_fast, actor.metres_against, actor.way = 0, ZERO, ONE
    actor.partner_reach = actor.road_reach = FIRST_REACH


@device_function
def start_on_route(
    bank: Bank, actor_spec: ActorSpec, actor: Actor, bodies: Array, arc: float
) -> None:
    route.join_route(
        bank.routes[route.route_span(actor_spec, actor)], actor, bodies, actor_spec.slot, arc
    )
    actor.first_arc, actor.way = actor.arc, actor_spec.way
    actor.free_speed = max(actor.speed, route.FREE_SPEED)


@device_function
def _last_tick(spec: Spec, actor_spec: ActorSpec) -> int:
    """Return the tick at which an actor's time is up: on a logged route, where its log ends."""
    is_logged = actor_spec.has_route and not (actor_spec.has_mission or spec.is_generated)
    return actor_spec.last_logged if is_logged else spec.last_tick


@device_function
def take_over(
    bank: Bank, world: World, spec: Spec, actor_spec: ActorSpec, actor: Actor, bodies: Array
) -> None:
    """Start an episode where the agent's log is now. One that is not there goes on replaying."""
    a = actor_spec.slot
    last_tick = _last_tick(spec, actor_spec)
    if bodies[body.X, a] == ABSENT or world.tick >= last_tick:
        return
    bodies[body.REPLAYED, a] = ZERO
    actor.active = True
    _read_body(actor, bodies, a)
    actor.goal_x = bank.paths[tables.PATH_X, actor_spec.first_path + actor_spec.last_logged]
    actor.goal_y = bank.paths[tables.PATH_Y, actor_spec.first_path + actor_spec.last_logged]
    goal.aim_at_goal(actor)
    if actor_spec.has_route:
        actor.route_offset, actor.route_size = 0, actor_spec.route_size
        start_on_route(
            bank, actor_spec, actor, bodies, route.logged_arc(bank, actor_spec, world.tick)
        )
        own = bank.routes[route.route_span(actor_spec, actor)]
        due = actor.arc + actor_spec.due_metres
        actor.last_arc = (
            due if actor_spec.has_mission else route.due_arc(bank, actor_spec, own, actor)
        )
        route.compare_with_log(bank, world, actor_spec, actor)
        begin_script(actor_spec, actor)


@device_function
def relocate(bank: Bank, actor_spec: ActorSpec, actor: Actor, bodies: Array) -> None:
    """Take up the pose or the goal that the caller has set."""
    actor.was_moved = False
    _read_body(actor, bodies, actor_spec.slot)
    goal.aim_at_goal(actor)
    if actor_spec.has_route:
        own = bank.routes[route.route_span(actor_spec, actor)]
        route.join_route(
            own, actor, bodies, actor_spec.slot, route.nearest_arc(own, actor.x, actor.y)
        )


@device_function
def begin_step(actor: Actor, accel_action: float, steer: float, tick: int) -> None:
    actor.took_part = actor.active
    actor.terminated = actor.truncated = actor.off_route = actor.gridlock = actor.violation = False
    actor.collision = actor.hit_from_behind = actor.offroad = actor.red_light = False
    if actor.active:
        if not (math.isfinite(accel_action) and math.isfinite(steer)):
            actor.bad_action_tick = tick + 1
            accel_action = steer = ZERO
        actor.last_accel_action, actor.last_steer = actor.accel_action, actor.steer
        actor.accel_action, actor.steer = clip(accel_action), clip(steer)


@device_function
def move(
    lane_ids: Vec,
    bank: Bank,
    world: World,
    spec: Spec,
    actor_spec: ActorSpec,
    actor: Actor,
    history: Array,
    bodies: Array,
    delay: int,
) -> None:
    a = nonnegative(actor_spec.slot)
    accel_action, steer = take_action(
        actor, history, delay if actor_spec.role == tables.DRIVEN else 0
    )
    actor.speed = bicycle(bodies, a, actor.speed, accel_action, steer)
    actor.x, actor.y = bodies[body.X, a], bodies[body.Y, a]
    if actor_spec.has_route:
        own = bank.routes[route.route_span(actor_spec, actor)]
        route.follow_route(bank, world, spec, own, actor, history, bodies, a)
    else:
        first, stop = actor_spec.first_mark, actor_spec.stop_mark
        bodies[body.BOTTOM, a] = path_height(lane_ids, bank.marks, first, stop, actor.x, actor.y)


@device_function
def find_faults(
    lane_ids: Vec,
    bank: Bank,
    world: World,
    spec: Spec,
    actor_spec: ActorSpec,
    actor: Actor,
    history: Array,
    bodies: Array,
) -> None:
    """Note an actor's contacts, after everyone in the world has moved and before anyone leaves."""
    a, tick = nonnegative(actor_spec.slot), world.tick
    other = real_contact(lane_ids, world, spec, actor, history, bodies, a)
    if other != NOTHING:
        ahead, left = seen_from(bodies, a, bodies[body.X, other], bodies[body.Y, other])
        actor.collision = True
        actor.hit_from_behind = ahead < BEHIND * length(ahead, left)
        if actor.collision_tick == NEVER:
            actor.collision_tick, actor.hit_agent = tick, other
    if actor_spec.keeps_to_road:
        edge = edge_touched(lane_ids, bodies, a, bank.grids, nonnegative(spec.first_grid))
        if edge != NOTHING:
            actor.offroad = True
            if actor.offroad_tick == NEVER:
                actor.offroad_tick, actor.hit_edge = tick, edge
    if actor_spec.has_route:
        own = bank.routes[route.route_span(actor_spec, actor)]
        law.judge_driving(world, own, actor, bodies, a, spec.slots)
    else:
        actor.red_light |= goal.runs_red(bank, world, spec, actor, bodies, a)
    if actor.red_light and actor.red_light_tick == NEVER:
        actor.red_light_tick = tick
    if actor.off_route and actor.off_route_tick == NEVER:
        actor.off_route_tick = tick


@device_function
def _measure_error(bank: Bank, world: World, spec: Spec, actor: Actor, a: int) -> None:
    logged = spec.first_log + world.tick * MOVING * spec.slots + a
    x = bank.log[logged + body.X * spec.slots]
    if x != ABSENT:
        actor.error_sum += length(x - actor.x, bank.log[logged + body.Y * spec.slots] - actor.y)
        actor.error_ticks += 1


@device_function
def settle(
    bank: Bank,
    world: World,
    spec: Spec,
    actor_spec: ActorSpec,
    actor: Actor,
    bodies: Array,
    on_contact: int,
) -> None:
    """End an actor's episode if this tick was its last."""
    a = nonnegative(actor_spec.slot)
    actor.last_tick = world.tick
    out_of_time = world.tick >= _last_tick(spec, actor_spec)
    if spec.is_generated:
        out_of_time |= actor.arc >= actor.last_arc
    else:
        _measure_error(bank, world, spec, actor, a)
        if actor_spec.has_route:
            route.compare_with_log(bank, world, actor_spec, actor)
    touching = actor.collision or actor.offroad
    forgiven = on_contact == tables.IGNORE or (
        actor_spec.role != tables.DRIVEN and not spec.is_generated
    )
    arrived = not actor_spec.has_route and goal.has_arrived(actor, out_of_time)
    actor.gridlock = spec.clears_gridlocks and gridlock.is_in_gridlock(bodies, a)
    actor.terminated = arrived or actor.gridlock or ((touching or actor.off_route) and not forgiven)
    actor.truncated = out_of_time and not actor.terminated
    if actor.terminated or actor.truncated:
        actor.active = False
        actor.goal_tick = world.tick if arrived else NEVER
        actor.incidents += 1 if touching or actor.off_route else 0
        bodies[body.VX, a] = bodies[body.VY, a] = ZERO
        if arrived or not touching or on_contact != tables.STOP:
            bodies[body.X, a] = ABSENT


@device_function
def clear_step_buffers(step_buffers: StepBuffers[Array], n: int) -> None:
    step_buffers.terminated[n] = step_buffers.truncated[n] = False
    step_buffers.collision[n] = step_buffers.offroad[n] = step_buffers.red_light[n] = False
    step_buffers.reward[n] = ZERO
    for term in range(step_buffers.reward_terms.shape[1]):
        step_buffers.reward_terms[n, term] = ZERO


@device_function
def write_step_buffers(
    spec: Spec,
    actor_spec: ActorSpec,
    actor: Actor,
    weights: Array,
    step_buffers: StepBuffers[Array],
    n: int,
) -> None:
    """Write row `n` of what a step returns, for an actor that took part in it."""
    step_buffers.terminated[n], step_buffers.truncated[n] = actor.terminated, actor.truncated
    step_buffers.collision[n], step_buffers.offroad[n] = actor.collision, actor.offroad
    step_buffers.red_light[n] = actor.red_light
    terms = step_buffers.reward_terms[n]
    if actor_spec.has_route:
        route.write_reward_terms(spec, actor_spec, actor, terms)
    else:
        goal.write_reward_terms(actor, terms)
    reward = ZERO
    for term in range(len(terms)):
        terms[term] *= weights[term]
        reward += terms[term]
    step_buffers.reward[n] = reward
