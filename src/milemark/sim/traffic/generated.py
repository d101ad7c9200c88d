"""Generated traffic: where its cars and pedestrians appear, and what the scripted ones do."""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32
from milemark.sim.frames import DT, length, seen_from, turn_back
from milemark.sim.memory import tables
from milemark.sim.memory.tables import Actor, ActorSpec, Bank, Spawn, Spec, World
from milemark.sim.random_numbers import WORD, draw, mixed
from milemark.sim.tasks.episode import clear_episode, start_on_route
from milemark.sim.traffic.idm import without_reversing

CLEARANCE = f32(0.5)  # metres between the circles around a new body and any other
SAFE_GAP, SAFE_HEADWAY, SAFE_BRAKING = f32(2.0), f32(1.0), f32(2.5)  # metres, seconds, m/s2
HALF_LANE, FAN = f32(2.2), f32(0.2)  # metres, and per metre ahead: what lies in someone's way
RANDOM_BRAKE_DECELERATION, RANDOM_BRAKE_SECONDS = (
    (f32(2.5), f32(6.0)),
    (f32(1.0), f32(12.0)),
)  # least and most
WALKER_GAP = f32(0.6)  # metres at which a pedestrian waits for what is in front of them


@device_function
def _between(actor: Actor, ends: tuple[float, float]) -> float:
    return ends[0] + draw(actor) * (ends[1] - ends[0])


@device_function
def clear_mileage(world: World, spec: Spec, actor: Actor, i: int) -> None:
    """Start the random numbers and the counts of a world's actor `i` again."""
    actor.random = mixed(mixed(mixed(spec.seed) + (world.seed & WORD)) + i)
    actor.distance = ZERO
    actor.driven_ticks = actor.incidents = actor.lights_passed = actor.red_lights_run = 0
    actor.violations, actor.was_stuck = 0, False


@device_function
def _must_brake(ahead: float, left: float, speed: float, other_speed: float, reach: float) -> bool:
    """Whether someone at this speed would have to brake hard for what is at `ahead` and `left`."""
    other_speed = max(other_speed, ZERO)
    braking = max(speed * speed - other_speed * other_speed, ZERO) / (TWO * SAFE_BRAKING)
    needed = reach + SAFE_GAP + SAFE_HEADWAY * speed + braking
    return ZERO < ahead < needed and abs(left) < HALF_LANE + FAN * ahead


@device_function
def _is_free(spawn: Spawn, spec: Spec, bodies: Array, a: int) -> bool:
    for b in range(spec.slots):
        if b == a or bodies[body.X, b] == ABSENT:
            continue
        dx, dy = bodies[body.X, b] - spawn.x, bodies[body.Y, b] - spawn.y
        reach = bodies[body.RADIUS, a] + bodies[body.RADIUS, b]
        cos, sin = bodies[body.COS, b], bodies[body.SIN, b]
        speed = length(bodies[body.VX, b], bodies[body.VY, b])
        alignment = cos * spawn.cos + sin * spawn.sin
        ahead, left = turn_back(dx, dy, spawn.cos, spawn.sin)
        its_ahead, its_left = turn_back(-dx, -dy, cos, sin)
        if (
            length(dx, dy) < reach + CLEARANCE
            or _must_brake(ahead, left, spawn.speed, speed * alignment, reach)
            or _must_brake(its_ahead, its_left, speed, spawn.speed * alignment, reach)
        ):
            return False
    return True


@device_function
def _appear(spawn: Spawn, bodies: Array, a: int, speed: float) -> None:
    bodies[body.X, a], bodies[body.Y, a], bodies[body.BOTTOM, a] = spawn.x, spawn.y, spawn.bottom
    bodies[body.COS, a], bodies[body.SIN, a] = spawn.cos, spawn.sin
    bodies[body.VX, a], bodies[body.VY, a] = speed * spawn.cos, speed * spawn.sin
    bodies[body.SPEED, a] = speed
    bodies[body.ACCELERATION, a] = bodies[body.YAW_RATE, a] = ZERO
    bodies[body.CURVATURE, a] = bodies[body.HELD_BY, a] = bodies[body.STOOD, a] = ZERO


@device_function
def place_obstacle(bank: Bank, actor_spec: ActorSpec, bodies: Array) -> None:
    _appear(bank.spawns[actor_spec.first_spawn], bodies, actor_spec.slot, ZERO)


@device_function
def try_to_spawn(
    bank: Bank,
    world: World,
    spec: Spec,
    actor_spec: ActorSpec,
    actor: Actor,
    bodies: Array,
    tries: int,
) -> None:
    """Start a new life at a random place at which nobody has to brake hard, if one is found."""
    a, walks = actor_spec.slot, actor_spec.role == tables.WALKER
    cycles = not walks and bodies[body.IS_VEHICLE, a] == ZERO
    first, count = actor_spec.first_spawn, actor_spec.spawns
    for _ in range(tries):
        spawn = bank.spawns[first + min(int(draw(actor) * f32(count)), count - 1)]
        if _is_free(spawn, spec, bodies, a):
            clear_episode(actor, world.tick)
            _appear(spawn, bodies, a, spawn.speed * (actor_spec.speed_factor if cycles else ONE))
            actor.x, actor.y, actor.speed = spawn.x, spawn.y, bodies[body.SPEED, a]
            bodies[body.RECENCY, a] = ONE
            actor.active = True
            actor.last_arc = spawn.last_arc
            actor.braking_left = ZERO
            if not walks:
                actor.route_offset, actor.route_size = spawn.route_offset, spawn.route_size
                start_on_route(bank, actor_spec, actor, bodies, spawn.arc)
            return


@device_function
def _has_random_brake(actor_spec: ActorSpec, actor: Actor, seconds: float) -> bool:
    """Count a random brake down by a step, or perhaps begin one. Return whether one is on."""
    actor.braking_left -= seconds
    if actor.braking_left <= ZERO and draw(actor) < actor_spec.random_brake_rate * seconds:
        actor.braking = _between(actor, RANDOM_BRAKE_DECELERATION)
        actor.braking_left = _between(actor, RANDOM_BRAKE_SECONDS)
    return actor.braking_left > ZERO


@device_function
def with_random_brakes(
    actor_spec: ActorSpec, actor: Actor, accel_action: float, ticks: int
) -> float:
    """Return `accel_action`, unless this scripted car brakes hard or has stalled."""
    if _has_random_brake(actor_spec, actor, f32(ticks) * DT):
        return min(accel_action, without_reversing(-actor.braking, actor, ticks))
    return accel_action


@device_function
def walking_pace(
    spec: Spec, actor_spec: ActorSpec, actor: Actor, bodies: Array, ticks: int
) -> float:
    """1 if a pedestrian walks on in this step, or 0 if they dawdle or something is in the way."""
    a = actor_spec.slot
    x = actor.x + (ONE + WALKER_GAP) * bodies[body.COS, a]
    y = actor.y + (ONE + WALKER_GAP) * bodies[body.SIN, a]
    waits = _has_random_brake(actor_spec, actor, f32(ticks) * DT)
    for b in range(spec.slots):
        if bodies[body.IS_VEHICLE, b] != ZERO:
            ahead, left = seen_from(bodies, b, x, y)
            alongside = abs(ahead) < bodies[body.HALF_LENGTH, b] + WALKER_GAP
            waits |= alongside and abs(left) < bodies[body.HALF_WIDTH, b] + WALKER_GAP
    return ZERO if waits else ONE


@device_function
def walk(actor: Actor, bodies: Array, a: int) -> None:
    """Move a pedestrian straight on by one tick. They leave at the end of their way."""
    speed = actor.speed * actor.accel_action
    bodies[body.VX, a] = speed * bodies[body.COS, a]
    bodies[body.VY, a] = speed * bodies[body.SIN, a]
    actor.x += bodies[body.VX, a] * DT
    actor.y += bodies[body.VY, a] * DT
    actor.arc += speed * DT
    actor.active = actor.arc < actor.last_arc
    bodies[body.X, a] = actor.x if actor.active else ABSENT
    bodies[body.Y, a] = actor.y
