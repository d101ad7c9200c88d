"""The ray observation. Rays start at the box's centre, in the agent's frame.

Each function takes a run of rays: the CPU gives it all, and CUDA one for each thread.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.grid import MID_Z, Grid, Segments, row_segments, segments_from, window
from milemark.jit.compiler import ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    broadcast,
    count_of,
    load,
    lowest_bit,
    max_of,
    maximum,
    minimum,
    sqrt,
    store,
    where,
    width,
)
from milemark.sim.frames import FAR, clip, to_frame
from milemark.sim.memory.tables import WALLS, Spec
from milemark.sim.observation import RAY_GAP, Observation
from milemark.sim.observe.sensors import Sensors

TO_EDGE, TO_AGENT, CLOSING = range(3)  # rows of Sensors.ray_hits
MAX_GRADE = f32(0.15)  # a road may climb this much per metre and still be the agent's own level
GAP_SCALE = f32(RAY_GAP)
TINY = f32(1e-6)
SEAM = f32(1e-3)  # metres added to a segment's ends, so that no ray slips between two
QUADRANT_MARGIN = f32(0.01)  # metres, for the seam and for rounding


@device_function
def in_sight(ray_range: float, dx: Vec, dy: Vec, extent: Vec, rise: Vec) -> Vec:
    distance = sqrt(dx * dx + dy * dy)
    return (distance - extent <= ray_range) & (abs(rise) <= SAME_LEVEL + MAX_GRADE * distance)


@device_function
def _rays_toward(
    iota: Vec,
    bodies: Array,
    a: int,
    segments: Segments,
    visible: Vec,
    sensors: Sensors,
    rays: range,
) -> range:
    """Return the run of rays that spans the quadrants in which some visible segments lie.

    Rays go by quadrant: behind on the right, ahead on the right, ahead on the left, and behind.
    """
    if width(iota) == 1:  # a CUDA thread has just one ray
        return rays
    dx, dy, ux, uy, half = segments
    ahead, left = to_frame(bodies, a, dx, dy)
    long, wide = to_frame(bodies, a, ux, uy)
    long, wide = abs(long) * half + QUADRANT_MARGIN, abs(wide) * half + QUADRANT_MARGIN
    on_right, on_left = bits_of(visible & (left < wide)), bits_of(visible & (ZERO - left < wide))
    behind, in_front = bits_of(ahead < long), bits_of(ZERO - ahead < long)
    count, rear = rays.stop, sensors.rear_rays
    first = where(on_left & in_front != 0, count >> 1, count - rear)
    first = where(on_right & behind != 0, 0, where(on_right != 0, rear, first))
    stop = where(on_right & in_front != 0, (count + 1) >> 1, rear)
    stop = where(on_left & behind != 0, count, where(on_left != 0, count - rear, stop))
    return range(first, stop)


@device_function
def cast_at_walls(
    iota: Vec, bodies: Array, a: int, grids: Grid, s: int, sensors: Sensors, t: int, rays: range
) -> None:
    """Cast the agent's rays at one vector of road edges, starting at segment `s`.

    A ray r meets the line d + k u at the distance (d x u) / (r x u), with k = (d x r) / (r x u).
    One over that distance needs no division for each ray.
    """
    segments = segments_from(iota, grids, s, bodies[body.X, a], bodies[body.Y, a])
    dx, dy, ux, uy, half = segments
    rise = load(iota, grids.heights, (MID_Z, s)) - bodies[body.BOTTOM, a]
    visible = in_sight(sensors.ray_range, dx, dy, half + SEAM, rise)
    if count_of(visible):
        area = dx * uy - dy * ux
        scale = where(visible, ONE / where(abs(area) > TINY, area, TINY), ZERO)
        shrunk = scale / (half + SEAM)
        mx, my = to_frame(bodies, a, dx * shrunk, dy * shrunk)
        hx, hy = to_frame(bodies, a, ux * scale, uy * scale)
        for ray in _rays_toward(iota, bodies, a, segments, visible, sensors, rays):
            rx = sensors.ray_direction[0, nonnegative(ray)]
            ry = sensors.ray_direction[1, nonnegative(ray)]
            inverse = rx * hy - ry * hx
            at = (t, ray * width(iota))
            met = where(abs(mx * ry - my * rx) < inverse, inverse, ZERO)
            store(sensors.wall_hits, at, maximum(load(iota, sensors.wall_hits, at), met))


@device_function
def cast_at_grid(
    iota: Vec, bodies: Array, a: int, grids: Grid, g: int, sensors: Sensors, t: int, rays: range
) -> None:
    for ray in rays:
        store(sensors.wall_hits, (t, ray * width(iota)), broadcast(iota, ONE / FAR))
    x, y = bodies[body.X, a], bodies[body.Y, a]
    first_row, stop_row, first_column, stop_column = window(grids, g, x, y, sensors.ray_range)
    for row in range(first_row, stop_row):
        for s in row_segments(iota, grids, g, row, first_column, stop_column):
            cast_at_walls(iota, bodies, a, grids, s, sensors, t, rays)
    for ray in rays:
        inverse = max_of(load(iota, sensors.wall_hits, (t, ray * width(iota))))
        sensors.ray_hits[t, TO_EDGE, nonnegative(ray)] = ONE / inverse


@device_function
def slab(centre: float, direction: Vec, half: float) -> tuple[Vec, Vec]:
    """Return where rays from 0 enter and leave the band `centre` +- `half` on one axis."""
    inverse = ONE / where(abs(direction) > TINY, direction, TINY)
    return centre * inverse - half * abs(inverse), centre * inverse + half * abs(inverse)


@device_function
def cast_at_body(
    iota: Vec, bodies: Array, a: int, b: int, sensors: Sensors, t: int, rays: range
) -> None:
    """Cast the rays of body `a` at the box of body `b`."""
    dx, dy = bodies[body.X, b] - bodies[body.X, a], bodies[body.Y, b] - bodies[body.Y, a]
    cx, cy = to_frame(bodies, b, dx, dy)
    cos, sin = to_frame(bodies, b, bodies[body.COS, a], bodies[body.SIN, a])
    dvx, dvy = bodies[body.VX, a] - bodies[body.VX, b], bodies[body.VY, a] - bodies[body.VY, b]
    vx, vy = to_frame(bodies, a, dvx, dvy)
    long, wide = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]
    hits = sensors.ray_hits
    for ray in rays:
        rx = load(iota, sensors.ray_direction, (0, ray))
        ry = load(iota, sensors.ray_direction, (1, ray))
        enter_x, leave_x = slab(cx, rx * cos - ry * sin, long)
        enter_y, leave_y = slab(cy, rx * sin + ry * cos, wide)
        enter = maximum(maximum(enter_x, enter_y), ZERO)
        nearest = load(iota, hits, (t, TO_AGENT, ray))
        nearer = (enter <= minimum(leave_x, leave_y)) & (enter < nearest)
        store(hits, (t, TO_AGENT, ray), where(nearer, enter, nearest))
        closing = load(iota, hits, (t, CLOSING, ray))
        store(hits, (t, CLOSING, ray), where(nearer, vx * rx + vy * ry, closing))


@device_function
def cast_at_bodies(
    iota: Vec, bodies: Array, a: int, b: int, sensors: Sensors, t: int, rays: range
) -> None:
    """Cast the agent's rays at one vector of bodies, starting at slot `b`."""
    dx = load(iota, bodies, (body.X, b)) - bodies[body.X, a]
    dy = load(iota, bodies, (body.Y, b)) - bodies[body.Y, a]
    rise = load(iota, bodies, (body.BOTTOM, b)) - bodies[body.BOTTOM, a]
    visible = in_sight(sensors.ray_range, dx, dy, load(iota, bodies, (body.RADIUS, b)), rise)
    others = bits_of(visible & (iota + b != a))
    while others:
        cast_at_body(iota, bodies, a, nonnegative(b + lowest_bit(iota, others)), sensors, t, rays)
        others &= others - 1


@device_function
def scale_hits(iota: Vec, bodies: Array, a: int, sensors: Sensors, t: int, ray: int) -> None:
    """Turn the hits of the rays from `ray` on into what is observed."""
    rx = load(iota, sensors.ray_direction, (0, ray))
    ry = load(iota, sensors.ray_direction, (1, ray))
    own = minimum(
        bodies[body.HALF_LENGTH, a] / maximum(abs(rx), TINY),
        bodies[body.HALF_WIDTH, a] / maximum(abs(ry), TINY),
    )
    hits = sensors.ray_hits
    nearness = broadcast(iota, ZERO)
    for target in range(2):
        distance = load(iota, hits, (t, target, ray))
        gap = maximum(distance - own, ZERO)
        nearness = where(distance <= sensors.ray_range, ONE / (gap + GAP_SCALE), ZERO)
        store(hits, (t, target, ray), nearness * GAP_SCALE)
    closing = clip(load(iota, hits, (t, CLOSING, ray)) * nearness) + ZERO  # never -0
    store(hits, (t, CLOSING, ray), closing)


@device_function
def write_ray(obs: Observation[Array], n: int, hits: Array, ray: int) -> None:
    for column in range(3):
        obs.rays[n, ray, column] = hits[column, ray]
    for target in range(2):
        obs.ray_mask[n, ray, target] = hits[target, ray] > ZERO


@device_function
def observe_rays(
    iota: Vec,
    grids: Grid,
    spec: Spec,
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
    hits = sensors.ray_hits
    rays, vectors = range(first, stop), range(first, stop, width(iota))
    walls = nonnegative(spec.first_grid + WALLS)
    cast_at_grid(iota, bodies, a, grids, walls, sensors, t, rays)
    for ray in vectors:
        store(hits, (t, TO_AGENT, ray), broadcast(iota, FAR))
    for b in range(0, spec.slots, width(iota)):
        cast_at_bodies(iota, bodies, a, b, sensors, t, vectors)
    for ray in vectors:
        scale_hits(iota, bodies, a, sensors, t, ray)
    for ray in rays:
        write_ray(obs, n, hits[t], nonnegative(ray))
