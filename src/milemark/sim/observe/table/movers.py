"""Those who move: where they will be, where they could stop, and each manoeuvre's risk from them.

A forecast knows the present alone. A mover keeps its acceleration and its curvature for a while,
and then goes straight on.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, broadcast, load, maximum, minimum, store, where, width
from milemark.sim.frames import FAR, LARGEST_TURN, Pose, along_arc, length, turn_back
from milemark.sim.observe.table.obstacles import OTHER_LEVEL, reach_of
from milemark.sim.observe.table.paths import Start
from milemark.sim.observe.table.scratch import (
    COS,
    METRES,
    MOMENT_COUNT,
    SIN,
    SPEED,
    TableScratch,
    X,
    Y,
    Z,
)

STEADY_SECONDS, TURN_SECONDS = f32(2.4), f32(3.0)  # for which it keeps each
MOST_SPEEDING_UP = f32(2.5)  # m/s2
TURNING_SPEED = f32(4.0)  # m/s, under which the yaw rate is too noisy to give the curvature
YAW_NOISE, TIGHTEST = f32(0.015), f32(0.25)  # rad/s and 1/m
ITS_BRAKING = f32(5.0)  # m/s2 to its stopping place, unless it brakes harder already
# The margins around the actor's box within which there is a risk: metres, and seconds of speed.
AHEAD, AHEAD_SECONDS = f32(1.0), f32(0.5)
ASIDE, ASIDE_SECONDS = f32(0.5), f32(0.04)
ITS_SECONDS = f32(0.4)  # of the other's speed, before and behind one who crosses
DEEPEST = f32(1.2)  # times those margins: an overlap is worse than a touch
FADING = f32(0.25)  # a risk that is t seconds away counts 1 / (1 + FADING t^2)
GRADE = f32(0.08)  # a road may climb this much per metre that another drives
BEHIND_ASIDE, SAME_WAY = f32(0.4), f32(0.5)  # metres between sides, and a cosine, of a follower


@device_function
def _driven_on(bodies: Array, b: int, metres: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """Return the pose of a moving body once it has gone so far."""
    speed, yaw_rate = bodies[body.SPEED, b], bodies[body.YAW_RATE, b]
    yaw_rate -= min(max(yaw_rate, -YAW_NOISE), YAW_NOISE)
    curvature = yaw_rate / speed if speed > TURNING_SPEED else bodies[body.CURVATURE, b]
    curvature = min(max(curvature, -TIGHTEST), TIGHTEST) * bodies[body.IS_VEHICLE, b]
    longest = LARGEST_TURN / max(abs(curvature), f32(1e-6))
    curved = minimum(metres, min(max(speed, TURNING_SPEED) * TURN_SECONDS, longest))
    ahead, left, turn_cos, turn_sin = along_arc(curved, curved * curvature)
    ahead, left = ahead + (metres - curved) * turn_cos, left + (metres - curved) * turn_sin
    dx, dy = turn_back(ahead, left, bodies[body.VX, b] / speed, -bodies[body.VY, b] / speed)
    cos, sin = turn_back(turn_cos, turn_sin, bodies[body.COS, b], -bodies[body.SIN, b])
    return dx + bodies[body.X, b], dy + bodies[body.Y, b], cos, sin


@device_function
def stopping_place(bodies: Array, b: int) -> Pose:
    """Return where a moving body would come to rest, if it braked hard now."""
    speed, braking = bodies[body.SPEED, b], max(ITS_BRAKING, -bodies[body.ACCELERATION, b])
    return _driven_on(bodies, b, speed * speed / (TWO * braking))


@device_function
def write_forecast(
    iota: Vec, bodies: Array, b: int, delay: float, moments: Array, forecast: Array
) -> None:
    """Write the pose of a moving body at each moment, which is `delay` seconds later for it."""
    speed = bodies[body.SPEED, b]
    rate = min(bodies[body.ACCELERATION, b], MOST_SPEEDING_UP)
    lasts = min(STEADY_SECONDS, speed / -rate if rate < ZERO else FAR)
    for first in range(0, MOMENT_COUNT, width(iota)):
        seconds = load(iota, moments, (first,)) + delay
        changing = minimum(seconds, lasts)
        metres = seconds * speed + changing * rate * (seconds - changing * HALF)
        x, y, cos, sin = _driven_on(bodies, b, metres)
        store(forecast, (X, first), x)
        store(forecast, (Y, first), y)
        store(forecast, (COS, first), cos)
        store(forecast, (SIN, first), sin)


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
def moments_near(
    start: Start, bodies: Array, b: int, scratch: TableScratch, t: int
) -> tuple[int, int]:
    """Return the first and the stop moment at which any manoeuvre could be near a forecast body."""
    slowest, fastest = scratch.places[t, 0], scratch.places[t, scratch.places.shape[1] - 1]
    forecast, first, stop = scratch.forecast[t], MOMENT_COUNT, 0
    reach = reach_of(start) + bodies[body.RADIUS, b] + AHEAD + HALF * bodies[body.SPEED, b]
    for m in range(1, MOMENT_COUNT):
        # The route between the two lies in an ellipse whose foci they are.
        to_slowest = length(forecast[X, m] - slowest[m, X], forecast[Y, m] - slowest[m, Y])
        to_fastest = length(forecast[X, m] - fastest[m, X], forecast[Y, m] - fastest[m, Y])
        between = fastest[m, METRES] - slowest[m, METRES]
        if to_slowest + to_fastest < between + TWO * (reach + AHEAD_SECONDS * fastest[m, SPEED]):
            first, stop = min(first, m), m + 1
    return first, min(stop + 1, MOMENT_COUNT)


@device_function
def _separation(
    iota: Vec,
    start: Start,
    bodies: Array,
    b: int,
    forecast: Array,
    poses: Array,
    m: int,
    speed: float,
) -> Vec:
    """Return the least gap between the boxes since the moment before `m`, over its margin."""
    cos, sin = load(iota, poses, (m, COS, 0)), load(iota, poses, (m, SIN, 0))
    before = nonnegative(max(m - 1, 1))  # the present is the same for all, so it is left out
    end_x = forecast[X, m] - load(iota, poses, (m, X, 0))
    end_y = forecast[Y, m] - load(iota, poses, (m, Y, 0))
    slide_x = (end_x - forecast[X, before] + load(iota, poses, (before, X, 0))) * HALF
    slide_y = (end_y - forecast[Y, before] + load(iota, poses, (before, Y, 0))) * HALF
    dx, dy = end_x - slide_x, end_y - slide_y
    its_cos, its_sin = forecast[COS, m], forecast[SIN, m]
    facing, slant = turn_back(its_cos, its_sin, cos, sin)
    facing, slant = abs(facing), abs(slant)
    long, wide = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]
    ahead, aside = AHEAD + AHEAD_SECONDS * speed, ASIDE + ASIDE_SECONDS * speed
    its_headway = slant * (ITS_SECONDS * bodies[body.SPEED, b])

    along, across = turn_back(dx, dy, cos, sin)
    slide_along, slide_across = turn_back(slide_x, slide_y, cos, sin)
    gap = abs(along) - abs(slide_along) - (facing * long + slant * wide + start.half_length)
    most = gap * (ONE / ahead)
    gap = abs(across) - abs(slide_across) - (slant * long + facing * wide + start.half_width)
    most = maximum(most, gap / (its_headway * slant + aside))

    along, across = turn_back(dx, dy, its_cos, its_sin)
    slide_along, slide_across = turn_back(slide_x, slide_y, its_cos, its_sin)
    gap = abs(along) - abs(slide_along) - long
    gap = gap - (facing * start.half_length + slant * start.half_width)
    most = maximum(most, gap / (facing * ahead + slant * aside + its_headway))
    gap = abs(across) - abs(slide_across) - wide
    gap = gap - (slant * start.half_length + facing * start.half_width)
    return maximum(most, gap / (slant * ahead + facing * aside))


@device_function
def risk_from(
    iota: Vec,
    start: Start,
    bodies: Array,
    b: int,
    scratch: TableScratch,
    t: int,
    k: int,
    moments: tuple[int, int],
    free: Vec,
) -> Vec:
    """Return the risk, from 0 to 1, of acceleration `k` from a forecast body.

    What would happen beyond the `free` metres of a path does not count.
    """
    forecast, places, poses = scratch.forecast[t], scratch.places[t, k], scratch.poses[t, k]
    its_speed, worst = bodies[body.SPEED, b], broadcast(iota, ZERO)
    reach = reach_of(start) + bodies[body.RADIUS, b] + AHEAD + its_speed
    for number in range(moments[0], moments[1]):
        m = nonnegative(number)
        place, seconds = places[m], scratch.moments[m]
        dx, dy = forecast[X, m] - place[X], forecast[Y, m] - place[Y]
        within, rise = reach + place[SPEED], abs(bodies[body.BOTTOM, b] - place[Z])
        if dx * dx + dy * dy < within * within and rise < OTHER_LEVEL + GRADE * its_speed * seconds:
            separation = _separation(iota, start, bodies, b, forecast, poses, m, place[SPEED])
            depth = minimum(maximum(ONE - separation, ZERO), DEEPEST)
            risk = depth * depth * (ONE / (DEEPEST * DEEPEST * (ONE + FADING * seconds * seconds)))
            is_reached = free >= places[nonnegative(m - 1), METRES]
            worst = maximum(worst, where(is_reached, risk, ZERO))
    return worst
