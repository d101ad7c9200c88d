"""The route task's groups `route` and `stops`."""

from milemark.base.arrays import Array
from milemark.jit.compiler import ONE, ZERO, device_function, f32
from milemark.routes import points
from milemark.routes.points import position_at
from milemark.sim import observation
from milemark.sim.frames import clip, seen_from
from milemark.sim.memory.tables import Actor
from milemark.sim.observation import Observation
from milemark.sim.observe.ego import PER_ACCELERATION, PER_ASIDE
from milemark.sim.tasks import lights
from milemark.sim.tasks.route import LINE_SIGHT, braking_needed, field_at, line_gap

PER_REACH = f32(1 / observation.ROUTE_REACH)
NEAR_GAP = f32(observation.NEAR_GAP)
LIGHT, SIGN = range(len(observation.STOP_SLOTS))


@device_function
def nearness(gap: float) -> float:
    """1 for a gap of -NEAR_GAP / 4 or less, falling toward 0 as it grows."""
    return min(f32(0.75) * NEAR_GAP / max(gap + NEAR_GAP, ONE), ONE)


@device_function
def clear_row(row: Array) -> None:
    for column in range(len(row)):
        row[column] = ZERO


@device_function
def observe_route(
    route: Array,
    actor: Actor,
    bodies: Array,
    a: int,
    stations: Array,
    obs: Observation[Array],
    n: int,
) -> None:
    for slot in range(len(stations)):
        arc, out = actor.arc + stations[slot], obs.route[n, slot]
        x, y = position_at(route, arc)
        ahead, left = seen_from(bodies, a, x, y)
        out[0], out[1] = clip(ahead * PER_REACH), clip(left * PER_REACH)
        out[2] = field_at(route, arc, points.LEFT_ROOM) * PER_ASIDE
        out[3] = field_at(route, arc, points.RIGHT_ROOM) * PER_ASIDE
        out[4] = field_at(route, arc, points.CROSSING)
        out[5] = field_at(route, arc, points.ONCOMING)
        obs.route_mask[n, slot] = True


@device_function
def _observe_line(actor: Actor, arc: float, half_length: float, out: Array) -> None:
    gap = line_gap(actor, arc, half_length)
    out[0] = nearness(gap)
    out[1] = min(braking_needed(actor.speed, gap + ONE) * PER_ACCELERATION, ONE)


@device_function
def observe_stops(
    phase: int, actor: Actor, half_length: float, obs: Observation[Array], n: int
) -> None:
    """Write the next light, which is in this `phase`, and the next stop sign."""
    light, sign, colour = obs.stops[n, LIGHT], obs.stops[n, SIGN], lights.shown_colour(phase)
    clear_row(light)
    clear_row(sign)
    obs.stop_mask[n, LIGHT] = colour != lights.DARK
    if colour != lights.DARK:
        _observe_line(actor, actor.light_arc, half_length, light)
        light[2 + colour - lights.RED] = ONE
        light[5] = f32(phase & lights.YIELD != 0)
        light[6] = f32(phase & lights.REMEMBERED != 0)
    obs.stop_mask[n, SIGN] = actor.sign_arc - actor.arc < LINE_SIGHT
    if obs.stop_mask[n, SIGN]:
        _observe_line(actor, actor.sign_arc, half_length, sign)
        sign[4 if actor.has_stopped else 2] = ONE
        sign[5] = ONE
