"""The ray observation. Rays start at the box's centre, in the agent's frame.

They are cast at the lists that `ray_targets.py` makes, one for each side of the agent. A
function that is given a `ray` takes one vector of rays, from that one on.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, broadcast, load, maximum, minimum, store, where, width
from milemark.jit.teams import Team, greatest, least, share_of
from milemark.sim.frames import FAR, clip
from milemark.sim.observation import RAY_GAP, Observation
from milemark.sim.observe.sensors import RayScratch, Sensors

TO_EDGE, TO_AGENT, CLOSING = range(3)  # rows of RayScratch.hits
RIGHT, LEFT = range(2)
# A wall is a road edge's segment d + k u, with k from -h to h. A ray r meets its line at the
# distance (d x u) / (r x u), where k = (d x r) / (r x u). So that no ray needs a division, the
# wall is listed as its middle d / (h (d x u)) and its way u / (d x u).
MIDDLE_X, MIDDLE_Y, WAY_X, WAY_Y = range(4)
# A box is listed with its centre and the agent's heading in its own frame, its half sizes, and the
# agent's velocity relative to it in the agent's frame.
CENTRE_X, CENTRE_Y, COS, SIN, HALF_LENGTH, HALF_WIDTH, CLOSING_X, CLOSING_Y = range(8)
GAP_SCALE = f32(RAY_GAP)
TINY = f32(1e-6)

Counts = tuple[int, int]  # of the lists on the right and on the left


@device_function
def _directions(iota: Vec, sensors: Sensors, ray: int) -> tuple[Vec, Vec]:
    return load(iota, sensors.ray_direction, (0, ray)), load(iota, sensors.ray_direction, (1, ray))


@device_function
def _sides_of(iota: Vec, sensors: Sensors, ray: int) -> range:
    """Return the sides to which some rays point. The first half of all points to the right."""
    half = sensors.rays >> 1
    return range(RIGHT if ray < half else LEFT, LEFT + 1 if ray + width(iota) > half else LEFT)


@device_function
def clear_hits(iota: Vec, hits: Array, ray: int) -> None:
    store(hits, (TO_EDGE, ray), broadcast(iota, ONE / FAR))
    store(hits, (TO_AGENT, ray), broadcast(iota, FAR))
    store(hits, (CLOSING, ray), broadcast(iota, ZERO))


@device_function
def _meet_walls(iota: Vec, sensors: Sensors, scratch: RayScratch, counts: Counts, ray: int) -> None:
    """Raise the rays' hits on edges, which are one over the distance, by the listed walls."""
    rx, ry = _directions(iota, sensors, ray)
    nearest = load(iota, scratch.hits, (TO_EDGE, ray))
    for side in _sides_of(iota, sensors, ray):
        walls = scratch.walls[side]
        for number in range(counts[LEFT] if side == LEFT else counts[RIGHT]):
            k = nonnegative(number)
            inverse = rx * walls[WAY_Y, k] - ry * walls[WAY_X, k]
            is_met = abs(walls[MIDDLE_X, k] * ry - walls[MIDDLE_Y, k] * rx) < inverse
            nearest = maximum(nearest, where(is_met, inverse, ZERO))
    store(scratch.hits, (TO_EDGE, ray), nearest)


@device_function
def _slab(centre: float, direction: Vec, half: float) -> tuple[Vec, Vec]:
    """Return where rays from 0 enter and leave the band `centre` +- `half` on one axis."""
    inverse = ONE / where(abs(direction) > TINY, direction, TINY)
    return centre * inverse - half * abs(inverse), centre * inverse + half * abs(inverse)


@device_function
def _meet_boxes(iota: Vec, sensors: Sensors, scratch: RayScratch, counts: Counts, ray: int) -> None:
    """Shorten the rays' hits on agents by the listed boxes, and note the closing speeds."""
    rx, ry = _directions(iota, sensors, ray)
    nearest = load(iota, scratch.hits, (TO_AGENT, ray))
    closing = load(iota, scratch.hits, (CLOSING, ray))
    for side in _sides_of(iota, sensors, ray):
        boxes = scratch.boxes[side]
        for number in range(counts[LEFT] if side == LEFT else counts[RIGHT]):
            k = nonnegative(number)
            cos, sin = boxes[COS, k], boxes[SIN, k]
            enter_x, leave_x = _slab(boxes[CENTRE_X, k], rx * cos - ry * sin, boxes[HALF_LENGTH, k])
            enter_y, leave_y = _slab(boxes[CENTRE_Y, k], rx * sin + ry * cos, boxes[HALF_WIDTH, k])
            enter = maximum(maximum(enter_x, enter_y), ZERO)
            distance = where(enter <= minimum(leave_x, leave_y), enter, FAR)
            speed = boxes[CLOSING_X, k] * rx + boxes[CLOSING_Y, k] * ry
            closing = where(distance < nearest, speed, closing)
            nearest = minimum(distance, nearest)
    store(scratch.hits, (TO_AGENT, ray), nearest)
    store(scratch.hits, (CLOSING, ray), closing)


@device_function
def cast_at_walls(iota: Vec, sensors: Sensors, scratch: RayScratch, counts: Counts) -> None:
    for ray in range(0, sensors.rays, width(iota)):
        _meet_walls(iota, sensors, scratch, counts, nonnegative(ray))


@device_function
def cast_at_boxes(iota: Vec, sensors: Sensors, scratch: RayScratch, counts: Counts) -> None:
    for ray in range(0, sensors.rays, width(iota)):
        _meet_boxes(iota, sensors, scratch, counts, nonnegative(ray))


@device_function
def _nearness(distance: Vec, own: Vec, ray_range: float) -> Vec:
    gap = maximum(distance - own, ZERO)
    return where(distance <= ray_range, ONE / (gap + GAP_SCALE), ZERO)


@device_function
def _pool_hits(iota: Vec, team: Team, hits: Array, ray: int) -> tuple[Vec, Vec, Vec]:
    """Return the nearest of all members' hits: metres to an edge and an agent, and its speed."""
    own = load(iota, hits, (TO_AGENT, ray))
    nearest = least(team, own)
    closing = greatest(team, where(own == nearest, load(iota, hits, (CLOSING, ray)), -FAR))
    return ONE / greatest(team, load(iota, hits, (TO_EDGE, ray))), nearest, closing


@device_function
def _scale_hits(
    iota: Vec, team: Team, bodies: Array, a: int, sensors: Sensors, hits: Array, ray: int
) -> None:
    """Turn the rays' hits into what body `a` observes."""
    rx, ry = _directions(iota, sensors, ray)
    own = minimum(
        bodies[body.HALF_LENGTH, a] / maximum(abs(rx), TINY),
        bodies[body.HALF_WIDTH, a] / maximum(abs(ry), TINY),
    )
    to_edge, to_agent, closing = _pool_hits(iota, team, hits, ray)
    edge = _nearness(to_edge, own, sensors.ray_range)
    agent = _nearness(to_agent, own, sensors.ray_range)
    store(hits, (TO_EDGE, ray), edge * GAP_SCALE)
    store(hits, (TO_AGENT, ray), agent * GAP_SCALE)
    store(hits, (CLOSING, ray), clip(closing * agent) + ZERO)  # never -0


@device_function
def write_rays(
    iota: Vec,
    team: Team,
    bodies: Array,
    a: int,
    sensors: Sensors,
    hits: Array,
    obs: Observation[Array],
    n: int,
) -> None:
    """Write row `n`, whose body is `a`, once each member has cast the rays at its targets."""
    for ray in range(0, sensors.rays, width(iota)):
        _scale_hits(iota, team, bodies, a, sensors, hits, nonnegative(ray))
    for number in share_of(team, range(sensors.rays)):
        ray = nonnegative(number)
        for column in range(3):
            obs.rays[n, ray, column] = hits[column, ray]
        for target in range(2):
            obs.ray_mask[n, ray, target] = hits[target, ray] > ZERO
