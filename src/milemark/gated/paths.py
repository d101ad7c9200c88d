"""Where other vehicles' paths cut an actor's route.

The hazards forecast in time, so they miss a car that stands, or is still seconds away. A path is
the arc that a vehicle is on now, whatever its speed. Nothing is known of its route.
"""

from milemark.base.arrays import Array
from milemark.gated.keeping_clear import room_before_path
from milemark.gated.layout import CURVATURE, PATH, PATH_SLOTS, Rooms
from milemark.gated.priority import (
    PULLING_AWAY,
    look_for_its_line,
    must_give_way,
    seconds_to_cover,
    time_cut,
)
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
from milemark.sim.observe.hazard_groups import PER_FORECAST
from milemark.sim.observe.route import clear_row, nearness
from milemark.sim.tasks.route import SAME_WAY, braking_needed, field_at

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
MAX_GRADE = f32(0.05)  # a road may climb this much per metre and still be the actor's own level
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
    iota: Vec, route: Array, first: int, stop: int, bodies: Array, a: int, b: int, found: Array
) -> Vec:
    """Find where the paths of one vector of bodies cut the route. Returns which do, at a junction.

    A cut is written to `found` as its first and last arc, and its distance along the path.
    """
    x, y = load(iota, bodies, (body.X, b)), load(iota, bodies, (body.Y, b))
    cos, sin = load(iota, bodies, (body.COS, b)), load(iota, bodies, (body.SIN, b))
    tail = ZERO - load(iota, bodies, (body.HALF_LENGTH, b))
    half_width = load(iota, bodies, (body.HALF_WIDTH, b)) + CLEARANCE
    curvature = load(iota, bodies, (body.CURVATURE, b))
    curvature = curvature - minimum(maximum(curvature, -CURVATURE_NOISE), CURVATURE_NOISE)
    reach = MOST_TURN / maximum(abs(curvature), MOST_TURN / LONGEST_PATH)
    first_arc, last_arc = broadcast(iota, FAR), broadcast(iota, ZERO)
    its_first = broadcast(iota, FAR)
    junction, outside_before = broadcast(iota, ZERO), broadcast(iota, ZERO)
    for point in range(first, stop, FIELDS):
        at = route[nonnegative(point) :]
        ahead, left = turn_back(at[points.X] - x, at[points.Y] - y, cos, sin)
        squared = ahead * ahead + left * left
        aside = abs(left - HALF * curvature * squared)
        facing = cos * at[points.COS] + sin * at[points.SIN]
        outside = aside - half_width - abs(facing) * bodies[body.HALF_WIDTH, a]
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
    facing = cos * bodies[body.COS, b] + sin * bodies[body.SIN, b]
    is_lead = facing > ALIGNED and cut.its_gap < ZERO
    is_follower = facing > SAME_WAY and cut.gap < -half_length
    if is_lead or is_follower or cut.clear_gap < ONE:
        return
    time_cut(route, actor, bodies, first_arc, cut)
    look_for_its_line(bank, world, spec, bodies, cut)
    could_arrive = seconds_to_cover(cut.its_gap, bodies[body.SPEED, b], PULLING_AWAY)
    could_arrive += RED_DELAY if cut.faces_red else ZERO
    if cut.gap < -HALF:
        _offer(cuts, ENTERED, ONE / (ONE + could_arrive))
        return
    if facing < ALIGNED:
        rooms.waiting_room = min(rooms.waiting_room, room_before_path(actor, rooms, cut))
    if must_give_way(route, actor, bodies, a, cut):
        _offer(cuts, PRIORITY, ONE / (TWO + cut.gap))
    else:
        reaches = seconds_to_cover(cut.gap, max(actor.speed, ZERO), PULLING_AWAY)
        _offer(cuts, NEXT, ONE / (ONE + could_arrive + reaches))


@device_function
def find_cuts(
    iota: Vec,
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
    for b in range(0, spec.slots, width(iota)):
        dx = load(iota, bodies, (body.X, b)) - actor.x
        dy = load(iota, bodies, (body.Y, b)) - actor.y
        drives = load(iota, bodies, (body.RECENCY, b)) * load(iota, bodies, (body.IS_VEHICLE, b))
        rise = abs(load(iota, bodies, (body.BOTTOM, b)) - bodies[body.BOTTOM, a])
        near = (dx * dx + dy * dy < sight * sight) & (drives > ZERO) & (iota + b != a)
        near = near & (rise < SAME_LEVEL + MAX_GRADE * (abs(dx) + abs(dy)))
        if not count_of(near):
            continue
        others = bits_of(near & _trace_paths(iota, route, first, stop, bodies, a, b, found))
        while others:
            lane = nonnegative(lowest_bit(iota, others))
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
        facing, slant = to_frame(bodies, a, bodies[body.COS, b], bodies[body.SIN, b])
        out[0] = nearness(cut.gap)
        out[1] = min(braking_needed(actor.speed, cut.gap) * PER_ACCELERATION, ONE)
        out[2] = nearness(cut.clear_gap)
        out[3] = nearness(cut.its_gap)
        out[4] = ONE / (ONE + cut.arrives * PER_FORECAST * TWO)
        out[5] = clip(cut.spare_seconds * PER_FORECAST)
        out[6] = min(bodies[body.SPEED, b] * PER_SPEED, ONE)
        out[7] = clip(bodies[body.ACCELERATION, b] * PER_ACCELERATION)
        out[8], out[9] = clip(facing), clip(slant)
        out[10] = clip(bodies[body.CURVATURE, b] * PER_CURVATURE)
        out[11] = bodies[body.RECENCY, b]
        out[12], out[13] = f32(cut.faces_red), f32(cut.faces_sign)
