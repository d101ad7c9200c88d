"""What lies on an actor's route, beside it and behind, and what is about to cross it.

Everyone is placed by their arc along the route and their offset from it, now and at some moments
ahead. The forecast knows only the present and the recent past: each keeps their acceleration and
their rate of turning for a while, and then goes straight on.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL, box_gap
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, i32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    broadcast,
    count_of,
    first_where,
    gather,
    last_of,
    load,
    lowest_bit,
    max_of,
    maximum,
    min_of,
    minimum,
    shifted,
    store,
    where,
    width,
)
from milemark.routes import points
from milemark.routes.points import FIELDS, SPACING, point_at
from milemark.sim.frames import FAR, LARGEST_TURN, along_arc, clip, turn_back
from milemark.sim.memory.tables import Actor, Hazard
from milemark.sim.observation import CONFLICT_ACCELERATIONS, FORECAST, HAZARD_SLOTS
from milemark.sim.observe.ceilings import IN_THE_WAY, safe_room
from milemark.sim.observe.keeping_clear import open_room
from milemark.sim.observe.sensors import FORECAST_MOMENTS, Sensors

LEAD, FOLLOWER, LEFT, RIGHT, CROSSING, SECOND_CROSSING = range(len(HAZARD_SLOTS))
AHEAD, BEHIND = range(2)  # columns of the risks
ARC, ASIDE, COS, SIN = range(4)  # rows of Sensors.placed
ACCELERATIONS = len(CONFLICT_ACCELERATIONS)
MOMENTS = len(FORECAST_MOMENTS) - 1  # those after now
HORIZON = f32(FORECAST)
WINDOW = 24  # route points against which others are placed; their spacing grows with speed
BESIDE = f32(3.0)  # metres between sides, at most
REAR_SIGHT = f32(30.0)  # metres
MERGING = f32(20.0)  # metres within which an actor is taken to come back near its route
STANDING = f32(0.4)  # m/s
STEADY_SECONDS, TURN_SECONDS = f32(2.5), f32(3.0)  # of the forecast
YAW_NOISE = f32(0.015)  # rad/s

Place = tuple[Vec, Vec, Vec, Vec]
Window = tuple[int, int, int]  # first, stop and stride, in a flat route


@device_function
def _window(route: Array, actor: Actor) -> tuple[Window, float]:
    """The route points to place others against, and the metres ahead that they cover."""
    stride = 1 if actor.speed < f32(5.0) else 2 if actor.speed < f32(16.0) else 3
    first = point_at(len(route) // FIELDS, actor.arc - TWO * SPACING * f32(stride))
    stop = min(first + WINDOW * stride * FIELDS, len(route))
    return (first, stop, stride * FIELDS), f32((WINDOW - 3) * stride) * SPACING


@device_function
def _place(
    iota: Vec, route: Array, window: Window, actor: Actor, x: Vec, y: Vec
) -> tuple[Vec, Vec, Vec]:
    """Positions as metres ahead of an actor and left of its line, and their nearest points."""
    nearest, place = broadcast(iota, FAR), broadcast(iota, i32(0))
    for point in range(window[0], window[1], window[2]):
        dx, dy = x - route[nonnegative(point) + points.X], y - route[nonnegative(point) + points.Y]
        squared = dx * dx + dy * dy
        place = where(squared < nearest, i32(point), place)
        nearest = minimum(squared, nearest)
    dx, dy = x - gather(route, points.X, place), y - gather(route, points.Y, place)
    along, left = turn_back(
        dx, dy, gather(route, points.COS, place), gather(route, points.SIN, place)
    )
    ahead = gather(route, points.ARC, place) + along - actor.arc
    merged = minimum(maximum(ahead * (ONE / MERGING), ZERO), ONE)
    own_line = merged * (clip(actor.offset) - actor.offset) + actor.offset
    return ahead, left - own_line, place


@device_function
def _reaches(bodies: Array, a: int, b: int, facing: Vec, slant: Vec) -> tuple[Vec, Vec]:
    """How far apart two centres are when their boxes touch: along the route, and across it."""
    long, wide = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]
    along = abs(facing) * long + abs(slant) * wide + bodies[body.HALF_LENGTH, a]
    return along, abs(slant) * long + abs(facing) * wide + bodies[body.HALF_WIDTH, a]


@device_function
def _course(bodies: Array, b: int, seconds: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """Where a moving body will be, and the cosine and sine of its heading then."""
    speed = bodies[body.SPEED, b]
    acceleration = min(max(bodies[body.ACCELERATION, b], f32(-5.0)), f32(2.5))
    lasts = min(STEADY_SECONDS, speed / -acceleration if acceleration < ZERO else FAR)
    changing = minimum(seconds, lasts)
    travel = seconds * speed + changing * acceleration * (seconds - changing * HALF)
    yaw_rate = bodies[body.YAW_RATE, b] * bodies[body.IS_VEHICLE, b]
    yaw_rate -= min(max(yaw_rate, -YAW_NOISE), YAW_NOISE)
    pace = max(speed, f32(3.0))
    curved = minimum(travel, pace * min(TURN_SECONDS, LARGEST_TURN / max(abs(yaw_rate), f32(1e-6))))
    ahead, left, turn_cos, turn_sin = along_arc(curved, curved * (yaw_rate / pace))
    ahead, left = ahead + (travel - curved) * turn_cos, left + (travel - curved) * turn_sin
    dx, dy = turn_back(ahead, left, bodies[body.VX, b] / speed, -bodies[body.VY, b] / speed)
    cos, sin = turn_back(turn_cos, turn_sin, bodies[body.COS, b], -bodies[body.SIN, b])
    return dx + bodies[body.X, b], dy + bodies[body.Y, b], cos, sin


@device_function
def _place_to_come(
    iota: Vec,
    route: Array,
    window: Window,
    actor: Actor,
    bodies: Array,
    a: int,
    b: int,
    seconds: Vec,
) -> Place:
    x, y, cos, sin = _course(bodies, b, seconds)
    ahead, aside, place = _place(iota, route, window, actor, x, y)
    facing, slant = turn_back(
        cos, sin, gather(route, points.COS, place), gather(route, points.SIN, place)
    )
    long, wide = _reaches(bodies, a, b, facing, slant)
    return ahead, aside, long, wide


@device_function
def _least_distance(before: Vec, after: Vec) -> Vec:
    """How near to 0 something comes between two values."""
    return maximum(maximum(minimum(before, after), ZERO - maximum(before, after)), ZERO)


@device_function
def _note_closeness(
    iota: Vec,
    travel: Array,
    moment: int,
    arc_before: Vec,
    place: Place,
    side_gap: Vec,
    closest: Array,
) -> None:
    """Lower `closest` to how near a body comes to the actor, at each acceleration."""
    arc, _, long, _ = place
    for k in range(ACCELERATIONS):
        before = arc_before - load(iota, travel, (k, moment))
        after = arc - load(iota, travel, (k, moment + 1))
        gap = _least_distance(before, after) - long
        closeness = maximum(gap * f32(0.1), side_gap * HALF)
        store(closest, (k, moment), minimum(closeness, load(iota, closest, (k, moment))))


@device_function
def _note_conflict(
    other: Hazard, began: Vec, seconds: Vec, arc_before: Vec, aside_before: Vec, place: Place
) -> float:
    """Note when a body is in the actor's way during some spans of time, and the least gap to it.

    Returns the greatest gap meanwhile, or -FAR.
    """
    arc, aside, long, wide = place
    drift, moved = aside - aside_before, arc - arc_before
    inverse = ONE / where(abs(drift) > f32(1e-4), drift, f32(1e-4))
    middle, half_span = (ZERO - aside_before) * inverse, (wide + IN_THE_WAY) * abs(inverse)
    first, last = maximum(middle - half_span, ZERO), minimum(half_span + middle, ONE)
    inside = first <= last
    if not count_of(inside):
        return -FAR
    if other.enters == FAR:
        other.enters = first_where(began + first * seconds, inside)
        other.conflict_speed = first_where(moved / seconds, inside)
    other.leaves = max_of(where(inside, began + last * seconds, ZERO))
    gap = arc_before - long
    least_gap = min_of(where(inside, gap + minimum(first * moved, last * moved), FAR))
    other.conflict_gap = min(other.conflict_gap, least_gap)
    greatest_gap: float = max_of(where(inside, gap + maximum(first * moved, last * moved), -FAR))
    return greatest_gap


@device_function
def _copy(source: Hazard, target: Hazard) -> None:
    target.urgency, target.slot, target.is_ahead = source.urgency, source.slot, source.is_ahead
    target.is_vehicle = source.is_vehicle
    target.gap, target.aside, target.side_gap = source.gap, source.aside, source.side_gap
    target.facing, target.slant = source.facing, source.slant
    target.along_speed, target.across_speed = source.along_speed, source.across_speed
    target.enters, target.leaves = source.enters, source.leaves
    target.conflict_gap, target.conflict_speed = source.conflict_gap, source.conflict_speed


@device_function
def _offer(hazards: Array, slot: int, urgency: float) -> None:
    """Put the candidate, which is kept after the slots, into a slot if it is the most urgent."""
    candidate = hazards[len(hazards) - 1]
    candidate.urgency = urgency
    if slot == CROSSING and urgency > hazards[CROSSING].urgency:
        _copy(hazards[CROSSING], hazards[SECOND_CROSSING])
    elif slot == CROSSING:
        slot = SECOND_CROSSING
    if urgency > hazards[slot].urgency:
        _copy(candidate, hazards[slot])


@device_function
def _rank(hazards: Array, speed: float, greatest_gap: float, sight: float) -> None:
    """Offer the candidate to the slots that it could fill."""
    other = hazards[len(hazards) - 1]
    gap = max(other.gap, ZERO)
    in_sight = gap < (sight if other.is_ahead else REAR_SIGHT)
    if other.side_gap < IN_THE_WAY and other.gap > -ONE:
        if in_sight:
            _offer(hazards, LEAD if other.is_ahead else FOLLOWER, ONE / (ONE + gap))
        return
    if other.side_gap < BESIDE and in_sight:
        lengthways = gap / (ONE + f32(0.2) * abs(speed - other.along_speed))
        distance = f32(6.0) * max(other.side_gap, ZERO) + lengthways * (
            ONE if other.is_ahead else TWO
        )
        _offer(hazards, LEFT if other.aside > ZERO else RIGHT, ONE / (ONE + distance))
    if other.enters < FAR and other.conflict_gap < sight and greatest_gap > f32(-8.0):
        arrives = max(other.conflict_gap, ZERO) / max(speed, f32(3.0))
        missed_by = max(other.enters - arrives, arrives - other.leaves, ZERO)
        _offer(hazards, CROSSING, ONE / (ONE + missed_by + f32(0.3) * other.enters))


@device_function
def _assess(
    iota: Vec,
    route: Array,
    window: Window,
    sight: float,
    actor: Actor,
    bodies: Array,
    a: int,
    b: int,
    lane: int,
    sensors: Sensors,
    t: int,
    hazards: Array,
) -> None:
    """Take body `b` into the hazards and risks. Its present place is in `lane` of the scratch."""
    placed = sensors.placed[t]
    other = hazards[len(hazards) - 1]
    ahead, cos, sin = placed[ARC, lane], placed[COS, lane], placed[SIN, lane]
    other.slot, other.aside = b, placed[ASIDE, lane]
    other.is_ahead = ahead > ZERO
    other.is_vehicle = bodies[body.IS_VEHICLE, b] != ZERO
    other.facing, other.slant = turn_back(bodies[body.COS, b], bodies[body.SIN, b], cos, sin)
    other.along_speed, other.across_speed = turn_back(
        bodies[body.VX, b], bodies[body.VY, b], cos, sin
    )
    long, wide = _reaches(bodies, a, b, other.facing, other.slant)
    other.gap, other.side_gap = abs(ahead) - long, abs(other.aside) - wide
    if other.gap < -ONE and other.side_gap < BESIDE:  # alongside, where the boxes' angles matter
        other.side_gap = box_gap(bodies, a, b)
    closest = sensors.closest[t, AHEAD if other.is_ahead else BEHIND]
    other.enters, other.leaves, greatest_gap = FAR, ZERO, -FAR
    other.conflict_gap, other.conflict_speed = FAR, ZERO
    last_arc, last_aside = ahead, other.aside
    for moment in range(0, MOMENTS, width(iota)):
        began = load(iota, sensors.forecast_moments, (moment,))
        ended = load(iota, sensors.forecast_moments, (moment + 1,))
        if bodies[body.SPEED, b] < STANDING:
            place = (
                broadcast(iota, ahead),
                broadcast(iota, other.aside),
                broadcast(iota, long),
                broadcast(iota, wide),
            )
        else:
            place = _place_to_come(iota, route, window, actor, bodies, a, b, ended)
        arc_before, aside_before = shifted(last_arc, place[0]), shifted(last_aside, place[1])
        side_gap = _least_distance(aside_before, place[1]) - place[3]
        if count_of(side_gap < ONE):
            _note_closeness(iota, sensors.travel[t], moment, arc_before, place, side_gap, closest)
        if count_of(side_gap < IN_THE_WAY):
            gap = _note_conflict(other, began, ended - began, arc_before, aside_before, place)
            greatest_gap = max(greatest_gap, gap)
        last_arc, last_aside = last_of(place[0]), last_of(place[1])
    _rank(hazards, actor.speed, greatest_gap, sight)
    if other.gap < sight:
        room = safe_room(other, bodies[body.ACCELERATION, b], actor.speed)
        actor.safe_room = min(actor.safe_room, room)
        actor.open_room = min(actor.open_room, open_room(other, bodies))


@device_function
def _plan_travel(iota: Vec, sensors: Sensors, travel: Array, speed: float) -> None:
    """Write how far the actor gets by each moment, at each acceleration."""
    speed = max(speed, ZERO)
    for k in range(len(travel)):
        acceleration = sensors.accelerations[k]
        lasts = speed / -acceleration if acceleration < ZERO else FAR
        for moment in range(1, MOMENTS + 1, width(iota)):
            seconds = minimum(load(iota, sensors.forecast_moments, (moment,)), lasts)
            store(travel, (k, moment), seconds * (seconds * (HALF * acceleration) + speed))


@device_function
def find_hazards(
    iota: Vec,
    route: Array,
    actor: Actor,
    bodies: Array,
    a: int,
    slots: int,
    sensors: Sensors,
    t: int,
    hazards: Array,
    risks: Array,
) -> None:
    """Fill an actor's hazard slots, risks and rooms from the `slots` bodies of its world."""
    for slot in range(len(hazards)):
        hazards[slot].urgency = ZERO
    actor.safe_room = actor.open_room = FAR
    for side in range(2):
        for k in range(ACCELERATIONS):
            for moment in range(0, MOMENTS, width(iota)):
                store(sensors.closest, (t, side, k, moment), broadcast(iota, FAR))
    _plan_travel(iota, sensors, sensors.travel[t], actor.speed)
    window, sight = _window(route, actor)
    placed = sensors.placed[t]
    for first in range(0, slots, width(iota)):
        x, y = load(iota, bodies, (body.X, first)), load(iota, bodies, (body.Y, first))
        travel = load(iota, bodies, (body.SPEED, first)) * HORIZON
        dx, dy, reach = x - actor.x, y - actor.y, travel + (sight + f32(5.0))
        near = (dx * dx + dy * dy < reach * reach) & (iota + first != a)
        if not count_of(near):
            continue
        ahead, aside, place = _place(iota, route, window, actor, x, y)
        cos, sin = gather(route, points.COS, place), gather(route, points.SIN, place)
        across = load(iota, bodies, (body.VY, first)) * cos
        across = across - load(iota, bodies, (body.VX, first)) * sin
        nearing = maximum(where(aside > ZERO, ZERO - across, across), ZERO) * HORIZON
        turning = minimum(abs(load(iota, bodies, (body.YAW_RATE, first))) * TWO, ONE) * travel
        room = load(iota, bodies, (body.RADIUS, first)) + (BESIDE + ONE)
        rise = abs(load(iota, bodies, (body.BOTTOM, first)) - gather(route, points.Z, place))
        near = near & (abs(aside) < room + nearing * f32(1.3) + turning)
        near = near & (ahead > ZERO - minimum(travel, REAR_SIGHT) - room - room)
        near = near & (rise <= abs(aside) * f32(0.15) + (SAME_LEVEL + HALF))
        store(placed, (ARC, 0), ahead)
        store(placed, (ASIDE, 0), aside)
        store(placed, (COS, 0), cos)
        store(placed, (SIN, 0), sin)
        others = bits_of(near)
        while others:
            lane = nonnegative(lowest_bit(iota, others))
            b = nonnegative(first + lane)
            _assess(iota, route, window, sight, actor, bodies, a, b, lane, sensors, t, hazards)
            others &= others - 1
    for side in range(2):
        for k in range(ACCELERATIONS):
            worst = ZERO
            for moment in range(0, MOMENTS, width(iota)):
                weight = ONE / (load(iota, sensors.forecast_moments, (moment,)) * f32(0.4) + ONE)
                risk = HALF - load(iota, sensors.closest, (t, side, k, moment))
                worst = max(worst, max_of(minimum(maximum(risk, ZERO), ONE) * weight))
            risks[k, side] = worst
