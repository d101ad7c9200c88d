"""What lies on an actor's route, beside it and behind, and what is about to cross it."""

from collections.abc import Callable
from typing import Any

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL, box_gap
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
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
from milemark.jit.teams import Team, barrier
from milemark.routes import points
from milemark.sim.frames import FAR, turn_back
from milemark.sim.memory.tables import Actor, Hazard, Pool
from milemark.sim.observation import FORECAST, HAZARD_SLOTS
from milemark.sim.observe.forecast import (
    RelativePlace,
    Window,
    place_on_route,
    place_to_come,
    reaches,
    route_window,
)
from milemark.sim.observe.passes import Viewer
from milemark.sim.observe.risks import (
    AHEAD,
    BEHIND,
    RISKY_GAP,
    SPANS,
    add_risks,
    begin_risks,
    least_distance,
    write_risks,
)
from milemark.sim.observe.sensors import HazardScratch, SensorBuffers
from milemark.sim.tasks.route import pace_of

LEAD, FOLLOWER, LEFT, RIGHT, CROSSING, SECOND_CROSSING = range(len(HAZARD_SLOTS))
ARC, ASIDE, COS, SIN = range(4)  # rows of HazardScratch.placed
HORIZON = f32(FORECAST)
IN_THE_WAY = f32(0.2)  # metres between sides
BESIDE = f32(3.0)  # metres between sides, at most
REAR_SIGHT = f32(30.0)  # metres


@device_function
def _note_conflict(
    other: Hazard, began: Vec, seconds: Vec, before: tuple[Vec, Vec], after: RelativePlace
) -> float:
    """Note when a body is in the actor's way during some spans of time, and the least gap to it.

    It is `before` metres ahead and aside as they begin. Returns the greatest gap, or -FAR.
    """
    ahead, aside = before
    moved, drift = after.ahead - ahead, after.aside - aside
    inverse = ONE / where(abs(drift) > f32(1e-4), drift, f32(1e-4))
    middle, half_span = (ZERO - aside) * inverse, (after.wide + IN_THE_WAY) * abs(inverse)
    first, last = maximum(middle - half_span, ZERO), minimum(half_span + middle, ONE)
    inside = first <= last
    if not count_of(inside):
        return -FAR
    if other.enters == FAR:
        other.enters = first_where(began + first * seconds, inside)
        other.conflict_speed = first_where(moved / seconds, inside)
    other.leaves = max_of(where(inside, began + last * seconds, ZERO))
    gap = ahead - after.long
    least_gap = min_of(where(inside, gap + minimum(first * moved, last * moved), FAR))
    other.conflict_gap = min(other.conflict_gap, least_gap)
    greatest_gap: float = max_of(where(inside, gap + maximum(first * moved, last * moved), -FAR))
    return greatest_gap


@device_function
def _foresee(
    lane_ids: Vec,
    route: Array,
    window: Window,
    actor: Actor,
    bodies: Array,
    a: int,
    now: RelativePlace,
    sensors: SensorBuffers,
    scratch: HazardScratch,
    other: Hazard,
) -> float:
    """Add the risks from another, and note their conflict. Returns its greatest gap, or -FAR."""
    b, side = nonnegative(other.slot), AHEAD if other.is_ahead else BEHIND
    other.enters, other.leaves, greatest_gap = FAR, ZERO, -FAR
    other.conflict_gap, other.conflict_speed = FAR, ZERO
    last_ahead, last_aside = now.ahead, now.aside
    for span in range(0, SPANS, width(lane_ids)):
        began = load(lane_ids, sensors.forecast_moments, (span,))
        ended = load(lane_ids, sensors.forecast_moments, (span + 1,))
        after = place_to_come(lane_ids, route, window, actor, bodies, a, b, now, ended)
        ahead, aside = shifted(last_ahead, after.ahead), shifted(last_aside, after.aside)
        side_gap = least_distance(aside, after.aside) - after.wide
        if count_of(side_gap < RISKY_GAP):
            add_risks(lane_ids, scratch, side, span, ahead, after, side_gap)
        if count_of(side_gap < IN_THE_WAY):
            gap = _note_conflict(other, began, ended - began, (ahead, aside), after)
            greatest_gap = max(greatest_gap, gap)
        last_ahead, last_aside = last_of(after.ahead), last_of(after.aside)
    return greatest_gap


@device_function
def _copy(source: Hazard, target: Hazard) -> None:
    target.urgency, target.slot, target.is_ahead = source.urgency, source.slot, source.is_ahead
    target.is_vehicle = source.is_vehicle
    target.gap, target.aside, target.side_gap = source.gap, source.aside, source.side_gap
    target.rel_cos, target.rel_sin = source.rel_cos, source.rel_sin
    target.along_speed, target.across_speed = source.along_speed, source.across_speed
    target.enters, target.leaves = source.enters, source.leaves
    target.conflict_gap, target.conflict_speed = source.conflict_gap, source.conflict_speed


@device_function
def _is_more_urgent(one: Hazard, other: Hazard) -> bool:
    """Of two that are equally urgent the lower slot wins, so the order of offers is no matter."""
    return one.urgency > other.urgency or (one.urgency == other.urgency and one.slot < other.slot)


@device_function
def _enter(hazards: Array, slot: int, candidate: Hazard) -> None:
    """Put a candidate into a slot if it is the most urgent. CROSSING overflows into the next."""
    if slot == CROSSING and _is_more_urgent(candidate, hazards[CROSSING]):
        _copy(hazards[CROSSING], hazards[SECOND_CROSSING])
    elif slot == CROSSING:
        slot = SECOND_CROSSING
    if _is_more_urgent(candidate, hazards[slot]):
        _copy(candidate, hazards[slot])


@device_function
def _offer(hazards: Array, slot: int, urgency: float) -> None:
    """Enter the candidate that is kept after the slots."""
    candidate = hazards[len(hazards) - 1]
    candidate.urgency = urgency
    _enter(hazards, slot, candidate)


@device_function
def _pool_hazards(team: Team, own: Array, hazards: Array) -> None:
    """Enter each member's hazards among the actor's. The first member's are those already."""
    for turn in range(1, team.size):
        barrier(team)
        for slot in range(len(own) - 1 if turn == team.place else 0):
            if own[slot].urgency > ZERO:
                _enter(hazards, min(slot, CROSSING), own[slot])
    barrier(team)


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
    lane_ids: Vec,
    route: Array,
    window: Window,
    sight: float,
    actor: Actor,
    bodies: Array,
    a: int,
    b: int,
    lane: int,
    sensors: SensorBuffers,
    scratch: HazardScratch,
) -> None:
    """Take body `b` into the hazards and risks. Its present place is in `lane` of the scratch."""
    placed, hazards = scratch.placed, scratch.hazards
    other = hazards[len(hazards) - 1]
    ahead, cos, sin = placed[ARC, lane], placed[COS, lane], placed[SIN, lane]
    other.slot, other.aside = b, placed[ASIDE, lane]
    other.is_ahead = ahead > ZERO
    other.is_vehicle = bodies[body.IS_VEHICLE, b] != ZERO
    other.rel_cos, other.rel_sin = turn_back(bodies[body.COS, b], bodies[body.SIN, b], cos, sin)
    other.along_speed, other.across_speed = turn_back(
        bodies[body.VX, b], bodies[body.VY, b], cos, sin
    )
    long, wide = reaches(bodies, a, b, other.rel_cos, other.rel_sin)
    other.gap, other.side_gap = abs(ahead) - long, abs(other.aside) - wide
    if other.gap < -ONE and other.side_gap < BESIDE:  # alongside, where the boxes' angles matter
        other.side_gap = box_gap(bodies, a, b)
    now = RelativePlace(ahead, other.aside, long, wide)
    greatest_gap = _foresee(lane_ids, route, window, actor, bodies, a, now, sensors, scratch, other)
    _rank(hazards, pace_of(actor), greatest_gap, sight)


@device_function
def _place_bodies(
    lane_ids: Vec,
    route: Array,
    window: Window,
    sight: float,
    actor: Actor,
    bodies: Array,
    a: int,
    first: int,
    placed: Array,
) -> int:
    """Place a vector of bodies on the route. Returns a bit for each that could be a hazard."""
    x, y = load(lane_ids, bodies, (body.X, first)), load(lane_ids, bodies, (body.Y, first))
    travel = load(lane_ids, bodies, (body.SPEED, first)) * HORIZON
    dx, dy, reach = x - actor.x, y - actor.y, travel + (sight + f32(5.0))
    near = (dx * dx + dy * dy < reach * reach) & (lane_ids + first != a)
    if not count_of(near):
        return 0
    ahead, aside, place = place_on_route(lane_ids, route, window, actor, x, y)
    cos, sin = gather(route, points.COS, place), gather(route, points.SIN, place)
    across = load(lane_ids, bodies, (body.VY, first)) * cos
    across = across - load(lane_ids, bodies, (body.VX, first)) * sin
    nearing = maximum(where(aside > ZERO, ZERO - across, across), ZERO) * HORIZON
    turning = minimum(abs(load(lane_ids, bodies, (body.YAW_RATE, first))) * TWO, ONE) * travel
    room = load(lane_ids, bodies, (body.RADIUS, first)) + (BESIDE + ONE)
    rise = abs(load(lane_ids, bodies, (body.BOTTOM, first)) - gather(route, points.Z, place))
    near = near & (abs(aside) < room + nearing * f32(1.3) + turning)
    near = near & (ahead > ZERO - minimum(travel, REAR_SIGHT) - room - room)
    near = near & (rise <= abs(aside) * f32(0.15) + (SAME_LEVEL + HALF))
    store(placed, (ARC, 0), ahead)
    store(placed, (ASIDE, 0), aside)
    store(placed, (COS, 0), cos)
    store(placed, (SIN, 0), sin)
    return bits_of(near)


@device_function
def scratch_alone(sensors: SensorBuffers, t: int, hazards: Array) -> HazardScratch:
    """Return the scratch of thread `t`, which finds an actor's `hazards` by itself."""
    return HazardScratch(hazards, sensors.placed[t], sensors.travel[t], sensors.closest[t])


def hazard_finder(note: Callable[..., None]) -> Callable[..., None]:
    """Return the device function that finds an actor's hazards, and shows each one to `note`."""

    @device_function
    def find_hazards(
        lane_ids: Vec,
        team: Team,
        pool: Pool,
        sensors: SensorBuffers,
        scratch: HazardScratch,
        me: Viewer,
        notes: Any,
    ) -> None:
        """Fill an actor's hazards and risks. The first member's `scratch` holds the former."""
        route, actor, bodies, a, own = me.route, me.actor, me.bodies, me.a, scratch.hazards
        for slot in range(len(own)):
            own[slot].urgency = ZERO
        begin_risks(lane_ids, sensors, scratch, pace_of(actor))
        window, sight = route_window(route, actor)
        stride = team.size * width(lane_ids)
        first, others = team.place * width(lane_ids) - stride, 0
        while True:
            # Each member first finds a body of its own, so that a warp's lanes assess together.
            while not others and first + stride < me.spec.slots:
                first = nonnegative(first + stride)
                others = _place_bodies(
                    lane_ids, route, window, sight, actor, bodies, a, first, scratch.placed
                )
            if not others:
                break
            lane = nonnegative(lowest_bit(lane_ids, others))
            b = nonnegative(first + lane)
            _assess(lane_ids, route, window, sight, actor, bodies, a, b, lane, sensors, scratch)
            note(own[len(own) - 1], sight, actor, bodies, notes)
            others &= others - 1
        write_risks(lane_ids, team, sensors, scratch, pool.risks[me.number])
        _pool_hazards(team, own, pool.hazards[me.number])

    return find_hazards
