"""How near some simple manoeuvres would come to the partners, if those kept their velocity.

It reads a row's finished `ego` and `partners`. A vector holds the forecast's moments.
"""

from milemark.base.arrays import Array
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, broadcast, load, max_of, maximum, minimum, width
from milemark.sim.dynamics import curvature_limit
from milemark.sim.frames import FAR
from milemark.sim.observation import STEER, Observation
from milemark.sim.observe.ego import PER_HALF_LENGTH, PER_HALF_WIDTH, PER_SPEED
from milemark.sim.observe.sensors import PARTNERS, SensorBuffers

SWERVE, SWERVE_LENGTH = f32(1.2), f32(8.0)  # metres aside, reached over this many metres ahead
MAX_TURN = f32(1.5)  # radians
PER_GAP, PER_SECOND = f32(0.4), f32(0.4)  # how the risk falls
_SPEED, _LENGTH, _WIDTH = range(3)  # columns of `ego`
_X, _Y, _COS, _SIN, _VX, _VY, _LONG, _WIDE = range(8)  # columns of `partners`
_ALONG, _ACROSS = 2, 3  # in a partner's course, in place of the heading
_SPEED_UNIT, _LONG_UNIT, _WIDE_UNIT = ONE / PER_SPEED, ONE / PER_HALF_LENGTH, ONE / PER_HALF_WIDTH


@device_function
def course(ego: Array, acceleration: float, seconds: Vec) -> tuple[Vec, Vec, Vec]:
    """Return the metres ahead and to the left on the pursuit arc, and those of a swerve."""
    speed = ego[_SPEED] * _SPEED_UNIT
    moving = minimum(seconds, max(speed, ZERO) / -acceleration if acceleration < ZERO else FAR)
    travel = moving * (moving * (HALF * acceleration) + speed)
    turn = minimum(maximum(travel * (ego[STEER] * curvature_limit(speed)), -MAX_TURN), MAX_TURN)
    ahead = travel * (ONE - turn * turn * f32(1 / 6))  # series, within 5% at MAX_TURN
    left = travel * turn * (HALF - turn * turn * f32(1 / 24))
    return ahead, left, minimum(abs(travel) * (SWERVE / SWERVE_LENGTH), SWERVE)


@device_function
def _write_partner_course(ego: Array, partner: Array, radius: float, out: Array) -> None:
    """Write a partner's place and velocity, and how far apart the centres are at a touch."""
    cos, sin = abs(partner[_COS]), abs(partner[_SIN])
    long, wide = partner[_LONG] * _LONG_UNIT, partner[_WIDE] * _WIDE_UNIT
    out[_X], out[_Y] = partner[_X] * radius, partner[_Y] * radius
    out[_ALONG] = ego[_LENGTH] * _LONG_UNIT + cos * long + sin * wide
    out[_ACROSS] = ego[_WIDTH] * _WIDE_UNIT + sin * long + cos * wide
    out[_VX], out[_VY] = partner[_VX] * _SPEED_UNIT, partner[_VY] * _SPEED_UNIT


@device_function
def risk(gap: Vec, seconds: Vec) -> float:
    worst: float = max_of(
        minimum(maximum(HALF - gap * PER_GAP, ZERO), ONE) / (seconds * PER_SECOND + ONE)
    )
    return worst


@device_function
def _observe_manoeuvre(
    lane_ids: Vec, sensors: SensorBuffers, obs: Observation[Array], n: int, t: int, slot: int
) -> None:
    """Write one acceleration's risks: swerving right, holding the course, and swerving left."""
    ego, out = obs.ego[n], obs.conflicts[n, slot]
    out[0] = out[1] = out[2] = ZERO
    partners = sensors.found[t, PARTNERS]
    for moment in range(0, len(sensors.conflict_moments) if partners else 0, width(lane_ids)):
        seconds = load(lane_ids, sensors.conflict_moments, (moment,))
        ahead, left, swerve = course(ego, sensors.accelerations[slot], seconds)
        to_right = straight = to_left = broadcast(lane_ids, FAR)
        for number in range(partners):
            partner = sensors.partner_courses[t, nonnegative(number)]
            along, across = partner[_ALONG], partner[_ACROSS]
            dx = seconds * partner[_VX] + partner[_X] - ahead
            dy = seconds * partner[_VY] + partner[_Y] - left
            gap = (abs(dx) - along) * HALF  # a metre aside is worth two ahead
            to_right = minimum(to_right, maximum(gap, abs(dy + swerve) - across))
            straight = minimum(straight, maximum(gap, abs(dy) - across))
            to_left = minimum(to_left, maximum(gap, abs(dy - swerve) - across))
        out[0] = max(out[0], risk(to_right, seconds))
        out[1] = max(out[1], risk(straight, seconds))
        out[2] = max(out[2], risk(to_left, seconds))


@device_function
def observe_conflicts(
    lane_ids: Vec,
    sensors: SensorBuffers,
    obs: Observation[Array],
    n: int,
    t: int,
    first: int,
    stop: int,
) -> None:
    """Write the slots from `first` to `stop` of row `n`.

    On CUDA, a row's threads each write the same partners' courses before they read them.
    """
    stop = min(stop, obs.conflicts.shape[1])
    for number in range(sensors.found[t, PARTNERS] if first < stop else 0):
        partner = nonnegative(number)
        out = sensors.partner_courses[t, partner]
        _write_partner_course(obs.ego[n], obs.partners[n, partner], sensors.radius, out)
    for slot in range(first, stop):
        _observe_manoeuvre(lane_ids, sensors, obs, n, t, nonnegative(slot))
