"""Those who move: where they will be, where they could stop, and each manoeuvre's risk from them.

A forecast knows the present and the map. A mover keeps its acceleration for a while, on its course.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.grid import Grid
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, i32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    broadcast,
    load,
    lowest_bit,
    max_of,
    maximum,
    min_of,
    minimum,
    sqrt,
    where,
    width,
)
from milemark.jit.teams import Team, greatest, least, share_of
from milemark.sim.frames import FAR, Pose, length, turn_back
from milemark.sim.memory.tables import Actor
from milemark.sim.observe.table.courses import GRADE, lay_course, pose_on_course
from milemark.sim.observe.table.obstacles import OTHER_LEVEL, reach_of
from milemark.sim.observe.table.paths import Start, sight_at
from milemark.sim.observe.table.scratch import (
    COS,
    METRES,
    MOMENT_COUNT,
    MOMENTS,
    RATES,
    SIN,
    SPEED,
    TableScratch,
    X,
    Y,
    Z,
)

LAST_MOMENT = f32(MOMENTS[-1])
STEADY_SECONDS = f32(1.9)  # for which it keeps its acceleration
MOST_SPEEDING_UP = f32(2.5)  # m/s2
ACCELERATION_NOISE = f32(0.1)  # m/s2
ITS_BRAKING = f32(5.0)  # m/s2 to its stopping place, unless it brakes harder already
# The margins around the actor's box within which there is a risk: metres, and seconds of speed.
AHEAD, AHEAD_SECONDS = f32(1.1), f32(0.2)
ASIDE, ASIDE_SECONDS = f32(0.36), f32(0.025)
ITS_SECONDS = f32(0.3)  # of the other's speed, before and behind one who crosses
HALF_RISK = f32(1.5)  # the cube of the depth into those margins at which the risk is a half
FADING = f32(0.25)  # a risk that is t seconds away counts 1 / (1 + FADING t^2)
BEHIND_ASIDE, SAME_WAY = f32(0.4), f32(0.5)  # metres between sides, and a cosine, of a follower


@device_function
def _metres_in(seconds: float, speed: float, rate: float) -> float:
    changing = min(seconds, STEADY_SECONDS, speed / -rate if rate < ZERO else FAR)
    return seconds * speed + changing * rate * (seconds - changing * HALF)


@device_function
def is_in_reach(actor: Actor, delay: float, bodies: Array, b: int) -> bool:
    """Return whether a moving body could come near an actor's paths, and so needs a forecast."""
    speed = abs(actor.speed)
    reach = sight_at(speed) + speed * delay + bodies[body.SPEED, b] * LAST_MOMENT
    reach += bodies[body.RADIUS, b]
    dx, dy = bodies[body.X, b] - actor.x, bodies[body.Y, b] - actor.y
    return dx * dx + dy * dy < reach * reach


@device_function
def write_forecast(
    lane_ids: Vec,
    grids: Grid,
    g: int,
    bodies: Array,
    b: int,
    delay: float,
    moments: Array,
    course: Array,
    forecast: Array,
) -> None:
    """Write the pose of a moving body at each moment, which is `delay` seconds later for it.

    After those comes the pose in which it would come to rest, if it braked hard now.
    """
    speed, rate = bodies[body.SPEED, b], bodies[body.ACCELERATION, b]
    stopping = speed * speed / (TWO * max(ITS_BRAKING, -rate))
    rate = min(rate - min(max(rate, -ACCELERATION_NOISE), ACCELERATION_NOISE), MOST_SPEEDING_UP)
    furthest = max(_metres_in(LAST_MOMENT + delay, speed, rate), stopping)
    arc_length = lay_course(lane_ids, grids, g, bodies, b, furthest, course)
    slip_cos, slip_sin = turn_back(
        bodies[body.COS, b], bodies[body.SIN, b], course[0, COS], course[0, SIN]
    )
    for m in range(MOMENT_COUNT + 1):
        is_last = m == MOMENT_COUNT
        metres = stopping if is_last else _metres_in(moments[m] + delay, speed, rate)
        x, y, cos, sin = pose_on_course(course, arc_length, metres)
        forecast[X, m], forecast[Y, m] = x, y
        forecast[COS, m], forecast[SIN, m] = turn_back(slip_cos, slip_sin, cos, -sin)


@device_function
def resting_pose(forecast: Array) -> Pose:
    last = MOMENT_COUNT
    return forecast[X, last], forecast[Y, last], forecast[COS, last], forecast[SIN, last]


@device_function
def position_of(start: Start, forecast: Array, half_width: float) -> tuple[bool, bool]:
    """Return whether a forecast body is behind the actor and going its way; and in its lane too.

    Places are measured along the mean of both headings, so that one lane's bend has no offset.
    """
    cos, sin = start.cos + forecast[COS, 0], start.sin + forecast[SIN, 0]
    if start.cos * forecast[COS, 0] + start.sin * forecast[SIN, 0] < SAME_WAY:
        return False, False
    ahead, left = turn_back(forecast[X, 0] - start.x, forecast[Y, 0] - start.y, cos, sin)
    within = (start.half_width + half_width + BEHIND_ASIDE) * length(cos, sin)
    return ahead < ZERO, ahead < ZERO and abs(left) < within


@device_function
def _squared_apart(lane_ids: Vec, forecast: Array, places: Array, m: int) -> Vec:
    """Return the squared metres from a forecast body to a manoeuvre, at a vector of moments."""
    dx = load(lane_ids, forecast, (X, m)) - load(lane_ids, places, (X, m))
    dy = load(lane_ids, forecast, (Y, m)) - load(lane_ids, places, (Y, m))
    return dx * dx + dy * dy


@device_function
def moments_near(
    lane_ids: Vec, team: Team, start: Start, bodies: Array, b: int, scratch: TableScratch
) -> tuple[int, int]:
    """Return the first and the stop moment at which any manoeuvre could be near a forecast body."""
    slowest, fastest, forecast = scratch.places[0], scratch.places[RATES - 1], scratch.forecasts[b]
    first, last = broadcast(lane_ids, i32(MOMENT_COUNT)), broadcast(lane_ids, i32(-1))
    reach = reach_of(start) + bodies[body.RADIUS, b] + AHEAD + HALF * bodies[body.SPEED, b]
    for number in share_of(team, range(0, MOMENT_COUNT, width(lane_ids))):
        m = nonnegative(number)
        # The route between the two lies in an ellipse whose foci they are.
        apart = sqrt(_squared_apart(lane_ids, forecast, slowest, m))
        apart = apart + sqrt(_squared_apart(lane_ids, forecast, fastest, m))
        between = load(lane_ids, fastest, (METRES, m)) - load(lane_ids, slowest, (METRES, m))
        within = between + (load(lane_ids, fastest, (SPEED, m)) * AHEAD_SECONDS + reach) * TWO
        near = (apart < within) & (lane_ids + m > 0) & (lane_ids + m < MOMENT_COUNT)
        first = minimum(first, where(near, lane_ids + m, first))
        last = where(near, lane_ids + m, last)
    stop = int(greatest(team, f32(max_of(last)))) + 2
    return int(least(team, f32(min_of(first)))), min(stop, MOMENT_COUNT)


@device_function
def _separation(
    lane_ids: Vec,
    start: Start,
    bodies: Array,
    b: int,
    forecast: Array,
    poses: Array,
    m: int,
    speed: float,
) -> Vec:
    """Return the least gap between the boxes since the moment before `m`, over its margin."""
    cos, sin = load(lane_ids, poses, (m, COS, 0)), load(lane_ids, poses, (m, SIN, 0))
    before = nonnegative(max(m - 1, 1))  # the present is the same for all, so it is left out
    end_x = forecast[X, m] - load(lane_ids, poses, (m, X, 0))
    end_y = forecast[Y, m] - load(lane_ids, poses, (m, Y, 0))
    slide_x = (end_x - forecast[X, before] + load(lane_ids, poses, (before, X, 0))) * HALF
    slide_y = (end_y - forecast[Y, before] + load(lane_ids, poses, (before, Y, 0))) * HALF
    dx, dy = end_x - slide_x, end_y - slide_y
    its_cos, its_sin = forecast[COS, m], forecast[SIN, m]
    rel_cos, rel_sin = turn_back(its_cos, its_sin, cos, sin)
    rel_cos, rel_sin = abs(rel_cos), abs(rel_sin)
    long, wide = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]
    ahead, aside = AHEAD + AHEAD_SECONDS * speed, ASIDE + ASIDE_SECONDS * speed
    its_headway = rel_sin * (ITS_SECONDS * bodies[body.SPEED, b])

    along, across = turn_back(dx, dy, cos, sin)
    slide_along, slide_across = turn_back(slide_x, slide_y, cos, sin)
    gap = abs(along) - abs(slide_along) - (rel_cos * long + rel_sin * wide + start.half_length)
    most = gap * (ONE / ahead)
    gap = abs(across) - abs(slide_across) - (rel_sin * long + rel_cos * wide + start.half_width)
    most = maximum(most, gap / (its_headway * rel_sin + aside))

    along, across = turn_back(dx, dy, its_cos, its_sin)
    slide_along, slide_across = turn_back(slide_x, slide_y, its_cos, its_sin)
    gap = abs(along) - abs(slide_along) - long
    gap = gap - (rel_cos * start.half_length + rel_sin * start.half_width)
    most = maximum(most, gap / (rel_cos * ahead + rel_sin * aside + its_headway))
    gap = abs(across) - abs(slide_across) - wide
    gap = gap - (rel_sin * start.half_length + rel_cos * start.half_width)
    return maximum(most, gap / (rel_sin * ahead + rel_cos * aside))


@device_function
def risk_from(
    lane_ids: Vec,
    team: Team,
    start: Start,
    bodies: Array,
    b: int,
    scratch: TableScratch,
    k: int,
    moments: tuple[int, int],
    free: Vec,
) -> Vec:
    """Return the risk, from 0 to 1, of acceleration `k` from a forecast body.

    What would happen beyond the `free` metres of a path does not count.
    """
    forecast, places, poses = scratch.forecasts[b], scratch.places[k], scratch.poses[k // team.size]
    its_speed, worst = bodies[body.SPEED, b], broadcast(lane_ids, ZERO)
    reach = reach_of(start) + bodies[body.RADIUS, b] + AHEAD + its_speed
    for first in range(moments[0] & -width(lane_ids), moments[1], width(lane_ids)):
        at = nonnegative(first)
        within = load(lane_ids, places, (SPEED, at)) + reach
        rise = abs(load(lane_ids, places, (Z, at)) - bodies[body.BOTTOM, b])
        near = bits_of(
            (_squared_apart(lane_ids, forecast, places, at) < within * within)
            & (rise < load(lane_ids, scratch.moments, (at,)) * (GRADE * its_speed) + OTHER_LEVEL)
            & (lane_ids + at >= moments[0])
            & (lane_ids + at < moments[1])
        )
        while near:
            m = nonnegative(at + lowest_bit(lane_ids, near))
            near &= near - 1
            separation = _separation(
                lane_ids, start, bodies, b, forecast, poses, m, places[SPEED, m]
            )
            depth, seconds = maximum(ONE - separation, ZERO), scratch.moments[m]
            cube = depth * depth * depth  # the risk never levels off, so a graze beats a full hit
            risk = cube / ((cube + HALF_RISK) * (ONE + FADING * seconds * seconds))
            is_reached = free >= places[METRES, nonnegative(m - 1)]
            worst = maximum(worst, where(is_reached, risk, ZERO))
    return worst
