"""The ray observation. Rays start at the box's centre, in the agent's frame.

Each function takes a run of rays: the CPU gives it all, and CUDA one for each thread.
"""

from milemark.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry import segments as segment
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.grid import Grid, row_segments, window
from milemark.geometry.jit import ONE, ZERO, f32, natural, shared
from milemark.geometry.simd import Pack, least, load, most, pick, spread, store, width
from milemark.sim import tables
from milemark.sim.kernels.frames import FAR, clip, length, place_of, to_frame
from milemark.sim.tables import Layout, Seen, Sensors, Traffic

TO_EDGE, TO_AGENT, CLOSING = range(3)  # rows of Sensors.ray_hits
MAX_GRADE = f32(0.15)  # a road may climb this much per metre and still be the agent's own level
GAP_SCALE = f32(4.0)  # metres: the gap that reads as 0.5
TINY = f32(1e-6)
SEAM = f32(1e-3)  # metres added to a segment's ends, so that no ray slips between two


@shared
def in_sight(ray_range: float, distance: float, extent: float, rise: float) -> bool:
    return (distance - extent <= ray_range) & (abs(rise) <= SAME_LEVEL + MAX_GRADE * distance)


@shared
def cast_at_segment(
    ramp: Pack, bodies: Array, a: int, table: Array, s: int, sensors: Sensors, t: int, rays: range
) -> None:
    mx, my = to_frame(
        bodies,
        a,
        table[segment.MID_X, s] - bodies[body.X, a],
        table[segment.MID_Y, s] - bodies[body.Y, a],
    )
    span, rise = (
        table[segment.HALF_SPAN, s] + SEAM,
        table[segment.MID_Z, s] - bodies[body.BOTTOM, a],
    )
    if in_sight(sensors.ray_range, length(mx, my), span, rise):
        ux, uy = to_frame(bodies, a, table[segment.DIR_X, s], table[segment.DIR_Y, s])
        for ray in rays:
            rx, ry = (
                load(ramp, sensors.ray_direction, (0, ray)),
                load(ramp, sensors.ray_direction, (1, ray)),
            )
            slant = rx * uy - ry * ux
            distance = (mx * uy - my * ux) / pick(abs(slant) > TINY, slant, TINY)
            met = (distance >= ZERO) & (abs(mx * ry - my * rx) <= span * abs(slant))
            at = (t, TO_EDGE, ray)
            store(
                sensors.ray_hits,
                at,
                least(load(ramp, sensors.ray_hits, at), pick(met, distance, FAR)),
            )


@shared
def slab(centre: float, direction: Pack, half: float) -> tuple[Pack, Pack]:
    """Where rays from 0 enter and leave the band `centre` +- `half` on one axis."""
    inverse = ONE / pick(abs(direction) > TINY, direction, TINY)
    return centre * inverse - half * abs(inverse), centre * inverse + half * abs(inverse)


@shared
def cast_at_body(
    ramp: Pack, bodies: Array, a: int, b: int, sensors: Sensors, t: int, rays: range
) -> None:
    cx, cy = to_frame(
        bodies, b, bodies[body.X, b] - bodies[body.X, a], bodies[body.Y, b] - bodies[body.Y, a]
    )
    cos, sin = to_frame(bodies, b, bodies[body.COS, a], bodies[body.SIN, a])
    vx, vy = to_frame(
        bodies, a, bodies[body.VX, a] - bodies[body.VX, b], bodies[body.VY, a] - bodies[body.VY, b]
    )
    long, wide, hits = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b], sensors.ray_hits
    for ray in rays:
        rx, ry = (
            load(ramp, sensors.ray_direction, (0, ray)),
            load(ramp, sensors.ray_direction, (1, ray)),
        )
        enter_x, leave_x = slab(cx, rx * cos - ry * sin, long)
        enter_y, leave_y = slab(cy, rx * sin + ry * cos, wide)
        enter, nearest = most(most(enter_x, enter_y), ZERO), load(ramp, hits, (t, TO_AGENT, ray))
        nearer = (enter <= least(leave_x, leave_y)) & (enter < nearest)
        store(hits, (t, TO_AGENT, ray), pick(nearer, enter, nearest))
        store(
            hits,
            (t, CLOSING, ray),
            pick(nearer, vx * rx + vy * ry, load(ramp, hits, (t, CLOSING, ray))),
        )


@shared
def write_ray(
    bodies: Array, a: int, sensors: Sensors, seen: Seen, n: int, t: int, ray: int
) -> None:
    own = min(
        bodies[body.HALF_LENGTH, a] / max(abs(sensors.ray_direction[0, ray]), TINY),
        bodies[body.HALF_WIDTH, a] / max(abs(sensors.ray_direction[1, ray]), TINY),
    )
    nearness = ZERO
    for target in range(2):
        distance = sensors.ray_hits[t, target, ray]
        met = seen.ray_mask[n, ray, target] = distance <= sensors.ray_range
        nearness = f32(met) / (max(distance - own, ZERO) + GAP_SCALE)
        seen.rays[n, ray, target] = GAP_SCALE * nearness
    seen.rays[n, ray, CLOSING] = clip(sensors.ray_hits[t, CLOSING, ray] * nearness) + ZERO  # no -0


@shared
def observe_rays(
    ramp: Pack,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    sensors: Sensors,
    seen: Seen,
    n: int,
    t: int,
    first: int,
    stop: int,
) -> None:
    (w, a), bodies, rays = place_of(layout, n), traffic.bodies, range(first, stop, width(ramp))
    x, y, walls = (
        bodies[body.X, a],
        bodies[body.Y, a],
        natural(layout.worlds[w, tables.FIRST_GRID] + tables.WALLS),
    )
    for ray in rays:
        for row in range(3):
            store(sensors.ray_hits, (t, row, ray), spread(ramp, FAR))
    first_row, stop_row, first_column, stop_column = window(grids, walls, x, y, sensors.ray_range)
    for row in range(first_row, stop_row):
        begin, end = row_segments(grids, walls, row, first_column, stop_column)
        for s in range(begin, end):
            cast_at_segment(ramp, bodies, a, grids.segments, natural(s), sensors, t, rays)
    for agent in range(layout.worlds[w, tables.SLOTS]):
        b = natural(layout.worlds[w, tables.FIRST_SLOT] + agent)
        distance, rise = (
            length(bodies[body.X, b] - x, bodies[body.Y, b] - y),
            bodies[body.BOTTOM, b] - bodies[body.BOTTOM, a],
        )
        if in_sight(sensors.ray_range, distance, bodies[body.RADIUS, b], rise) & (b != a):
            cast_at_body(ramp, bodies, a, b, sensors, t, rays)
    for ray in range(first, stop):
        write_ray(bodies, a, sensors, seen, n, t, natural(ray))
