"""The route task's groups: the route ahead, the hazards and stop lines on it, and their risks."""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32
from milemark.routes import points
from milemark.routes.points import position_at
from milemark.sim import observation
from milemark.sim.frames import FAR, clip, seen_from, to_frame
from milemark.sim.memory.tables import Actor, Hazard
from milemark.sim.observation import Observation
from milemark.sim.observe.ego import PER_ACCELERATION, PER_ASIDE, PER_SPEED
from milemark.sim.observe.hazards import FOLLOWER, LEAD
from milemark.sim.tasks import lights
from milemark.sim.tasks.route import LINE_SIGHT, braking_needed, field_at, line_gap

PER_REACH = f32(1 / observation.ROUTE_REACH)
PER_FORECAST = f32(1 / observation.FORECAST)
PER_CURVATURE = f32(1 / observation.CURVATURE)
NEAR_GAP = f32(observation.NEAR_GAP)
LIGHT, SIGN = range(len(observation.STOP_SLOTS))


@device_function
def _nearness(gap: float) -> float:
    """1 for a gap of -NEAR_GAP / 4 or less, falling toward 0 as it grows."""
    return min(f32(0.75) * NEAR_GAP / max(gap + NEAR_GAP, ONE), ONE)


@device_function
def _clear(row: Array) -> None:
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
def _hazard_braking(other: Hazard, slot: int, speed: float, acceleration: float) -> float:
    """The m/s2 that keep an actor from running into another; or its follower from it."""
    if slot == FOLLOWER:
        return braking_needed(other.along_speed - speed, other.gap)
    if slot == LEAD:
        pace = max(other.along_speed, ZERO)
        needed = braking_needed(speed - pace, other.gap - ONE)
        if acceleration < f32(-0.3):
            its_run = pace * pace / (-TWO * acceleration)
            needed = max(needed, braking_needed(speed, other.gap - ONE + its_run))
        return needed
    if other.enters == FAR:
        return ZERO
    return braking_needed(speed - max(other.conflict_speed, ZERO), other.conflict_gap - ONE)


@device_function
def observe_hazards(
    hazards: Array, actor: Actor, bodies: Array, obs: Observation[Array], n: int
) -> None:
    for slot in range(obs.hazards.shape[1]):
        other, out = hazards[slot], obs.hazards[n, slot]
        obs.hazard_mask[n, slot] = other.urgency > ZERO
        if other.urgency == ZERO:
            _clear(out)
            continue
        b, comes = other.slot, other.enters < FAR
        out[0] = _nearness(other.gap) if other.is_ahead else -_nearness(other.gap)
        out[1] = clip(other.aside * PER_ASIDE)
        out[2] = ONE / (ONE + max(other.side_gap, ZERO))
        out[3], out[4] = clip(other.facing), clip(other.slant)
        out[5] = clip((other.along_speed - actor.speed) * PER_SPEED)
        out[6] = clip(other.across_speed * PER_SPEED)
        out[7] = clip(bodies[body.ACCELERATION, b] * PER_ACCELERATION)
        out[8] = clip(bodies[body.YAW_RATE, b])
        out[9] = bodies[body.IS_VEHICLE, b]
        out[10] = max(ONE - other.enters * PER_FORECAST, ZERO) if comes else ZERO
        out[11] = min(other.leaves * PER_FORECAST, ONE)
        out[12] = _nearness(other.conflict_gap) if comes else ZERO
        braking = _hazard_braking(other, slot, actor.speed, bodies[body.ACCELERATION, b])
        out[13] = min(braking * PER_ACCELERATION, ONE)


@device_function
def observe_paths(
    cuts: Array, actor: Actor, bodies: Array, a: int, obs: Observation[Array], n: int
) -> None:
    for slot in range(obs.paths.shape[1]):
        cut, out = cuts[slot], obs.paths[n, slot]
        obs.path_mask[n, slot] = cut.urgency > ZERO
        if cut.urgency == ZERO:
            _clear(out)
            continue
        b = cut.slot
        facing, slant = to_frame(bodies, a, bodies[body.COS, b], bodies[body.SIN, b])
        out[0] = _nearness(cut.gap)
        out[1] = min(braking_needed(actor.speed, cut.gap) * PER_ACCELERATION, ONE)
        out[2] = _nearness(cut.clear_gap)
        out[3] = _nearness(cut.its_gap)
        out[4] = ONE / (ONE + cut.arrives * PER_FORECAST * TWO)
        out[5] = clip(cut.spare_seconds * PER_FORECAST)
        out[6] = min(bodies[body.SPEED, b] * PER_SPEED, ONE)
        out[7] = clip(bodies[body.ACCELERATION, b] * PER_ACCELERATION)
        out[8], out[9] = clip(facing), clip(slant)
        out[10] = clip(bodies[body.CURVATURE, b] * PER_CURVATURE)
        out[11] = bodies[body.RECENCY, b]
        out[12], out[13] = f32(cut.faces_red), f32(cut.faces_sign)


@device_function
def _observe_line(actor: Actor, arc: float, half_length: float, out: Array) -> None:
    gap = line_gap(actor, arc, half_length)
    out[0] = _nearness(gap)
    out[1] = min(braking_needed(actor.speed, gap + ONE) * PER_ACCELERATION, ONE)


@device_function
def observe_stops(
    phase: int, actor: Actor, half_length: float, obs: Observation[Array], n: int
) -> None:
    """Write the next light, which is in this `phase`, and the next stop sign."""
    light, sign, colour = obs.stops[n, LIGHT], obs.stops[n, SIGN], lights.shown_colour(phase)
    _clear(light)
    _clear(sign)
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


@device_function
def observe_risks(risks: Array, obs: Observation[Array], n: int) -> None:
    for slot in range(obs.route_risks.shape[1]):
        for side in range(2):
            obs.route_risks[n, slot, side] = risks[slot, side]
