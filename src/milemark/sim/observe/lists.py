"""The groups that list the nearest of something: partners and lights. `road.py` has the third.

Each is chosen once for a row, into thread `t`'s scratch, and then written slot by slot. A search
starts at the reach that sufficed in the last step, and widens until it has enough.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    load,
    minimum,
    where,
    width,
    zero_rows,
)
from milemark.sim.frames import ONE_MINUS_EPS, Pose, clip, length, pose_of, to_frame, turn_back
from milemark.sim.memory.tables import Actor, Bank, Spec, World
from milemark.sim.observe.ego import PER_HALF_LENGTH, PER_HALF_WIDTH, PER_SPEED
from milemark.sim.observe.nearest import (
    BEYOND,
    admit,
    in_order,
    is_full,
    keep_nearest,
    key_of,
)
from milemark.sim.observe.sensors import LIGHTS, PARTNERS, SensorBuffers
from milemark.sim.tasks import lights

GRADE = f32(0.1)  # a road may climb this much per metre to a light that is its own


@device_function
def choose_partners(
    lane_ids: Vec,
    spec: Spec,
    actor: Actor,
    bodies: Array,
    a: int,
    sensors: SensorBuffers,
    t: int,
    wanted: int,
) -> None:
    """Choose the other bodies whose centres are nearest, in order."""
    lists, radius = sensors.lists, sensors.radius
    x, y = bodies[body.X, a], bodies[body.Y, a]
    reach = min(actor.partner_reach, radius)
    count, limit, searching = 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        for b in range(0, spec.slots, width(lane_ids)):
            dx, dy = (
                load(lane_ids, bodies, (body.X, b)) - x,
                load(lane_ids, bodies, (body.Y, b)) - y,
            )
            keys = key_of(dx * dx + dy * dy, radius)
            count = admit(
                lists, t, count, keys, lane_ids + b, (keys <= limit) & (lane_ids + b != a)
            )
            if is_full(lists, count):
                count, limit = keep_nearest(lane_ids, lists, t, count, wanted, limit)
        searching = count < wanted and reach < radius
        reach = radius
    if count > wanted + width(lane_ids):  # a few too many are quicker to rank than to cut
        count, limit = keep_nearest(lane_ids, lists, t, count, wanted, limit)
    in_order(lane_ids, lists, t, count, sensors.chosen[t, PARTNERS])
    sensors.found[t, PARTNERS] = min(count, wanted)
    last = nonnegative(where(count >= wanted, sensors.chosen[t, PARTNERS, wanted - 1], a))
    furthest = length(bodies[body.X, last] - x, bodies[body.Y, last] - y)
    closing = (abs(actor.speed) + f32(10)) * sensors.step_seconds
    actor.partner_reach = where(count >= wanted, furthest + closing, radius)


@device_function
def choose_lights(
    bank: Bank,
    world: World,
    spec: Spec,
    bodies: Array,
    a: int,
    sensors: SensorBuffers,
    t: int,
    wanted: int,
) -> None:
    """Choose the nearest lights that are lit, ahead, and within 60 degrees of the agent's way."""
    radius = sensors.radius
    count, limit = 0, key_of(radius * radius, radius)
    for number in range(spec.lights):
        light = bank.lights[nonnegative(spec.first_light + number)]
        dx, dy = light.x - bodies[body.X, a], light.y - bodies[body.Y, a]
        if (
            to_frame(bodies, a, light.cos, light.sin)[0] > HALF
            and to_frame(bodies, a, dx, dy)[0] > ZERO
            and abs(light.z - bodies[body.BOTTOM, a]) < lights.OTHER_LEVEL + GRADE * length(dx, dy)
            and lights.phase_of(bank, world, spec, number) & lights.LOGGED != lights.DARK
        ):
            key = key_of(dx * dx + dy * dy, radius)
            count = admit(sensors.lists, t, count, key, number, key <= limit)
            if count > wanted:
                count, limit = keep_nearest(0, sensors.lists, t, count, wanted, limit)
    in_order(0, sensors.lists, t, count, sensors.chosen[t, LIGHTS])
    sensors.found[t, LIGHTS] = count


@device_function
def filled_slots(
    lane_ids: Vec, out: Array, mask: Array, n: int, found: int, first: int, stop: int
) -> range:
    """Set the mask of some slots and zero the empty ones, which come last. Returns the others."""
    stop = min(stop, mask.shape[1])
    filled, row = max(min(found, stop), first), mask[n]
    for slot in range(first, filled):
        row[nonnegative(slot)] = True
    for slot in range(filled, stop):
        row[nonnegative(slot)] = False
    if filled < stop:
        zero_rows(lane_ids, out, (n, filled, stop))
    return range(first, filled)


@device_function
def _relative(me: Pose, other: Pose, reach: float) -> Pose:
    """Return a pose within `reach` in the frame of `me`, with its position over `reach`."""
    cos, sin = me[2] * ONE_MINUS_EPS, me[3] * ONE_MINUS_EPS
    x, y = turn_back(other[0] - me[0], other[1] - me[1], cos / reach, sin / reach)
    rel_cos, rel_sin = turn_back(other[2], other[3], cos, sin)
    return x, y, rel_cos, rel_sin


@device_function
def write_partner(out: Array, me: Pose, bodies: Array, b: int, radius: float) -> None:
    out[0], out[1], out[2], out[3] = _relative(me, pose_of(bodies, b), radius)
    vx, vy = turn_back(bodies[body.VX, b], bodies[body.VY, b], me[2] * PER_SPEED, me[3] * PER_SPEED)
    out[4], out[5] = clip(vx), clip(vy)
    out[6] = minimum(bodies[body.HALF_LENGTH, b] * PER_HALF_LENGTH, ONE)
    out[7] = minimum(bodies[body.HALF_WIDTH, b] * PER_HALF_WIDTH, ONE)
    out[8] = bodies[body.IS_VEHICLE, b]


@device_function
def write_light(
    out: Array, me: Pose, bank: Bank, world: World, spec: Spec, number: int, radius: float
) -> None:
    light = bank.lights[spec.first_light + number]
    out[0], out[1], out[2], out[3] = _relative(me, (light.x, light.y, light.cos, light.sin), radius)
    logged = lights.phase_of(bank, world, spec, number) & lights.LOGGED
    for colour in range(3):
        out[4 + colour] = f32(logged == lights.RED + colour)
