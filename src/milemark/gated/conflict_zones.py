"""The `paths` group: where other vehicles' paths cut an actor's route, and who goes first there."""

import math

from milemark.base.arrays import Array
from milemark.gated.keeping_clear import room_before_path
from milemark.gated.layout import CURVATURE, PATH, PATH_SLOTS, ConflictZone, Rooms
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    broadcast,
    count_of,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    where,
    width,
)
from milemark.routes import points
from milemark.routes.points import FIELDS, SPACING, point_at
from milemark.sim.frames import FAR, clip, to_frame, turn_back
from milemark.sim.memory.tables import Actor, Bank, Spec, World
from milemark.sim.observe.ego import PER_ACCELERATION, PER_SPEED
from milemark.sim.observe.hazard_pass import PER_FORECAST
from milemark.sim.observe.route import clear_row, nearness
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
def look_for_its_line(
    bank: Bank, world: World, spec: Spec, bodies: Array, cut: ConflictZone
) -> None:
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
def _has_priority(
    route: Array, actor: Actor, bodies: Array, a: int, b: int, cut: ConflictZone
) -> bool:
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
def time_cut(route: Array, actor: Actor, bodies: Array, arc: float, cut: ConflictZone) -> None:
    """Note when the other arrives at the cut, which begins at `arc`, and the seconds to spare."""
    speed = max(actor.speed, ZERO)
    bend_speed = max(field_at(route, arc, points.BEND_SPEED), SLOWEST_BEND)
    mean_speed = HALF * (max(speed, bend_speed) + bend_speed)
    clears = max(seconds_to_cover(cut.clear_gap, speed, PULLING_AWAY), cut.clear_gap / mean_speed)
    cut.arrives = _its_seconds(bodies, nonnegative(cut.slot), cut.its_gap)
    cut.spare_seconds = cut.arrives - clears


@device_function
def must_give_way(route: Array, actor: Actor, bodies: Array, a: int, cut: ConflictZone) -> bool:
    """Whether an actor, whose body is `a`, has to wait before a cut that it has not yet entered."""
    b, speed = nonnegative(cut.slot), max(actor.speed, ZERO)
    its_way_out = cut.its_gap + TWO * (bodies[body.HALF_LENGTH, b] + bodies[body.HALF_WIDTH, a])
    reaches = seconds_to_cover(cut.gap, speed, PULLING_AWAY)
    has_passed = _its_seconds(bodies, b, its_way_out) < reaches
    is_coming = cut.spare_seconds < TIME_GAP and bodies[body.SPEED, b] > CRAWLING and not has_passed
    can_stop = braking_needed(speed, cut.gap + HALF) < GIVING_UP
    is_patient = not ZERO < bodies[body.RECENCY, a] < OUT_OF_PATIENCE
    return is_coming and can_stop and is_patient and _has_priority(route, actor, bodies, a, b, cut)


# Where other vehicles' paths cut an actor's route. The hazards forecast in time, so they miss a car
# that stands, or is still seconds away. A path is the arc that a vehicle is on now, whatever its
# speed. Nothing is known of its route.

PRIORITY, NEXT, ENTERED = range(len(PATH_SLOTS))
FIRST, LAST, ITS_FIRST = range(3)  # rows of the scratch: where a path cuts the route
COLUMNS, PER_CURVATURE = len(PATH), f32(1 / CURVATURE)
WINDOW = 20  # route points, from the actor's tail on
NEAR_LANE = f32(0.4)  # the nearness of another lane, at which a route point is in a junction
LONGEST_PATH, MOST_TURN = f32(75.0), f32(1.5)  # metres and radians
CURVATURE_NOISE = f32(0.004)  # 1/m
CLEARANCE = f32(0.6)  # metres beside a path
ALIGNED = f32(0.92)  # the cosine between the route and a path that runs along it
LONGEST_CUT = f32(8.0)  # metres of the route that count, of a path that joins it
PATH_GRADE = f32(0.05)  # a road may climb this much per metre and still be the actor's own level
RED_DELAY = f32(5.0)  # seconds later that one who faces a red light is taken to be able to arrive


@device_function
def _has_junction(route: Array, first: int, stop: int) -> bool:
    nearest = ZERO
    for point in range(first, stop, FIELDS):
        at = nonnegative(point)
        nearest = max(nearest, route[at + points.CROSSING], route[at + points.ONCOMING])
    return nearest > NEAR_LANE


@device_function
def _trace_paths(
    lane_ids: Vec, route: Array, first: int, stop: int, bodies: Array, a: int, b: int, found: Array
) -> Vec:
    """Find where the paths of one vector of bodies cut the route. Returns which do, at a junction.

    A cut is written to `found` as its first and last arc, and its distance along the path.
    """
    x, y = load(lane_ids, bodies, (body.X, b)), load(lane_ids, bodies, (body.Y, b))
    cos, sin = load(lane_ids, bodies, (body.COS, b)), load(lane_ids, bodies, (body.SIN, b))
    tail = ZERO - load(lane_ids, bodies, (body.HALF_LENGTH, b))
    half_width = load(lane_ids, bodies, (body.HALF_WIDTH, b)) + CLEARANCE
    curvature = load(lane_ids, bodies, (body.CURVATURE, b))
    curvature = curvature - minimum(maximum(curvature, -CURVATURE_NOISE), CURVATURE_NOISE)
    reach = MOST_TURN / maximum(abs(curvature), MOST_TURN / LONGEST_PATH)
    first_arc, last_arc = broadcast(lane_ids, FAR), broadcast(lane_ids, ZERO)
    its_first = broadcast(lane_ids, FAR)
    junction, outside_before = broadcast(lane_ids, ZERO), broadcast(lane_ids, ZERO)
    for point in range(first, stop, FIELDS):
        at = route[nonnegative(point) :]
        ahead, left = turn_back(at[points.X] - x, at[points.Y] - y, cos, sin)
        squared = ahead * ahead + left * left
        aside = abs(left - HALF * curvature * squared)
        rel_cos = cos * at[points.COS] + sin * at[points.SIN]
        outside = aside - half_width - abs(rel_cos) * bodies[body.HALF_WIDTH, a]
        inside = (outside < ZERO) & (ahead > tail) & (squared < reach * reach)
        inside = inside & (first_arc + LONGEST_CUT > at[points.ARC])
        if count_of(inside):
            share = outside / minimum(outside - maximum(outside_before, ZERO), f32(-1e-3))
            first_arc = minimum(first_arc, where(inside, at[points.ARC] - share * SPACING, FAR))
            last_arc = where(inside, at[points.ARC], last_arc)
            its_first = minimum(its_first, where(inside, ahead, FAR))
            other_lane = max(at[points.CROSSING], at[points.ONCOMING])
            junction = where(inside, maximum(junction, other_lane), junction)
        outside_before = outside
    store(found, (FIRST, 0), first_arc)
    store(found, (LAST, 0), last_arc)
    store(found, (ITS_FIRST, 0), its_first)
    return junction > NEAR_LANE


@device_function
def _offer(cuts: Array, slot: int, urgency: float) -> None:
    """Put the candidate, which is kept after the slots, into a slot if it is the most urgent."""
    source, target = cuts[len(cuts) - 1], cuts[slot]
    if urgency > target.urgency:
        target.urgency, target.slot = urgency, source.slot
        target.gap, target.clear_gap = source.gap, source.clear_gap
        target.its_gap, target.arrives = source.its_gap, source.arrives
        target.spare_seconds = source.spare_seconds
        target.faces_red, target.faces_sign = source.faces_red, source.faces_sign


@device_function
def _assess(
    bank: Bank,
    world: World,
    spec: Spec,
    route: Array,
    actor: Actor,
    rooms: Rooms,
    bodies: Array,
    a: int,
    b: int,
    found: Array,
    lane: int,
    cuts: Array,
) -> None:
    """Offer the cut of body `b`, which is in `lane` of `found`, to the slot that it could fill."""
    cut, first_arc = cuts[len(cuts) - 1], found[FIRST, lane]
    half_length, its_half_length = bodies[body.HALF_LENGTH, a], bodies[body.HALF_LENGTH, b]
    cut.slot = b
    cut.gap = first_arc - actor.arc - half_length
    cut.clear_gap = found[LAST, lane] - actor.arc + half_length + ONE
    cut.its_gap = found[ITS_FIRST, lane] - its_half_length - bodies[body.HALF_WIDTH, a]
    cos, sin = field_at(route, first_arc, points.COS), field_at(route, first_arc, points.SIN)
    rel_cos = cos * bodies[body.COS, b] + sin * bodies[body.SIN, b]
    is_lead = rel_cos > ALIGNED and cut.its_gap < ZERO
    is_follower = rel_cos > SAME_WAY and cut.gap < -half_length
    if is_lead or is_follower or cut.clear_gap < ONE:
        return
    time_cut(route, actor, bodies, first_arc, cut)
    look_for_its_line(bank, world, spec, bodies, cut)
    could_arrive = seconds_to_cover(cut.its_gap, bodies[body.SPEED, b], PULLING_AWAY)
    could_arrive += RED_DELAY if cut.faces_red else ZERO
    if cut.gap < -HALF:
        _offer(cuts, ENTERED, ONE / (ONE + could_arrive))
        return
    if rel_cos < ALIGNED:
        rooms.waiting_room = min(rooms.waiting_room, room_before_path(actor, rooms, cut))
    if must_give_way(route, actor, bodies, a, cut):
        _offer(cuts, PRIORITY, ONE / (TWO + cut.gap))
    else:
        reaches = seconds_to_cover(cut.gap, max(actor.speed, ZERO), PULLING_AWAY)
        _offer(cuts, NEXT, ONE / (ONE + could_arrive + reaches))


@device_function
def find_cuts(
    lane_ids: Vec,
    bank: Bank,
    world: World,
    spec: Spec,
    route: Array,
    actor: Actor,
    rooms: Rooms,
    bodies: Array,
    a: int,
    found: Array,
    cuts: Array,
) -> None:
    """Fill an actor's path slots and waiting room from its world. `found` is scratch."""
    for slot in range(len(cuts)):
        cuts[slot].urgency = ZERO
    rooms.waiting_room = FAR
    first = point_at(len(route) // FIELDS, actor.arc - bodies[body.HALF_LENGTH, a])
    stop = min(first + WINDOW * FIELDS, len(route))
    if not _has_junction(route, first, stop):
        return
    sight = LONGEST_PATH + HALF * f32(WINDOW) * SPACING
    for b in range(0, spec.slots, width(lane_ids)):
        dx = load(lane_ids, bodies, (body.X, b)) - actor.x
        dy = load(lane_ids, bodies, (body.Y, b)) - actor.y
        drives = load(lane_ids, bodies, (body.RECENCY, b)) * load(
            lane_ids, bodies, (body.IS_VEHICLE, b)
        )
        rise = abs(load(lane_ids, bodies, (body.BOTTOM, b)) - bodies[body.BOTTOM, a])
        near = (dx * dx + dy * dy < sight * sight) & (drives > ZERO) & (lane_ids + b != a)
        near = near & (rise < SAME_LEVEL + PATH_GRADE * (abs(dx) + abs(dy)))
        if not count_of(near):
            continue
        others = bits_of(near & _trace_paths(lane_ids, route, first, stop, bodies, a, b, found))
        while others:
            lane = nonnegative(lowest_bit(lane_ids, others))
            _assess(
                bank,
                world,
                spec,
                route,
                actor,
                rooms,
                bodies,
                a,
                nonnegative(b + lane),
                found,
                lane,
                cuts,
            )
            others &= others - 1


@device_function
def observe_paths(cuts: Array, actor: Actor, bodies: Array, a: int, values: Array) -> None:
    """Write the group `paths`, slot after slot."""
    for slot in range(len(cuts) - 1):
        cut, out = cuts[slot], values[slot * COLUMNS : (slot + 1) * COLUMNS]
        if cut.urgency == ZERO:
            clear_row(out)
            continue
        b = cut.slot
        rel_cos, rel_sin = to_frame(bodies, a, bodies[body.COS, b], bodies[body.SIN, b])
        out[0] = nearness(cut.gap)
        out[1] = min(braking_needed(actor.speed, cut.gap) * PER_ACCELERATION, ONE)
        out[2] = nearness(cut.clear_gap)
        out[3] = nearness(cut.its_gap)
        out[4] = ONE / (ONE + cut.arrives * PER_FORECAST * TWO)
        out[5] = clip(cut.spare_seconds * PER_FORECAST)
        out[6] = min(bodies[body.SPEED, b] * PER_SPEED, ONE)
        out[7] = clip(bodies[body.ACCELERATION, b] * PER_ACCELERATION)
        out[8], out[9] = clip(rel_cos), clip(rel_sin)
        out[10] = clip(bodies[body.CURVATURE, b] * PER_CURVATURE)
        out[11] = bodies[body.RECENCY, b]
        out[12], out[13] = f32(cut.faces_red), f32(cut.faces_sign)
