"""Kernel pieces for the ray observation. Rays start at the box's centre, in the agent's frame."""

import numpy as np

from milemark.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry import segments as segment
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.grid import Grid, row_segments, window
from milemark.geometry.jit import ONE, ZERO, f32, shared
from milemark.sim.dynamics import FAR, clip
from milemark.sim.neighbours import candidates, is_other, to_frame
from milemark.sim.tables import SCENE, Seen, Sensors, State, Traffic
from milemark.sim.task import length

TO_EDGE, TO_AGENT, CLOSING = range(3)  # rows of Sensors.ray_hits
MAX_GRADE = f32(0.15)  # a road may climb this much per metre and still be the agent's own level
GAP_SCALE = f32(4.0)  # metres: the gap that reads as 0.5
TINY = f32(1e-6)
SEAM = f32(1e-3)  # metres added to a segment's ends, so that no ray slips between two


def ray_directions(count: int) -> Array:
    """float32 [2, count], from behind on the right to behind on the left, and denser ahead."""
    spread = (2 * np.arange(count) + 1) / max(count, 1) - 1
    angle = np.pi * spread * (0.2 + 0.8 * spread**2)
    return np.stack([np.cos(angle), np.sin(angle)], dtype=np.float32)


@shared
def in_sight(sensors: Sensors, distance: float, extent: float, rise: float) -> bool:
    return (distance - extent <= sensors.ray_range) & (
        abs(rise) <= SAME_LEVEL + MAX_GRADE * distance
    )


@shared
def cast_at_edges(traffic: Traffic, walls: Grid, sensors: Sensors, n: int) -> None:
    bodies, segments, hits = traffic.bodies, walls.segments, sensors.ray_hits
    x, y, scene = bodies[n, body.X], bodies[n, body.Y], traffic.rows[n, SCENE]
    first_row, stop_row, first, stop = window(walls, scene, x, y, sensors.ray_range)
    for row in range(first_row, stop_row):
        begin, end = row_segments(walls, scene, row, first, stop)
        for s in range(begin, end):
            mx, my = to_frame(
                bodies, n, segments[s, segment.MID_X] - x, segments[s, segment.MID_Y] - y
            )
            span, rise = (
                segments[s, segment.HALF_SPAN] + SEAM,
                segments[s, segment.MID_Z] - bodies[n, body.BOTTOM],
            )
            if in_sight(sensors, length(mx, my), span, rise):
                ux, uy = to_frame(bodies, n, segments[s, segment.DIR_X], segments[s, segment.DIR_Y])
                across = mx * uy - my * ux
                for ray in range(hits.shape[2]):
                    rx, ry = sensors.ray_direction[0, ray], sensors.ray_direction[1, ray]
                    slant = rx * uy - ry * ux
                    distance = across / slant
                    met = (distance >= ZERO) & (abs(mx * ry - my * rx) <= span * abs(slant))
                    hits[n, TO_EDGE, ray] = min(hits[n, TO_EDGE, ray], distance if met else FAR)


@shared
def slab(centre: float, direction: float, half: float) -> tuple[float, float]:
    """Where a ray from 0 enters and leaves the band `centre` +- `half` on one axis."""
    inverse = ONE / (direction if abs(direction) > TINY else TINY)
    return centre * inverse - half * abs(inverse), centre * inverse + half * abs(inverse)


@shared
def cast_at_body(bodies: Array, sensors: Sensors, n: int, b: int) -> None:
    hits = sensors.ray_hits
    cx, cy = to_frame(
        bodies, b, bodies[b, body.X] - bodies[n, body.X], bodies[b, body.Y] - bodies[n, body.Y]
    )
    cos, sin = to_frame(bodies, b, bodies[n, body.COS], bodies[n, body.SIN])
    vx, vy = to_frame(
        bodies, n, bodies[n, body.VX] - bodies[b, body.VX], bodies[n, body.VY] - bodies[b, body.VY]
    )
    long, wide = bodies[b, body.HALF_LENGTH], bodies[b, body.HALF_WIDTH]
    for ray in range(hits.shape[2]):
        rx, ry = sensors.ray_direction[0, ray], sensors.ray_direction[1, ray]
        enter_x, leave_x = slab(cx, rx * cos - ry * sin, long)
        enter_y, leave_y = slab(cy, rx * sin + ry * cos, wide)
        enter = max(enter_x, enter_y, ZERO)
        nearer = (enter <= min(leave_x, leave_y)) & (enter < hits[n, TO_AGENT, ray])
        hits[n, TO_AGENT, ray] = enter if nearer else hits[n, TO_AGENT, ray]
        hits[n, CLOSING, ray] = vx * rx + vy * ry if nearer else hits[n, CLOSING, ray]


@shared
def cast_at_agents(traffic: Traffic, state: State, sensors: Sensors, n: int) -> None:
    bodies = traffic.bodies
    for logged in range(2):
        first, stop = candidates(traffic, state, n, logged)
        for b in range(first, stop):
            distance = length(
                bodies[b, body.X] - bodies[n, body.X], bodies[b, body.Y] - bodies[n, body.Y]
            )
            rise = bodies[b, body.BOTTOM] - bodies[n, body.BOTTOM]
            if in_sight(sensors, distance, bodies[b, body.RADIUS], rise) and is_other(
                traffic, state, n, b
            ):
                cast_at_body(bodies, sensors, n, b)


@shared
def observe_rays(
    traffic: Traffic, walls: Grid, state: State, sensors: Sensors, seen: Seen, n: int
) -> None:
    hits = sensors.ray_hits
    for ray in range(hits.shape[2]):
        hits[n, TO_EDGE, ray] = hits[n, TO_AGENT, ray] = FAR
    cast_at_edges(traffic, walls, sensors, n)
    cast_at_agents(traffic, state, sensors, n)
    for ray in range(hits.shape[2]):
        own = min(
            traffic.bodies[n, body.HALF_LENGTH] / max(abs(sensors.ray_direction[0, ray]), TINY),
            traffic.bodies[n, body.HALF_WIDTH] / max(abs(sensors.ray_direction[1, ray]), TINY),
        )
        for target in range(2):
            if hits[n, target, ray] <= sensors.ray_range:
                softened_gap = max(hits[n, target, ray] - own, ZERO) + GAP_SCALE
                seen.rays[n, ray, target] = GAP_SCALE / softened_gap
                seen.ray_mask[n, ray, target] = True
                if target == TO_AGENT:
                    seen.rays[n, ray, CLOSING] = clip(hits[n, CLOSING, ray] / softened_gap)
