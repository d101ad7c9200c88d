"""The tracker, which follows a log or a planner's trajectory, and the pursuit baseline."""

from milemark.base.arrays import Array
from milemark.geometry.bodies import HALF_LENGTH, X, Y
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32
from milemark.sim import tables
from milemark.sim.kernels.dynamics import REAR_AXLE, acceleration_action, steer_action
from milemark.sim.kernels.frames import DT, length, place_of, to_frame, to_goal
from milemark.sim.kernels.observe import time_left
from milemark.sim.tables import PATH_COS, PATH_SIN, Layout, Library, State, Traffic

EXPERT, PURSUIT, PLAN = range(3)
SPEED_PREVIEW = 4  # ticks
POSITION_GAIN = f32(2.5)  # m/s2 for each metre behind the path
MIN_LOOKAHEAD = f32(2.5)  # metres
LOOKAHEAD_TIME = f32(0.3)  # seconds, beyond the time to the next decision
REVERSING = f32(-0.2)  # m/s
SEARCH_BACK = 10  # ticks: how far behind its log an agent may be and still find its place


@device_function
def path_axle(paths: Array, point: int, bodies: Array, a: int) -> tuple[float, float]:
    """The rear axle at a path point, as forward and left of body `a`'s own rear axle."""
    axle = REAR_AXLE * bodies[HALF_LENGTH, a]
    dx = paths[tables.PATH_X, point] - bodies[X, a] - axle * paths[PATH_COS, point]
    dy = paths[tables.PATH_Y, point] - bodies[Y, a] - axle * paths[PATH_SIN, point]
    ahead, left = to_frame(bodies, a, dx, dy)
    return ahead + axle, left


@device_function
def aim_point(
    paths: Array, point: int, last: int, bodies: Array, a: int, lookahead: float, way: float
) -> tuple[float, float]:
    """Where the path, extended, is `lookahead` in front (`way` 1) or behind (-1)."""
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
    way = -ONE if speed < REVERSING else ONE
    ahead, left = aim_point(paths, max(now - SEARCH_BACK, first), last, bodies, a, lookahead, way)
    return acceleration_action(acceleration), steer_action(ahead, left, ZERO, speed)


@device_function
def pursue(layout: Layout, traffic: Traffic, state: State, n: int) -> tuple[float, float]:
    """Steer at the goal, timed to arrive 0.5 s before the scene ends, and never brake."""
    w, a = place_of(layout, n)
    speed = state.speed[n]
    dx, dy = to_goal(state, traffic.bodies, n, a)
    ahead, left = to_frame(traffic.bodies, a, dx, dy)
    seconds = max(time_left(layout, traffic, w) - HALF, DT)
    acceleration = max(TWO * (length(dx, dy) - speed * seconds) / (seconds * seconds), ZERO)
    return acceleration_action(acceleration), steer_action(
        ahead, left, traffic.bodies[HALF_LENGTH, a], speed
    )


@device_function
def control(
    library: Library,
    layout: Layout,
    traffic: Traffic,
    state: State,
    plans: Array,
    actions: Array,
    kind: int,
    repeat: int,
    n: int,
) -> None:
    """With PLAN, `plans` holds an equally long path for each row, from now on."""
    push, steer = ZERO, ZERO
    if state.active[n] and kind == PURSUIT:
        push, steer = pursue(layout, traffic, state, n)
    elif state.active[n]:
        (w, a), first = place_of(layout, n), layout.rows[n, tables.FIRST_PATH]
        paths, last = library.paths, first + layout.rows[n, tables.LAST_LOGGED]
        now = min(first + traffic.tick[w], last)
        if kind == PLAN:
            points = plans.shape[1] // len(layout.rows)
            paths, first, now, last = plans, n * points, n * points, (n + 1) * points - 1
        push, steer = track(paths, first, now, last, traffic.bodies, a, state.speed[n], repeat)
    actions[n, 0], actions[n, 1] = push, steer
