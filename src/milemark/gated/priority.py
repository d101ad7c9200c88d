"""Who goes first where another vehicle's path cuts an actor's route."""

import math

from milemark.base.arrays import Array
from milemark.gated.layout import Cut
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.routes import points
from milemark.sim.frames import to_frame, turn_back
from milemark.sim.memory.tables import Actor, Bank, Spec, World
from milemark.sim.tasks import lights
from milemark.sim.tasks.route import SAME_WAY, braking_needed, field_at

PULLING_AWAY = f32(1.6)  # m/s2 that an actor counts on, to clear a path
SLOWEST_BEND = f32(3.0)  # m/s
NEVER_SECONDS = f32(20.0)
TIME_GAP = f32(0.7)  # seconds between clearing a path and the arrival of one who has priority
CRAWLING = f32(2.0)  # m/s, under which nobody is waited for
OUT_OF_PATIENCE = f32(0.1)  # the recency of an actor who has stood for 9 s
TURNING = f32(0.88)  # the cosine of the least turn for which a driver gives way
GIVING_UP = f32(4.5)  # m/s2: a driver who would need more goes on
HALF_LANE, LANE_FAN = f32(2.0), f32(0.05)  # metres, and per metre ahead, beside a line's centre
LINE_SLACK = f32(5.0)  # metres beyond a vehicle's gap, within which a line is still before the cut
JUNCTION_DEPTH = f32(25.0)  # metres past a line for which it says who has priority


@device_function
def seconds_to_cover(metres: float, speed: float, acceleration: float) -> float:
    """How long something takes to go so far, up to NEVER_SECONDS."""
    metres = max(metres, ZERO)
    squared = speed * speed + TWO * acceleration * metres
    if squared <= ZERO:
        return NEVER_SECONDS if metres > ZERO else ZERO
    return min(TWO * metres / (speed + f32(math.sqrt(squared))), NEVER_SECONDS)


@device_function
def look_for_its_line(bank: Bank, world: World, spec: Spec, bodies: Array, cut: Cut) -> None:
    """Note whether a red light or a stop sign stands between a cut's vehicle and the route."""
    b = nonnegative(cut.slot)
    has_red = has_other_light = cut.faces_sign = False
    for number in range(spec.lines):
        line = bank.lights[nonnegative(spec.first_light + number)]
        dx, dy = line.x - bodies[body.X, b], line.y - bodies[body.Y, b]
        ahead, left = turn_back(dx, dy, line.cos, line.sin)
        is_its_own = abs(left) < HALF_LANE + LANE_FAN * ahead
        is_its_own &= to_frame(bodies, b, line.cos, line.sin)[0] > SAME_WAY
        if is_its_own and ZERO < ahead < cut.its_gap + LINE_SLACK:
            if number >= spec.lights:
                cut.faces_sign = True
            elif lights.shown_colour(lights.phase_of(bank, world, spec, number)) == lights.RED:
                has_red = True
            else:
                has_other_light = True
    cut.faces_red = has_red and not has_other_light


@device_function
def _has_priority(route: Array, actor: Actor, bodies: Array, a: int, b: int, cut: Cut) -> bool:
    """Whether body `b` goes first: the actor has a sign, or turns across its path or into it."""
    if cut.faces_red or cut.faces_sign:
        return False
    beyond = actor.arc + cut.clear_gap
    if actor.sign_arc < beyond or actor.arc < actor.last_sign_arc + JUNCTION_DEPTH:
        return True
    cos, sin = field_at(route, beyond, points.COS), field_at(route, beyond, points.SIN)
    turns = to_frame(bodies, a, cos, sin)[0] < TURNING
    has_light = actor.light_arc < beyond or actor.arc < actor.last_light_arc + JUNCTION_DEPTH
    is_oncoming = to_frame(bodies, a, bodies[body.COS, b], bodies[body.SIN, b])[0] < -HALF
    return turns and (is_oncoming or not has_light)


@device_function
def _its_seconds(bodies: Array, b: int, metres: float) -> float:
    """How long body `b` takes to go so far, if it keeps a moderate acceleration."""
    acceleration = min(max(bodies[body.ACCELERATION, b], f32(-3.0)), ONE)
    return seconds_to_cover(metres, bodies[body.SPEED, b], acceleration)


@device_function
def time_cut(route: Array, actor: Actor, bodies: Array, arc: float, cut: Cut) -> None:
    """Note when the other arrives at the cut, which begins at `arc`, and the seconds to spare."""
    speed = max(actor.speed, ZERO)
    bend_speed = max(field_at(route, arc, points.BEND_SPEED), SLOWEST_BEND)
    mean_speed = HALF * (max(speed, bend_speed) + bend_speed)
    clears = max(seconds_to_cover(cut.clear_gap, speed, PULLING_AWAY), cut.clear_gap / mean_speed)
    cut.arrives = _its_seconds(bodies, nonnegative(cut.slot), cut.its_gap)
    cut.spare_seconds = cut.arrives - clears


@device_function
def must_give_way(route: Array, actor: Actor, bodies: Array, a: int, cut: Cut) -> bool:
    """Whether an actor, whose body is `a`, has to wait before a cut that it has not yet entered."""
    b, speed = nonnegative(cut.slot), max(actor.speed, ZERO)
    its_way_out = cut.its_gap + TWO * (bodies[body.HALF_LENGTH, b] + bodies[body.HALF_WIDTH, a])
    reaches = seconds_to_cover(cut.gap, speed, PULLING_AWAY)
    has_passed = _its_seconds(bodies, b, its_way_out) < reaches
    is_coming = cut.spare_seconds < TIME_GAP and bodies[body.SPEED, b] > CRAWLING and not has_passed
    can_stop = braking_needed(speed, cut.gap + HALF) < GIVING_UP
    is_patient = not ZERO < bodies[body.RECENCY, a] < OUT_OF_PATIENCE
    return is_coming and can_stop and is_patient and _has_priority(route, actor, bodies, a, b, cut)
