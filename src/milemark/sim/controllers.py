"""Kernel pieces for the expert, which tracks an agent's own log, and for the pursuit baseline."""

from milemark.geometry.bodies import HALF_LENGTH
from milemark.geometry.jit import HALF, TWO, ZERO, f32, shared
from milemark.sim import tables
from milemark.sim.dynamics import DT, REAR_AXLE, acceleration_action, steer_action
from milemark.sim.neighbours import to_frame
from milemark.sim.observe import time_left
from milemark.sim.tables import State, Traffic
from milemark.sim.task import length, to_goal, to_logged

SPEED_PREVIEW = 4  # ticks
POSITION_GAIN = f32(2.5)  # m/s2 for each metre behind the log
MIN_LOOKAHEAD = f32(2.5)  # metres
LOOKAHEAD_TIME = f32(0.3)  # seconds, beyond the time to the next decision
REVERSING = f32(-0.2)  # m/s
SEARCH_BACK = 10  # ticks: how far behind its log an agent may be and still find its place


@shared
def logged_axle(traffic: Traffic, n: int, tick: int) -> tuple[float, float]:
    """The logged rear axle at a tick, as forward and left of row `n`'s own rear axle."""
    point = traffic.rows[n, tables.FIRST_PATH] + tick
    axle = REAR_AXLE * traffic.bodies[n, HALF_LENGTH]
    dx, dy = to_logged(traffic, n, tick)
    dx -= axle * traffic.path[point, tables.PATH_COS]
    dy -= axle * traffic.path[point, tables.PATH_SIN]
    ahead, left = to_frame(traffic.bodies, n, dx, dy)
    return ahead + axle, left


@shared
def aim_point(
    traffic: Traffic, n: int, now: int, lookahead: float, way: float
) -> tuple[float, float]:
    """Where the logged path, extended, is `lookahead` in front (`way` 1) or behind (-1)."""
    last = traffic.rows[n, tables.LAST_LOGGED]
    tick = max(now - SEARCH_BACK, 0)
    ahead, left = logged_axle(traffic, n, tick)
    while tick < last and (ahead * way <= ZERO or length(ahead, left) < lookahead):
        tick += 1
        ahead, left = logged_axle(traffic, n, tick)
    point = traffic.rows[n, tables.FIRST_PATH] + tick
    cos, sin = to_frame(
        traffic.bodies,
        n,
        traffic.path[point, tables.PATH_COS],
        traffic.path[point, tables.PATH_SIN],
    )
    short = max(lookahead - ahead * way, ZERO) * way if tick == last else ZERO
    return ahead + short * cos, left + short * sin


@shared
def expert_action(traffic: Traffic, state: State, n: int, repeat: int) -> tuple[float, float]:
    """Follow the logged speed with position feedback, and pursue the logged path."""
    first, last = traffic.rows[n, tables.FIRST_PATH], traffic.rows[n, tables.LAST_LOGGED]
    now, speed = min(state.tick[n], last), state.speed[n]
    preview = max(SPEED_PREVIEW, repeat)
    wanted = traffic.path[first + min(now + preview, last), tables.PATH_SPEED]
    behind, _ = logged_axle(traffic, n, now)
    slower = f32(SPEED_PREVIEW) / f32(preview)  # rare decisions need gentler feedback to be stable
    acceleration = (wanted - speed) / (f32(preview) * DT) + POSITION_GAIN * slower * slower * behind
    lookahead = max(MIN_LOOKAHEAD, abs(speed) * (LOOKAHEAD_TIME + f32(repeat) * DT))
    ahead, left = aim_point(traffic, n, now, lookahead, f32(-1 if speed < REVERSING else 1))
    return acceleration_action(acceleration), steer_action(ahead, left, ZERO, speed)


@shared
def pursuit_action(traffic: Traffic, state: State, n: int) -> tuple[float, float]:
    """Steer at the goal, timed to arrive 0.5 s before the scene ends, and never brake."""
    dx, dy = to_goal(traffic, n)
    ahead, left = to_frame(traffic.bodies, n, dx, dy)
    speed, seconds = state.speed[n], max(time_left(traffic, state, n) - HALF, DT)
    acceleration = max(TWO * (length(dx, dy) - speed * seconds) / (seconds * seconds), ZERO)
    steer = steer_action(ahead, left, traffic.bodies[n, HALF_LENGTH], speed)
    return acceleration_action(acceleration), steer
