"""The route task: keep to a route at a lawful speed, stop for lights, and touch nothing."""

import math

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.routes import points
from milemark.routes.points import FIELDS, NO_LINE, SPACING, locate, point_at
from milemark.sim.dynamics import acceleration_of, curvature_limit
from milemark.sim.frames import DT, length
from milemark.sim.memory import tables
from milemark.sim.memory.tables import Actor, ActorSpec, Bank, Spec, World
from milemark.sim.tasks import law, lights
from milemark.sim.tasks.law import LINE_GAP, SIGN_SPEED, SIGN_ZONE

MAX_OFFSET = f32(4.5)  # metres from the route
FREE_SPEED = f32(11.0)  # m/s: the least desired speed where there is no limit
LINE_SIGHT = f32(100.0)  # metres within which a stop line is seen
BRISK = f32(1.12)  # the allowed speed in a bend, over IDM's
GENTLE_BRAKING = f32(2.0)  # m/s2, which the allowed speed leaves room for
AMBER_BRAKING = f32(3.5)  # m/s2: a driver who would need more goes on at amber
SAME_WAY = f32(0.8)  # the cosine between the route and a car that is followed
STUCK_METRES, STUCK_SECONDS = f32(15.0), 20  # less progress in so long, with no red light ahead
TICKS_A_SECOND = 10
HALT_SECONDS, HALT_RATE = f32(1.5), f32(2.0)  # a halt costs these, and speed / this m/s2
EXCESS_COST = f32(1.5)  # of a m/s over the allowed speed, beside one under it
MOVING_SPEED = f32(5.0)  # m/s at which the `moving` term is 1
EASY_CORNERING = f32(3.0)  # m/s2 sideways, which cost nothing
SPEED_MARGIN = f32(3.0)  # m/s added to the allowed speed, against which an error is measured
LOG_REACH, MAX_LAG = f32(10.0), f32(4.0)  # metres ahead of its log that cost 1; the most cost
LAG_REACH, LAG_SHARE = f32(3.0), f32(0.15)  # behind it: metres, and a share of the human's distance
WALKING_SPEED = f32(1.5)  # m/s, under which a car blocks a junction


@device_function
def route_span(actor_spec: ActorSpec, actor: Actor) -> slice:
    """Where an actor's present route is in `Bank.routes`."""
    first = nonnegative(actor_spec.first_route + actor.route_offset)
    return slice(first, nonnegative(first + actor.route_size))


@device_function
def field_at(route: Array, arc: float, field: int) -> float:
    """A field of the route's point nearest to `arc`."""
    return route[point_at(len(route) // FIELDS, arc) + field]


@device_function
def pace_of(actor: Actor) -> float:
    """Return an actor's m/s in the direction in which its route is driven."""
    return actor.speed * actor.way


@device_function
def logged_arc(bank: Bank, actor_spec: ActorSpec, tick: int) -> float:
    return bank.routes[actor_spec.first_route + actor_spec.route_size + tick]


@device_function
def _next_line(route: Array, arc: float, field: int) -> int:
    """Return where the point begins whose `field` holds the first line beyond `arc`."""
    count = len(route) // FIELDS
    point = point_at(count, arc - HALF * SPACING)
    while route[point + field] <= arc and point + FIELDS < len(route):
        point += FIELDS
    return nonnegative(point)


@device_function
def _look_for_lines(route: Array, actor: Actor) -> None:
    point = _next_line(route, actor.arc, points.LIGHT_ARC)
    light_arc = route[point + points.LIGHT_ARC]
    actor.light_arc = light_arc if light_arc > actor.arc else NO_LINE
    actor.light = int(route[point + points.LIGHT])
    sign_arc = route[_next_line(route, actor.arc, points.SIGN_ARC) + points.SIGN_ARC]
    actor.sign_arc = sign_arc if sign_arc > actor.arc else NO_LINE
    actor.has_stopped = False


@device_function
def _take_height(route: Array, actor: Actor, bodies: Array, a: int) -> None:
    bodies[body.BOTTOM, a] = field_at(route, actor.arc, points.Z)


@device_function
def join_route(route: Array, actor: Actor, bodies: Array, a: int, arc: float) -> None:
    """Find an actor's place on its route near `arc`, and the stop lines ahead of that."""
    actor.arc, actor.offset = locate(route, arc, actor.x, actor.y)
    actor.furthest_arc, actor.free_ticks, actor.waited = actor.arc, 0, ZERO
    actor.last_sign_arc = actor.last_light_arc = -NO_LINE
    _look_for_lines(route, actor)
    _take_height(route, actor, bodies, a)


@device_function
def nearest_arc(route: Array, x: float, y: float) -> float:
    """The arc of the point nearest x, y on the whole route."""
    arc, nearest = ZERO, NO_LINE
    for point in range(0, len(route), FIELDS):
        distance = length(route[point + points.X] - x, route[point + points.Y] - y)
        if distance < nearest:
            arc, nearest = route[point + points.ARC], distance
    return arc


@device_function
def light_ahead(bank: Bank, world: World, spec: Spec, actor: Actor) -> int:
    """The phase of the next light on an actor's route, or 0 if none is in sight."""
    if actor.light_arc - actor.arc > LINE_SIGHT:
        return 0
    return lights.phase_of(bank, world, spec, actor.light)


@device_function
def due_arc(bank: Bank, actor_spec: ActorSpec, route: Array, actor: Actor) -> float:
    """Return where an actor's log would end, had the human halted at each stop sign on the way."""
    last_arc, seconds = logged_arc(bank, actor_spec, actor_spec.last_logged), ZERO
    sign_arc = actor.sign_arc
    while sign_arc < last_arc:
        seconds += HALT_SECONDS + law.human_speed_at_sign(route, sign_arc) / HALT_RATE
        following = route[_next_line(route, sign_arc, points.SIGN_ARC) + points.SIGN_ARC]
        sign_arc = following if following > sign_arc else NO_LINE
    earlier = logged_arc(bank, actor_spec, max(actor_spec.last_logged - int(seconds / DT), 0))
    return min(max(earlier, actor.sign_arc - SIGN_ZONE), last_arc)


@device_function
def _note_progress(actor: Actor, history: Array, faces_red: bool) -> None:
    """Count the new metres of route, and judge once a second whether the actor is stuck."""
    actor.distance += max(actor.arc - actor.furthest_arc, ZERO)
    actor.furthest_arc = max(actor.arc, actor.furthest_arc)
    actor.driven_ticks += 1
    is_waiting = abs(actor.speed) < WALKING_SPEED and not faces_red
    actor.waited = actor.waited + DT if is_waiting else ZERO
    if faces_red:
        return
    second = actor.free_ticks // TICKS_A_SECOND
    if actor.free_ticks == second * TICKS_A_SECOND:
        progress, last = history[tables.PAST_PROGRESS], tables.HISTORY - 1
        progress[second & last] = actor.furthest_arc
        if second >= STUCK_SECONDS:
            gain = actor.furthest_arc - progress[(second - STUCK_SECONDS) & last]
            actor.was_stuck |= gain < STUCK_METRES
    actor.free_ticks += 1


@device_function
def follow_route(
    bank: Bank,
    world: World,
    spec: Spec,
    route: Array,
    actor: Actor,
    history: Array,
    bodies: Array,
    a: int,
) -> None:
    """Update an actor's place after its move, and judge the stop lines that it has crossed."""
    actor.arc, actor.offset = locate(route, actor.arc, actor.x, actor.y)
    _take_height(route, actor, bodies, a)
    before_start = min(actor.arc, ZERO)
    actor.off_route |= length(before_start, actor.offset) > MAX_OFFSET
    phase = light_ahead(bank, world, spec, actor)
    _note_progress(actor, history, lights.shown_colour(phase) == lights.RED)
    if actor.arc >= actor.light_arc:
        actor.lights_passed += 1
        if phase & lights.YIELD:
            actor.last_sign_arc = actor.light_arc
        else:
            actor.last_light_arc = actor.light_arc
        if phase & lights.ENFORCED:
            actor.red_light = True
            actor.red_lights_run += 1
    if actor.arc >= actor.sign_arc:
        actor.last_sign_arc = actor.sign_arc
        law.judge_sign(world, route, actor, bodies[body.HALF_LENGTH, a])
    if actor.arc >= min(actor.light_arc, actor.sign_arc):
        _look_for_lines(route, actor)


@device_function
def line_gap(actor: Actor, line_arc: float, half_length: float) -> float:
    """Metres that an actor may still drive, to stop with its bumper before a line."""
    return line_arc - actor.arc - half_length - LINE_GAP


@device_function
def braking_needed(speed: float, gap: float) -> float:
    """The m/s2 that take away `speed` within `gap`."""
    speed = max(speed, ZERO)
    return speed * speed / (TWO * max(gap, f32(0.3)))


@device_function
def can_stop_at_amber(actor: Actor, gap: float, half_length: float) -> bool:
    """Whether an actor with this `line_gap` can keep its centre from crossing the line."""
    return braking_needed(actor.speed, gap + half_length) < AMBER_BRAKING


@device_function
def stopping_gap(phase: int, actor: Actor, half_length: float) -> float:
    """Metres to where a light in this phase, or a sign, obliges an actor to stop; or NO_LINE."""
    gap, colour = NO_LINE, lights.shown_colour(phase)
    to_light = line_gap(actor, actor.light_arc, half_length)
    if colour == lights.RED and not (phase & lights.YIELD and actor.has_stopped):
        gap = to_light
    if colour == lights.AMBER and can_stop_at_amber(actor, to_light, half_length):
        gap = to_light
    if not actor.has_stopped and actor.sign_arc - actor.arc < LINE_SIGHT:
        gap = min(gap, line_gap(actor, actor.sign_arc, half_length))
    return gap


@device_function
def lawful_speed(route: Array, actor: Actor, arc: float) -> float:
    """Return the desired speed, or less where a lower limit lies shortly beyond `arc`."""
    here = field_at(route, actor.arc, points.LIMIT)
    factor = actor.speed_limit / here if here > ZERO else ONE
    ahead = field_at(route, arc, points.LIMIT_AHEAD) * factor
    return min(actor.desired_speed, ahead) if factor > ZERO else actor.desired_speed


@device_function
def speed_to_stop(gap: float, then: float) -> float:
    """The speed from which gentle braking reaches the speed `then` within `gap`."""
    return f32(math.sqrt(max(then * then + TWO * GENTLE_BRAKING * gap, ZERO)))


@device_function
def update_speeds(world: World, route: Array, phase: int, actor: Actor, half_length: float) -> None:
    """Set an actor's desired and allowed speed, and note whether it has stopped for a sign."""
    actor.speed_limit = field_at(route, actor.arc, points.LIMIT) * world.limit_factor
    actor.desired_speed = actor.speed_limit if actor.speed_limit > ZERO else actor.free_speed
    yield_arc = min(actor.sign_arc, actor.light_arc if phase & lights.YIELD else NO_LINE)
    if line_gap(actor, yield_arc, half_length) < SIGN_ZONE and pace_of(actor) < SIGN_SPEED:
        actor.has_stopped = True

    for_bends = BRISK * field_at(route, actor.arc, points.BEND_SPEED)
    for_lines = speed_to_stop(stopping_gap(phase, actor, half_length), ZERO)
    actor.allowed_speed = min(lawful_speed(route, actor, actor.arc), for_bends, for_lines)
    actor.is_in_the_way = field_at(route, actor.arc + half_length, points.CROSSING) > HALF


@device_function
def compare_with_log(bank: Bank, world: World, actor_spec: ActorSpec, actor: Actor) -> None:
    if actor_spec.has_mission:
        return
    tick = min(world.tick, actor_spec.last_logged)
    actor.log_lead = logged_arc(bank, actor_spec, tick) - actor.arc
    actor.log_speed = bank.paths[tables.PATH_SPEED, actor_spec.first_path + tick] * actor.way


@device_function
def write_reward_terms(spec: Spec, actor_spec: ActorSpec, actor: Actor, terms: Array) -> None:
    """Write a step's terms, in the order of `RouteReward`."""
    slowest = fastest = actor.allowed_speed
    pace = pace_of(actor)
    if not (spec.is_generated or actor_spec.has_mission):  # what the human did there is not wrong
        slowest, fastest = min(slowest, actor.log_speed), max(fastest, actor.log_speed)
    error = max(slowest - pace, EXCESS_COST * (pace - fastest), ZERO)
    contact = ONE if actor.collision or actor.offroad else ZERO
    acceleration = acceleration_of(actor.accel_action) * f32(0.25)
    sideways = abs(actor.steer) * curvature_limit(actor.speed) * actor.speed * actor.speed
    swerve = max(sideways - EASY_CORNERING, ZERO) * HALF
    accel_change, steer_change = (
        actor.accel_action - actor.last_accel_action,
        actor.steer - actor.last_steer,
    )
    terms[0] = max(ONE - error / (actor.allowed_speed + SPEED_MARGIN), -ONE)
    terms[1] = -contact * (HALF if actor.hit_from_behind and not actor.offroad else ONE)
    terms[2] = -ONE if actor.red_light else ZERO
    terms[3] = -ONE if actor.off_route else ZERO
    terms[4] = -abs(actor.offset) * min(abs(actor.offset), ONE)
    terms[5] = -acceleration * acceleration
    terms[6] = -swerve * swerve
    terms[7] = -accel_change * accel_change - steer_change * steer_change
    logged_metres = max(actor.arc + actor.log_lead - actor.first_arc, ZERO)
    terms[8] = -min(max(actor.log_lead, ZERO) / (LAG_REACH + LAG_SHARE * logged_metres), MAX_LAG)
    terms[9] = -min(max(-actor.log_lead, ZERO) / LOG_REACH, MAX_LAG)
    terms[10] = min(max(pace, ZERO) / min(actor.desired_speed, MOVING_SPEED), ONE)
    blocks = spec.is_generated and actor.is_in_the_way
    terms[11] = -max(ONE - actor.speed / WALKING_SPEED, ZERO) if blocks else ZERO
    terms[12] = -ONE if actor.gridlock else ZERO
    terms[13] = -ONE if actor.violation else ZERO
    terms[14] = -min(actor.waited / f32(STUCK_SECONDS), ONE) if spec.is_generated else ZERO
