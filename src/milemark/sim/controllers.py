"""The built-in drivers' actions: the tracker of logs and plans, pursuit, and IDM."""

from milemark.base.arrays import Array
from milemark.geometry.bodies import HALF_LENGTH, X, Y
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32
from milemark.sim.dynamics import REAR_AXLE, acceleration_action, steer_action
from milemark.sim.frames import DT, length, seen_from, to_frame
from milemark.sim.memory import tables
from milemark.sim.memory.tables import PATH_COS, PATH_SIN, Actor, Bank, Pool, Rules
from milemark.sim.tasks.goal import goal_distance, time_left
from milemark.sim.tasks.route import pace_of, route_span
from milemark.sim.traffic.idm import idm_actions

EXPERT, PURSUIT, PLAN, PRIVILEGED_INPUTS, IDM, BLIND = range(6)
SPEED_PREVIEW = 4  # ticks
POSITION_GAIN = f32(2.5)  # m/s2 for each metre behind the path
MIN_LOOKAHEAD = f32(2.5)  # metres
LOOKAHEAD_TIME = f32(0.3)  # seconds, beyond the time to the next decision
CREEPING, REVERSING = f32(0.2), f32(-0.05)  # m/s
SEARCH_BACK = 10  # ticks: how far behind its log an agent may be and still find its place


@device_function
def path_axle(paths: Array, point: int, bodies: Array, a: int) -> tuple[float, float]:
    """Return the rear axle at a path point, as forward and left of body `a`'s own rear axle."""
    axle = REAR_AXLE * bodies[HALF_LENGTH, a]
    dx = paths[tables.PATH_X, point] - bodies[X, a] - axle * paths[PATH_COS, point]
    dy = paths[tables.PATH_Y, point] - bodies[Y, a] - axle * paths[PATH_SIN, point]
    ahead, left = to_frame(bodies, a, dx, dy)
    return ahead + axle, left


@device_function
def aim_point(
    paths: Array, point: int, last: int, bodies: Array, a: int, lookahead: float, way: float
) -> tuple[float, float]:
    """Return where the path, extended, is `lookahead` in front (`way` 1) or behind (-1)."""
    ahead, left = path_axle(paths, point, bodies, a)
    while point < last and (ahead * way <= ZERO or length(ahead, left) < lookahead):
        point += 1
        ahead, left = path_axle(paths, point, bodies, a)
    cos, sin = to_frame(bodies, a, paths[PATH_COS, point], paths[PATH_SIN, point])
    short = max(lookahead - ahead * way, ZERO) * way if point == last else ZERO
    return ahead + short * cos, left + short * sin


@device_function
def track(
    paths: Array, first: int, now: int, last: int, bodies: Array, a: int, speed: float, repeat: int
) -> tuple[float, float]:
    """Follow the path's speed with feedback on position, and pursue the path."""
    preview = max(SPEED_PREVIEW, repeat)
    wanted = paths[tables.PATH_SPEED, min(now + preview, last)]
    behind, _ = path_axle(paths, now, bodies, a)
    slower = f32(SPEED_PREVIEW) / f32(preview)  # rare decisions need gentler feedback to be stable
    acceleration = (wanted - speed) / (f32(preview) * DT) + POSITION_GAIN * slower * slower * behind
    lookahead = max(MIN_LOOKAHEAD, abs(speed) * (LOOKAHEAD_TIME + f32(repeat) * DT))
    # Near a standstill, the path says which way the car is about to go.
    is_reversing = speed < ZERO if abs(speed) > CREEPING else wanted < REVERSING
    way = -ONE if is_reversing else ONE
    ahead, left = aim_point(paths, max(now - SEARCH_BACK, first), last, bodies, a, lookahead, way)
    return acceleration_action(acceleration), steer_action(ahead, left, ZERO, speed)


@device_function
def pursue(actor: Actor, bodies: Array, a: int, seconds_left: float) -> tuple[float, float]:
    """Steer at the goal, timed to arrive 0.5 s before the scene ends, and never brake."""
    ahead, left = seen_from(bodies, a, actor.goal_x, actor.goal_y)
    seconds = max(seconds_left - HALF, DT)
    needed = TWO * (goal_distance(actor) - actor.speed * seconds) / (seconds * seconds)
    accel_action = acceleration_action(max(needed, ZERO))
    return accel_action, steer_action(ahead, left, bodies[HALF_LENGTH, a], actor.speed)


@device_function
def control(
    bank: Bank, pool: Pool, rules: Rules, plans: Array, actions: Array, kind: int, w: int, n: int
) -> None:
    """Write the action of row `n`. With PLAN, `plans` holds an equally long path for each row."""
    world, bodies = pool.worlds[w], pool.bodies[w]
    spec, i = bank.specs[world.spec], n - world.first_row
    actions[n, 0] = actions[n, 1] = ZERO
    if not pool.actors[world.first_actor + i].active:
        return
    actor, actor_spec = (
        pool.actors[world.first_actor + i],
        bank.actor_specs[spec.first_actor_spec + i],
    )
    has_no_log = spec.is_generated or actor_spec.has_mission
    if kind == PRIVILEGED_INPUTS:  # two numbers for a row, like an action
        accel_action, steer = (
            actor.log_lead,
            ZERO if has_no_log else actor.log_speed - pace_of(actor),
        )
    elif kind == PURSUIT:
        accel_action, steer = pursue(actor, bodies, actor_spec.slot, time_left(world, spec))
    elif kind >= IDM or (kind == EXPERT and has_no_log):
        route, hazards = (
            bank.routes[route_span(actor_spec, actor)],
            pool.hazards[world.first_actor + i],
        )
        accel_action, steer = idm_actions(
            bank, world, spec, actor_spec, actor, bodies, route, hazards, rules.ticks, kind == BLIND
        )
    else:
        paths, first = bank.paths, int(actor_spec.first_path)
        last = first + actor_spec.last_logged
        now = min(first + world.tick, last)
        if kind == PLAN:
            points = plans.shape[1] // len(actions)
            paths, first = plans, n * points
            now, last = first, first + points - 1
        accel_action, steer = track(
            paths, first, now, last, bodies, actor_spec.slot, actor.speed, rules.ticks
        )
    actions[n, 0], actions[n, 1] = accel_action, steer
