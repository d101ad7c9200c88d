"""Kernel pieces for the ego, partner and road observations. `observation.py` names the columns."""

import math

from milemark.geometry import bodies as body
from milemark.geometry import segments as segment
from milemark.geometry.grid import Grid, row_segments, window
from milemark.geometry.jit import ONE, TWO, ZERO, f32, shared
from milemark.scene import MapKind
from milemark.sim.dynamics import DT, acceleration_action, clip, steer_action
from milemark.sim.neighbours import candidates, is_other, keep_nearest, to_frame
from milemark.sim.tables import LAST_TICK, SCENE, Seen, Sensors, State, Traffic
from milemark.sim.task import length, to_goal
from milemark.sim.worlds import SEGMENT_LENGTH

PER_SPEED = f32(1 / 40)  # m/s
PER_HALF_LENGTH, PER_HALF_WIDTH = f32(2 / 25), f32(2 / 5)  # metres
PER_LOG_DISTANCE = f32(1 / 7)  # of log(1 + metres)
PER_TICK = f32(1 / 200)
HALF_SEGMENT = f32(SEGMENT_LENGTH / 2)
EDGE, LANE = f32(MapKind.ROAD_EDGE), f32(MapKind.LANE)


@shared
def time_left(traffic: Traffic, state: State, n: int) -> float:
    return f32(traffic.rows[n, LAST_TICK] - state.tick[n]) * DT


@shared
def observe_ego(traffic: Traffic, state: State, seen: Seen, n: int) -> None:
    bodies, speed, seconds = traffic.bodies, state.speed[n], time_left(traffic, state, n)
    dx, dy = to_goal(traffic, n)
    ahead, left = to_frame(bodies, n, dx, dy)
    distance = max(length(dx, dy), f32(0.01))
    seen.ego[n, 0] = clip(speed * PER_SPEED)
    seen.ego[n, 1] = min(bodies[n, body.HALF_LENGTH] * PER_HALF_LENGTH, ONE)
    seen.ego[n, 2] = min(bodies[n, body.HALF_WIDTH] * PER_HALF_WIDTH, ONE)
    seen.ego[n, 3] = clip(ahead / distance)
    seen.ego[n, 4] = clip(left / distance)
    seen.ego[n, 5] = min(f32(math.log(ONE + distance)) * PER_LOG_DISTANCE, ONE)
    seen.ego[n, 6] = steer_action(ahead, left, bodies[n, body.HALF_LENGTH], speed)
    seen.ego[n, 7] = min(seconds / DT * PER_TICK, ONE)
    seen.ego[n, 8] = acceleration_action(TWO * (distance - speed * seconds) / (seconds * seconds))


@shared
def nearest_partners(traffic: Traffic, state: State, sensors: Sensors, n: int, room: int) -> int:
    """Rank the other agents within the radius by the distance between centres."""
    bodies, count = traffic.bodies, 0
    for logged in range(2):
        first, stop = candidates(traffic, state, n, logged)
        for b in range(first, stop):
            dx, dy = bodies[b, body.X] - bodies[n, body.X], bodies[b, body.Y] - bodies[n, body.Y]
            distance = dx * dx + dy * dy
            if distance <= sensors.radius * sensors.radius and is_other(traffic, state, n, b):
                count = keep_nearest(
                    sensors.nearest, sensors.nearest_distance, n, count, room, b, distance
                )
    return count


@shared
def observe_partners(traffic: Traffic, state: State, sensors: Sensors, seen: Seen, n: int) -> None:
    bodies, out = traffic.bodies, seen.partners
    for slot in range(nearest_partners(traffic, state, sensors, n, out.shape[1])):
        b = sensors.nearest[n, slot]
        x, y = to_frame(
            bodies, n, bodies[b, body.X] - bodies[n, body.X], bodies[b, body.Y] - bodies[n, body.Y]
        )
        cos, sin = to_frame(bodies, n, bodies[b, body.COS], bodies[b, body.SIN])
        vx, vy = to_frame(bodies, n, bodies[b, body.VX], bodies[b, body.VY])
        out[n, slot, 0], out[n, slot, 1] = clip(x / sensors.radius), clip(y / sensors.radius)
        out[n, slot, 2], out[n, slot, 3] = clip(cos), clip(sin)
        out[n, slot, 4], out[n, slot, 5] = clip(vx * PER_SPEED), clip(vy * PER_SPEED)
        out[n, slot, 6] = min(bodies[b, body.HALF_LENGTH] * PER_HALF_LENGTH, ONE)
        out[n, slot, 7] = min(bodies[b, body.HALF_WIDTH] * PER_HALF_WIDTH, ONE)
        out[n, slot, 8] = bodies[b, body.IS_VEHICLE]
        seen.partner_mask[n, slot] = True


@shared
def nearest_segments(traffic: Traffic, road: Grid, sensors: Sensors, n: int, room: int) -> int:
    """Rank the segments within the radius by the distance to their nearest point."""
    x, y, scene = traffic.bodies[n, body.X], traffic.bodies[n, body.Y], traffic.rows[n, SCENE]
    segments, count = road.segments, 0
    first_row, stop_row, first, stop = window(road, scene, x, y, sensors.radius)
    for row in range(first_row, stop_row):
        begin, end = row_segments(road, scene, row, first, stop)
        for s in range(begin, end):
            dx, dy = segments[s, segment.MID_X] - x, segments[s, segment.MID_Y] - y
            ux, uy = segments[s, segment.DIR_X], segments[s, segment.DIR_Y]
            beyond = max(abs(dx * ux + dy * uy) - segments[s, segment.HALF_SPAN], ZERO)
            across = dy * ux - dx * uy
            distance = beyond * beyond + across * across
            if distance <= sensors.radius * sensors.radius:
                count = keep_nearest(
                    sensors.nearest, sensors.nearest_distance, n, count, room, s, distance
                )
    return count


@shared
def observe_road(traffic: Traffic, road: Grid, sensors: Sensors, seen: Seen, n: int) -> None:
    bodies, segments, out = traffic.bodies, road.segments, seen.road
    reach = sensors.radius + HALF_SEGMENT
    for slot in range(nearest_segments(traffic, road, sensors, n, out.shape[1])):
        s = sensors.nearest[n, slot]
        dx, dy = (
            segments[s, segment.MID_X] - bodies[n, body.X],
            segments[s, segment.MID_Y] - bodies[n, body.Y],
        )
        x, y = to_frame(bodies, n, dx, dy)
        cos, sin = to_frame(bodies, n, segments[s, segment.DIR_X], segments[s, segment.DIR_Y])
        out[n, slot, 0], out[n, slot, 1] = clip(x / reach), clip(y / reach)
        out[n, slot, 2], out[n, slot, 3] = clip(cos), clip(sin)
        out[n, slot, 4] = min(segments[s, segment.HALF_SPAN] / HALF_SEGMENT, ONE)
        out[n, slot, 5] = f32(segments[s, segment.KIND] == EDGE)
        out[n, slot, 6] = f32(segments[s, segment.KIND] == LANE)
        seen.road_mask[n, slot] = True
