"""The ray observation. Rays start at the box's centre, in the agent's frame.

They are cast at the lists that `ray_targets.py` has made for the row, one for each side of the
agent. Each function takes one vector of rays, from `ray` on: on CUDA, that is one ray a thread.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, broadcast, load, maximum, minimum, store, where, width
from milemark.sim.frames import FAR, clip
from milemark.sim.observation import RAY_GAP, Observation
from milemark.sim.observe.sensors import Sensors

TO_EDGE, TO_AGENT, CLOSING = range(3)  # rows of Sensors.ray_hits
RIGHT, LEFT = range(2)
WALLS, BOXES = range(2)  # rows of Sensors.listed
# A wall is a road edge's segment d + k u, with k from -h to h. A ray r meets its line at the
# distance (d x u) / (r x u), where k = (d x r) / (r x u). So that no ray needs a division, the
# wall is listed as its middle d / (h (d x u)) and its way u / (d x u).
MIDDLE_X, MIDDLE_Y, WAY_X, WAY_Y = range(4)
# A box is listed with its centre and the agent's heading in its own frame, its half sizes, and the
# agent's velocity relative to it in the agent's frame.
CENTRE_X, CENTRE_Y, COS, SIN, HALF_LENGTH, HALF_WIDTH, CLOSING_X, CLOSING_Y = range(8)
GAP_SCALE = f32(RAY_GAP)
TINY = f32(1e-6)


@device_function
def _directions(iota: Vec, sensors: Sensors, ray: int) -> tuple[Vec, Vec]:
    return load(iota, sensors.ray_direction, (0, ray)), load(iota, sensors.ray_direction, (1, ray))


@device_function
def _sides_of(iota: Vec, sensors: Sensors, ray: int) -> range:
    """Return the sides to which some rays point. The first half of all points to the right."""
    half = sensors.rays >> 1
    return range(RIGHT if ray < half else LEFT, LEFT + 1 if ray + width(iota) > half else LEFT)


@device_function
def clear_hits(iota: Vec, sensors: Sensors, t: int, ray: int) -> None:
    store(sensors.ray_hits, (t, TO_EDGE, ray), broadcast(iota, ONE / FAR))
    store(sensors.ray_hits, (t, TO_AGENT, ray), broadcast(iota, FAR))
    store(sensors.ray_hits, (t, CLOSING, ray), broadcast(iota, ZERO))


@device_function
def cast_at_walls(iota: Vec, sensors: Sensors, t: int, ray: int) -> None:
    """Raise the rays' hits on edges, which are one over the distance, by the listed walls."""
    rx, ry = _directions(iota, sensors, ray)
    nearest = load(iota, sensors.ray_hits, (t, TO_EDGE, ray))
    for side in _sides_of(iota, sensors, ray):
        walls = sensors.walls[t, side]
        for number in range(sensors.listed[t, WALLS, side]):
            k = nonnegative(number)
            inverse = rx * walls[WAY_Y, k] - ry * walls[WAY_X, k]
            is_met = abs(walls[MIDDLE_X, k] * ry - walls[MIDDLE_Y, k] * rx) < inverse
            nearest = maximum(nearest, where(is_met, inverse, ZERO))
    store(sensors.ray_hits, (t, TO_EDGE, ray), nearest)


@device_function
def _slab(centre: float, direction: Vec, half: float) -> tuple[Vec, Vec]:
    """Return where rays from 0 enter and leave the band `centre` +- `half` on one axis."""
    inverse = ONE / where(abs(direction) > TINY, direction, TINY)
    return centre * inverse - half * abs(inverse), centre * inverse + half * abs(inverse)


@device_function
def cast_at_boxes(iota: Vec, sensors: Sensors, t: int, ray: int) -> None:
    """Shorten the rays' hits on agents by the listed boxes, and note the closing speeds."""
    rx, ry = _directions(iota, sensors, ray)
    nearest = load(iota, sensors.ray_hits, (t, TO_AGENT, ray))
    closing = load(iota, sensors.ray_hits, (t, CLOSING, ray))
    for side in _sides_of(iota, sensors, ray):
        boxes = sensors.boxes[t, side]
        for number in range(sensors.listed[t, BOXES, side]):
            k = nonnegative(number)
            cos, sin = boxes[COS, k], boxes[SIN, k]
            enter_x, leave_x = _slab(boxes[CENTRE_X, k], rx * cos - ry * sin, boxes[HALF_LENGTH, k])
            enter_y, leave_y = _slab(boxes[CENTRE_Y, k], rx * sin + ry * cos, boxes[HALF_WIDTH, k])
            enter = maximum(maximum(enter_x, enter_y), ZERO)
            distance = where(enter <= minimum(leave_x, leave_y), enter, FAR)
            speed = boxes[CLOSING_X, k] * rx + boxes[CLOSING_Y, k] * ry
            closing = where(distance < nearest, speed, closing)
            nearest = minimum(distance, nearest)
    store(sensors.ray_hits, (t, TO_AGENT, ray), nearest)
    store(sensors.ray_hits, (t, CLOSING, ray), closing)


@device_function
def _nearness(distance: Vec, own: Vec, ray_range: float) -> Vec:
    gap = maximum(distance - own, ZERO)
    return where(distance <= ray_range, ONE / (gap + GAP_SCALE), ZERO)


@device_function
def _scale_hits(iota: Vec, bodies: Array, a: int, sensors: Sensors, t: int, ray: int) -> None:
    """Turn the rays' hits into what body `a` observes."""
    rx, ry = _directions(iota, sensors, ray)
    own = minimum(
        bodies[body.HALF_LENGTH, a] / maximum(abs(rx), TINY),
        bodies[body.HALF_WIDTH, a] / maximum(abs(ry), TINY),
    )
    hits = sensors.ray_hits
    edge = _nearness(ONE / load(iota, hits, (t, TO_EDGE, ray)), own, sensors.ray_range)
    agent = _nearness(load(iota, hits, (t, TO_AGENT, ray)), own, sensors.ray_range)
    closing = clip(load(iota, hits, (t, CLOSING, ray)) * agent) + ZERO  # never -0
    store(hits, (t, TO_EDGE, ray), edge * GAP_SCALE)
    store(hits, (t, TO_AGENT, ray), agent * GAP_SCALE)
    store(hits, (t, CLOSING, ray), closing)


@device_function
def _write_ray(obs: Observation[Array], n: int, hits: Array, ray: int) -> None:
    for column in range(3):
        obs.rays[n, ray, column] = hits[column, ray]
    for target in range(2):
        obs.ray_mask[n, ray, target] = hits[target, ray] > ZERO


@device_function
def observe_rays(
    iota: Vec,
    bodies: Array,
    a: int,
    sensors: Sensors,
    obs: Observation[Array],
    n: int,
    t: int,
    first: int,
    stop: int,
) -> None:
    """Write the rays from `first` to `stop` of row `n`, whose body is `a`."""
    for ray in range(first, stop, width(iota)):
        cast_at_walls(iota, sensors, t, nonnegative(ray))
        cast_at_boxes(iota, sensors, t, nonnegative(ray))
        _scale_hits(iota, bodies, a, sensors, t, nonnegative(ray))
    for ray in range(first, stop):
        _write_ray(obs, n, sensors.ray_hits[t], nonnegative(ray))
