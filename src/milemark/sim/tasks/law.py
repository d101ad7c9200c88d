"""The rules of the road besides red lights: speed limits, the lanes' directions and stop signs.

A rule is broken when a driver exceeds its tolerance and the human, at that place, did not.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ZERO, compiled, device_function, f32
from milemark.routes import points
from milemark.routes.points import FIELDS, NO_LINE, SPACING, locate, point_at
from milemark.sim.frames import DT, length, turn_back
from milemark.sim.memory.tables import NEVER, Actor, World

SPEED_TOLERANCE = f32(2.23)  # m/s over the limit, which is 5 mph
SPEEDING_TICKS = 10  # in a row
WRONG_WAY_METRES = f32(6.0)  # in a row, with the centre in an oncoming lane or going backwards
SIGN_ZONE, SIGN_SPEED = f32(5.0), f32(2.0)  # metres before a sign, and m/s there, to have stopped
LINE_GAP = f32(0.5)  # metres from the bumper to a stop line
# A human who comes this near a tolerance counts as beyond it, so that tracking a log is lawful.
NEARLY_SPEED, NEARLY_ASIDE = f32(0.5), f32(0.3)  # m/s and metres
SAME_PLACE = 5  # route points to either side
# What blocks a lane: it is this near the driver's box on its route, and this much slower.
BLOCKING_GAP, BLOCKING_SHARE = f32(0.5), f32(0.7)  # metres, and a share of the desired speed
PULLING_OUT, PULLING_IN, PASSING_SECONDS = f32(25.0), f32(10.0), f32(3.0)  # metres, and per m/s


@device_function
def _beyond_border(point: Array, offset: float) -> float:
    """Return the metres by which an offset from a route point is in an oncoming lane."""
    return max(offset - point[points.LEFT_BORDER], -offset - point[points.RIGHT_BORDER])


@compiled
def note_human(
    table: Array, arcs: Array, xy: Array, pace: Array, valid: Array, half_length: float
) -> None:
    """Write what a log did into its route [n, FIELDS]. `pace` [T] is its m/s along the route."""
    route, last_pace, last_arc, stop = table.ravel(), ZERO, ZERO, 0
    for step in range(len(arcs)):
        if valid[step]:
            point = point_at(len(table), arcs[step]) // FIELDS
            _, offset = locate(route, arcs[step], xy[step, 0], xy[step, 1])
            against = _beyond_border(table[point], offset) > -NEARLY_ASIDE
            against |= pace[step] < -NEARLY_SPEED
            last_pace, last_arc, stop = pace[step], arcs[step], point + SAME_PLACE + 1
            for near in table[max(point - SAME_PLACE, 0) : stop]:
                near[points.HUMAN_SPEED] = max(near[points.HUMAN_SPEED], pace[step])
                near[points.HUMAN_WRONG_WAY] = max(near[points.HUMAN_WRONG_WAY], against)
    for beyond in table[stop:]:
        beyond[points.HUMAN_SPEED] = last_pace
    sign, least = NO_LINE, ZERO
    for row in table:
        if row[points.SIGN_ARC] != sign:
            sign, least = row[points.SIGN_ARC], NO_LINE
            for step in range(len(arcs) if sign <= last_arc + SPACING else 0):
                if valid[step] and ZERO < sign - arcs[step] < half_length + LINE_GAP + SIGN_ZONE:
                    least = min(least, pace[step])
        row[points.HUMAN_AT_SIGN] = max(least, ZERO) if least < NO_LINE else ZERO


@device_function
def place_of(
    route: Array, actor: Actor, bodies: Array, a: int, b: int
) -> tuple[float, float, float, float]:
    """Place body `b` on the route of an actor, whose own body is `a`.

    Returns its metres ahead, its offset, the difference of offsets at which the two boxes touch,
    and its m/s along the route.
    """
    arc, offset = locate(route, actor.arc, bodies[body.X, b], bodies[body.Y, b])
    point = route[point_at(len(route) // FIELDS, arc) :]
    way_x, way_y = point[points.COS], point[points.SIN]
    cos, sin = turn_back(bodies[body.COS, b], bodies[body.SIN, b], way_x, way_y)
    across = abs(sin) * bodies[body.HALF_LENGTH, b] + abs(cos) * bodies[body.HALF_WIDTH, b]
    pace, _ = turn_back(bodies[body.VX, b], bodies[body.VY, b], way_x, way_y)
    return arc - actor.arc, offset, across + bodies[body.HALF_WIDTH, a], pace


@device_function
def _is_passing(route: Array, actor: Actor, bodies: Array, a: int, slots: int) -> bool:
    """Return whether something slow or oncoming is on an actor's route, and near it."""
    seconds_ahead = PASSING_SECONDS * abs(actor.speed)
    for b in range(slots):
        x, y, radius = bodies[body.X, b], bodies[body.Y, b], bodies[body.RADIUS, b]
        reach = radius + bodies[body.HALF_LENGTH, a] + seconds_ahead
        if b == a or length(x - actor.x, y - actor.y) > reach + PULLING_OUT:
            continue
        ahead, offset, across, pace = place_of(route, actor, bodies, a, b)
        if (
            abs(offset) < across + BLOCKING_GAP
            and -ahead < reach + PULLING_IN
            and pace < BLOCKING_SHARE * actor.desired_speed
        ):
            return True
    return False


@device_function
def _first(earlier: int, tick: int) -> int:
    return tick if earlier == NEVER else earlier


@device_function
def _note_violation(actor: Actor) -> None:
    actor.violation = True
    actor.violations += 1


@device_function
def judge_driving(
    world: World, route: Array, actor: Actor, bodies: Array, a: int, slots: int
) -> None:
    """Judge a tick's speed and lane. A violation that goes on counts again and again."""
    point = route[point_at(len(route) // FIELDS, actor.arc) :]
    limit, human = point[points.LIMIT] * world.limit_factor, point[points.HUMAN_SPEED]
    lawful = (human if human > limit + SPEED_TOLERANCE - NEARLY_SPEED else limit) + SPEED_TOLERANCE
    is_too_fast = limit > ZERO and abs(actor.speed) > lawful
    actor.ticks_too_fast = actor.ticks_too_fast + 1 if is_too_fast else 0
    if actor.ticks_too_fast >= SPEEDING_TICKS:
        actor.speeding_tick, actor.ticks_too_fast = _first(actor.speeding_tick, world.tick), 0
        _note_violation(actor)

    is_against = actor.speed * actor.way < ZERO or (
        _beyond_border(point, actor.offset) > ZERO
        and not _is_passing(route, actor, bodies, a, slots)
    )
    if is_against and point[points.HUMAN_WRONG_WAY] == ZERO:
        actor.metres_against += abs(actor.speed) * DT
    else:
        actor.metres_against = ZERO
    if actor.metres_against > WRONG_WAY_METRES:
        actor.wrong_way_tick, actor.metres_against = _first(actor.wrong_way_tick, world.tick), ZERO
        _note_violation(actor)


@device_function
def human_speed_at_sign(route: Array, sign_arc: float) -> float:
    """Return the least m/s of the log just before a sign, or 0 if it does not pass the sign."""
    point = point_at(len(route) // FIELDS, sign_arc - f32(0.5) * SPACING)
    return route[point + points.HUMAN_AT_SIGN]


@device_function
def judge_sign(world: World, route: Array, actor: Actor, half_length: float) -> None:
    """Judge an actor that crosses a stop sign's line. One that began at the line is excused."""
    began_there = actor.sign_arc - actor.first_arc < half_length + LINE_GAP + SIGN_ZONE
    human_ran_it = human_speed_at_sign(route, actor.sign_arc) > SIGN_SPEED - NEARLY_SPEED
    if not (actor.has_stopped or began_there or human_ran_it):
        actor.stop_sign_tick = _first(actor.stop_sign_tick, world.tick)
        _note_violation(actor)
