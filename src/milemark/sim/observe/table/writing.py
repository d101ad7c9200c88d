"""The pass that fills the manoeuvre table. docs/driver.md says what its columns mean."""

from typing import Any

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, kernel, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    broadcast,
    count_of,
    load,
    lowest_bit,
    maximum,
    minimum,
    sqrt,
    store,
    where,
    width,
)
from milemark.jit.teams import ALONE, Team, barrier, share_of
from milemark.routes import points
from milemark.sim import observation
from milemark.sim.backends.cpu_passes import for_each_world
from milemark.sim.backends.pass_spec import Pass
from milemark.sim.dynamics import curvature_limit
from milemark.sim.frames import DT, FAR, Pose, clip, length, pose_of, to_frame
from milemark.sim.memory import tables
from milemark.sim.memory.tables import Bank, Pool
from milemark.sim.observation import (
    FIRST_REAR_RISK,
    FIRST_RISK,
    TABLE_COLUMN,
    TABLE_SLOTS,
    Observation,
)
from milemark.sim.observe.ego import PER_ACCELERATION, PER_MARGIN, PER_SECOND, PER_SPEED
from milemark.sim.observe.passes import Viewer, for_one_actor, takes_part
from milemark.sim.observe.perception import bodies_seen
from milemark.sim.observe.sensors import SensorBuffers
from milemark.sim.observe.table import movers
from milemark.sim.observe.table.courses import GRADE
from milemark.sim.observe.table.obstacles import meet_box, meet_edges, reach_of
from milemark.sim.observe.table.paths import SPEEDING_UP, Start, lay_paths, pace_paths, start_of
from milemark.sim.observe.table.scratch import METRES, RATES, TableScratch, make_scratch, scratch_of
from milemark.sim.observe.table.stalls import STANDING, is_stall
from milemark.sim.tasks import route as task
from milemark.sim.tasks.law import BLOCKING_SHARE, place_of

OFFSET, SHIFT, STEER, SPEED, LIMIT_MARGIN, BEND_MARGIN = range(TABLE_COLUMN["line"])
LINE, EDGE, STOOD, STOPPING, STALL, STALL_END, ONCOMING = range(
    TABLE_COLUMN["line"], TABLE_COLUMN["line_braking"]
)
LINE_BRAKING, BRAKING, SQUEEZE, WRONG_WAY, JUNCTION, ACROSS, WAITED, TEMPER = range(
    TABLE_COLUMN["line_braking"], FIRST_RISK
)
PER_OFFSET, NEAR_GAP = f32(1 / observation.OFFSET), f32(observation.NEAR_GAP)
FURTHEST_OFFSET = f32(3.6)  # metres that the last slot holds, at most
PREVIEW_SECONDS = f32(0.8)  # ahead, at which the speed margins are read
ONCOMING_SIGHT = f32(250.0)  # metres
PASSING_GAP = f32(0.8)  # metres beside one who is slow, or oncoming
CREEPING = f32(0.12)  # m/s from which one on foot or a bicycle has a forecast, though it stands
JUNCTION_POINTS = 10
GOLDEN = f32(0.618034)  # its multiples spread evenly, so no two drivers have one temper


@device_function
def _lower(lane_ids: Vec, found: Array, column: int, values: Vec) -> None:
    store(found, (column, 0), minimum(load(lane_ids, found, (column, 0)), values))


@device_function
def _raise(lane_ids: Vec, found: Array, column: int, values: Vec) -> None:
    store(found, (column, 0), maximum(load(lane_ids, found, (column, 0)), values))


@device_function
def _note_box(
    lane_ids: Vec, me: Viewer, start: Start, pose: Pose, free: Vec, column: int, found: Array
) -> None:
    """Lower a column to the metres before a box, and note how it lies if it is the nearest."""
    is_nearest = free < minimum(
        load(lane_ids, found, (STOOD, 0)), load(lane_ids, found, (STOPPING, 0))
    )
    if count_of(is_nearest):
        arc, _ = points.locate(me.route, start.arc, pose[0], pose[1])
        _, _, cos, sin = points.pose_at(me.route, arc)
        across = min(max(TWO * (ONE - pose[2] * cos - pose[3] * sin), ZERO), ONE)
        store(found, (ACROSS, 0), where(is_nearest, across, load(lane_ids, found, (ACROSS, 0))))
    _lower(lane_ids, found, column, free)


@device_function
def _size_of(bodies: Array, b: int) -> tuple[float, float]:
    return bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]


@device_function
def _are_moving(lane_ids: Vec, bodies: Array, b: int) -> Vec:
    is_vehicle = load(lane_ids, bodies, (body.IS_VEHICLE, b)) != ZERO
    least = where(is_vehicle, broadcast(lane_ids, STANDING), CREEPING)
    return load(lane_ids, bodies, (body.SPEED, b)) >= least


@device_function
def _others_within(lane_ids: Vec, me: Viewer, start: Start, b: int, metres: float) -> Vec:
    """Return which of a vector of bodies, but for the actor, paths of this length could reach."""
    dx = load(lane_ids, me.bodies, (body.X, b)) - start.x
    dy = load(lane_ids, me.bodies, (body.Y, b)) - start.y
    reach = load(lane_ids, me.bodies, (body.RADIUS, b)) + (metres + reach_of(start))
    return (dx * dx + dy * dy < reach * reach) & (lane_ids + b != me.a)


@device_function
def _add_standing(
    lane_ids: Vec,
    team: Team,
    me: Viewer,
    start: Start,
    phase: int,
    count: int,
    scratch: TableScratch,
) -> None:
    bodies, found, sight = me.bodies, scratch.found, scratch.stations[METRES, count - 1]
    for slot in range(0, me.spec.slots, width(lane_ids)):
        first = nonnegative(slot)
        stands = load(lane_ids, bodies, (body.SPEED, first)) < STANDING
        near = bits_of(stands & _others_within(lane_ids, me, start, first, sight))
        while near:
            b = nonnegative(first + lowest_bit(lane_ids, near))
            near &= near - 1
            pose, size, bottom = pose_of(bodies, b), _size_of(bodies, b), bodies[body.BOTTOM, b]
            free, clear, squeeze = meet_box(
                lane_ids, team, start, count, scratch, pose, size, bottom
            )
            _note_box(lane_ids, me, start, pose, free, STOOD, found)
            _raise(lane_ids, found, SQUEEZE, squeeze)
            if count_of(free < FAR) and is_stall(me, phase, b):
                _lower(lane_ids, found, STALL, free)
                _raise(lane_ids, found, STALL_END, clear)


@device_function
def _add_mover(
    lane_ids: Vec, team: Team, me: Viewer, start: Start, b: int, count: int, scratch: TableScratch
) -> None:
    """Take in a moving body's stopping place, and its risk to each manoeuvre."""
    bodies, found, forecast = me.bodies, scratch.found, scratch.forecasts[b]
    size = _size_of(bodies, b)
    is_behind, follows = movers.position_of(start, forecast, size[1])
    if not is_behind:
        place, bottom = movers.resting_pose(forecast), bodies[body.BOTTOM, b]
        free, _, _ = meet_box(lane_ids, team, start, count, scratch, place, size, bottom)
        _note_box(lane_ids, me, start, place, free, STOPPING, found)
    moments = movers.moments_near(lane_ids, team, start, bodies, b, scratch)
    free = minimum(load(lane_ids, found, (STOOD, 0)), load(lane_ids, found, (EDGE, 0)))
    first = FIRST_REAR_RISK if follows else FIRST_RISK
    for number in share_of(team, range(RATES if moments[0] < moments[1] else 0)):
        k = nonnegative(number)
        risk = movers.risk_from(lane_ids, team, start, bodies, b, scratch, k, moments, free)
        store(found, (first + k, 0), minimum(load(lane_ids, found, (first + k, 0)) + risk, ONE))


@device_function
def _passing_speed(me: Viewer, start: Start, metres: Vec) -> Vec:
    """Return the mean speed over so many metres, of an actor that speeds up to pass something."""
    reached = sqrt(metres * (TWO * SPEEDING_UP) + start.speed * start.speed)
    top = max(me.actor.desired_speed, start.speed)
    return maximum(minimum((reached + start.speed) * HALF, top), ONE)


@device_function
def _may_be_slow_or_oncoming(me: Viewer, start: Start, b: int, sight: float) -> bool:
    bodies = me.bodies
    rise = abs(bodies[body.BOTTOM, b] - bodies[body.BOTTOM, me.a])
    metres = length(bodies[body.X, b] - start.x, bodies[body.Y, b] - start.y)
    rel_cos = to_frame(bodies, me.a, bodies[body.VX, b], bodies[body.VY, b])[0] * me.actor.way
    is_small = bodies[body.IS_VEHICLE, b] == ZERO and metres < sight
    return bool((is_small or rel_cos < ZERO) and rise < TWO + GRADE * metres)


@device_function
def _add_slow_and_oncoming(
    lane_ids: Vec, me: Viewer, start: Start, b: int, target: Vec, found: Array
) -> None:
    """Take in a mover along the route: one on foot or a bicycle is a stall that moves."""
    bodies = me.bodies
    ahead, offset, across, pace = place_of(me.route, me.actor, bodies, me.a, b)
    ahead -= start.arc - me.actor.arc
    lengths = start.half_length + bodies[body.HALF_LENGTH, b]
    if ahead < -lengths or abs(pace) < task.SAME_WAY * bodies[body.SPEED, b]:
        return
    in_the_way = abs(target - offset) < across + PASSING_GAP
    gap = max(ahead - lengths, ZERO)
    speed = _passing_speed(me, start, gap)
    if bodies[body.IS_VEHICLE, b] == ZERO and pace < BLOCKING_SHARE * me.actor.desired_speed:
        speed = max(speed, HALF * (start.speed + me.actor.desired_speed))
        passed = (ahead + lengths) * speed / max(speed - pace, ONE)
        _lower(lane_ids, found, STALL, where(in_the_way, gap, FAR))
        _raise(lane_ids, found, STALL_END, where(in_the_way, passed, ZERO))
    elif pace < ZERO:
        speed = _passing_speed(me, start, HALF * gap)
        _lower(lane_ids, found, ONCOMING, where(in_the_way, gap * speed / (speed - pace), FAR))


@device_function
def _add_movers(
    lane_ids: Vec,
    team: Team,
    me: Viewer,
    start: Start,
    count: int,
    target: Vec,
    scratch: TableScratch,
) -> None:
    bodies, sight = me.bodies, scratch.stations[METRES, count - 1]
    for slot in range(0, me.spec.slots, width(lane_ids)):
        first = nonnegative(slot)
        in_sight = _others_within(lane_ids, me, start, first, ONCOMING_SIGHT)
        near = bits_of(_are_moving(lane_ids, bodies, first) & in_sight)
        while near:
            b = nonnegative(first + lowest_bit(lane_ids, near))
            near &= near - 1
            if movers.is_in_reach(me.actor, start.seconds, bodies, b):
                _add_mover(lane_ids, team, me, start, b, count, scratch)
            if _may_be_slow_or_oncoming(me, start, b, sight):
                _add_slow_and_oncoming(lane_ids, me, start, b, target, scratch.found)


@device_function
def _braking_for(start: Start, metres: Vec, step_seconds: float) -> Vec:
    """Return the braking, as observed, that stops within so many metres after one more step."""
    speed = max(start.speed, ZERO)
    room = maximum(metres - speed * step_seconds, f32(0.2))
    return where(
        metres < f32(1e4), minimum(HALF * speed * speed * PER_ACCELERATION / room, ONE), ZERO
    )


@device_function
def _describe_route(lane_ids: Vec, me: Viewer, start: Start, target: Vec, found: Array) -> None:
    """Write the columns that do not depend on others."""
    route, preview = me.route, start.arc + PREVIEW_SECONDS * max(start.speed, ZERO)
    limit = task.lawful_speed(route, me.actor, preview)
    bend = task.field_at(route, preview, points.BEND_SPEED)
    junction, left, right = ZERO, FAR, FAR
    for point in range(JUNCTION_POINTS):
        arc = start.arc + f32(point) * points.SPACING
        junction = max(junction, task.field_at(route, arc, points.CROSSING))
        left = min(left, task.field_at(route, arc, points.LEFT_BORDER))
        right = min(right, task.field_at(route, arc, points.RIGHT_BORDER))
    beyond = maximum(target - left, ZERO - target - right) + start.half_width
    store(found, (OFFSET, 0), target * PER_OFFSET)
    store(found, (SHIFT, 0), minimum(abs(target - start.offset) * PER_OFFSET, ONE))
    store(found, (SPEED, 0), broadcast(lane_ids, clip(start.speed * PER_SPEED)))
    store(found, (LIMIT_MARGIN, 0), broadcast(lane_ids, clip((limit - start.speed) * PER_MARGIN)))
    store(found, (BEND_MARGIN, 0), broadcast(lane_ids, clip((bend - start.speed) * PER_MARGIN)))
    store(found, (WRONG_WAY, 0), minimum(maximum(beyond * (HALF / start.half_width), ZERO), ONE))
    store(found, (JUNCTION, 0), broadcast(lane_ids, junction))
    store(found, (WAITED, 0), broadcast(lane_ids, min(me.actor.waited * PER_SECOND, ONE)))
    turns = f32(me.a) * GOLDEN + HALF
    store(found, (TEMPER, 0), broadcast(lane_ids, TWO * (turns - f32(int(turns))) - ONE))


@device_function
def _scale_distances(lane_ids: Vec, start: Start, step_seconds: float, found: Array) -> None:
    """Turn the distances into nearnesses, and write the braking that the nearest needs."""
    nearest = minimum(load(lane_ids, found, (EDGE, 0)), load(lane_ids, found, (STOOD, 0)))
    nearest = minimum(nearest, load(lane_ids, found, (STOPPING, 0)))
    store(found, (BRAKING, 0), _braking_for(start, nearest, step_seconds))
    store(
        found, (LINE_BRAKING, 0), _braking_for(start, load(lane_ids, found, (LINE, 0)) + ONE, ZERO)
    )
    has_stall = load(lane_ids, found, (STALL, 0)) < FAR
    store(found, (STALL_END, 0), where(has_stall, load(lane_ids, found, (STALL_END, 0)), FAR))
    for column in range(LINE, ONCOMING + 1):
        metres = load(lane_ids, found, (column, 0))
        nearness = HALF * NEAR_GAP / maximum(metres + NEAR_GAP, HALF * NEAR_GAP)
        store(found, (column, 0), where(metres < f32(1e4), nearness, ZERO))


@device_function
def foresee(
    lane_ids: Vec,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    w: int,
    viewers: range,
    b: int,
    moments: Array,
    course: Array,
    forecasts: Array,
) -> None:
    """Write body `b`'s forecast if any of world `w`'s actors `viewers`, who see alike, needs it."""
    world, delay = pool.worlds[w], f32(sensors.delay) * DT
    spec = bank.specs[world.spec]
    actor_spec = bank.actor_specs[spec.first_actor_spec + viewers.start]
    bodies, _ = bodies_seen(pool, actor_spec, w, nonnegative(world.first_actor + viewers.start))
    is_needed = False
    for i in range(viewers.start, viewers.stop if _are_moving(0, bodies, b) else 0):
        if takes_part(bank, pool, sensors.role, w, nonnegative(i)):
            actor = pool.actors[nonnegative(world.first_actor + i)]
            is_own = bank.actor_specs[spec.first_actor_spec + i].slot == b
            is_needed = not is_own and movers.is_in_reach(actor, delay, bodies, b)
            if is_needed:
                break
    if is_needed:
        grids, lanes = bank.grids, nonnegative(spec.first_grid + tables.ROAD)
        movers.write_forecast(
            lane_ids, grids, lanes, bodies, b, delay, moments, course, forecasts[b]
        )


@device_function
def _manoeuvres_of(
    lane_ids: Vec,
    team: Team,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    scratch: TableScratch,
    obs: Observation[Array],
    me: Viewer,
    first: int,
) -> None:
    """Write one vector of an actor's slots, from the slot `first` on. `foresee` comes before."""
    actor, found = me.actor, scratch.found
    start = start_of(me, pool.history[me.number], sensors.delay, scratch.own)
    held = min(max(start.offset, -FURTHEST_OFFSET), FURTHEST_OFFSET)
    target = where(
        lane_ids + first == TABLE_SLOTS - 1, held, load(lane_ids, scratch.offsets, (first,))
    )
    phase = task.light_ahead(bank, me.world, me.spec, actor)
    line = task.stopping_gap(phase, actor, start.half_length) - (start.arc - actor.arc)
    count, curvature = lay_paths(lane_ids, me, start, sensors.step_seconds, target, scratch)
    barrier(team)
    pace_paths(lane_ids, team, start, count, line, scratch)
    barrier(team)

    for column in range(len(found)):
        is_distance = EDGE <= column <= ONCOMING and column != STALL_END
        store(found, (column, 0), broadcast(lane_ids, FAR if is_distance else ZERO))
    store(found, (STEER, 0), clip(curvature * (actor.way / curvature_limit(start.speed))))
    store(found, (LINE, 0), broadcast(lane_ids, line))
    walls = nonnegative(me.spec.first_grid + tables.WALLS)
    free, squeeze = meet_edges(lane_ids, team, bank.grids, walls, start, count, scratch)
    store(found, (EDGE, 0), free)
    store(found, (SQUEEZE, 0), squeeze)
    _add_standing(lane_ids, team, me, start, phase, count, scratch)
    _add_movers(lane_ids, team, me, start, count, target, scratch)
    _describe_route(lane_ids, me, start, target, found)
    _scale_distances(lane_ids, start, sensors.step_seconds, found)

    # A member has the risks of its own accelerations alone, so its columns are in step with those.
    for slot in range(width(lane_ids)):
        for column in range((FIRST_RISK + team.place) % team.size, len(found), team.size):
            obs.manoeuvres[me.row, first + slot, column] = found[column, slot]


manoeuvres_of = for_one_actor(_manoeuvres_of)


@device_function
def _observe_world(
    lane_ids: Vec,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    made: TableScratch,
    obs: Observation[Array],
    w: int,
    t: int,
) -> None:
    spec, scratch = bank.specs[pool.worlds[w].spec], scratch_of(made, t)
    moments, course, forecasts = scratch.moments, scratch.course, scratch.forecasts
    alike = 1 if len(pool.perceived) else max(spec.actors, 1)
    for first in range(0, spec.actors, alike):
        viewers = range(first, first + alike)
        for slot in range(spec.slots):
            b = nonnegative(slot)
            foresee(lane_ids, bank, pool, sensors, w, viewers, b, moments, course, forecasts)
        for i in range(first, first + alike):
            manoeuvres_of(lane_ids, ALONE, bank, pool, sensors, scratch, obs, w, nonnegative(i), 0)


_each_world = for_each_world(_observe_world)


@kernel
def _on_cpu(t: int, job: Any, bank: Any, pool: Any, sensors: Any, scratch: Any, obs: Any) -> None:
    _each_world(t, job, bank, pool, sensors, scratch, obs)


MANOEUVRES = Pass(_on_cpu, "milemark.sim.backends.cuda_kernels:table_launches", make_scratch)
