"""Where each manoeuvre takes the actor: a path for each offset, and a pace for each acceleration.

Paths are simulated with the real steering controller, from where the actor will be once its
delayed actions have taken effect. A route that is driven in reverse is treated as if the car
faced the other way.
"""

import math
from typing import NamedTuple

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, broadcast, load, maximum, minimum, store
from milemark.jit.teams import Team, share_of
from milemark.routes import points
from milemark.routes.points import locate, pose_at
from milemark.sim.delay import action_given
from milemark.sim.dynamics import MAX_BRAKING, REAR_AXLE, bicycle
from milemark.sim.frames import DT, along_arc, turn_back
from milemark.sim.observe.passes import Viewer
from milemark.sim.observe.table.scratch import (
    COS,
    METRES,
    MOMENT_COUNT,
    RATES,
    SIN,
    SPEED,
    STATIONS,
    TableScratch,
    X,
    Y,
    Z,
)
from milemark.sim.steering import curvature_toward
from milemark.sim.tasks.route import BRISK, field_at, lawful_speed

LEAST_STEP, STEP_SECONDS = f32(1.0), f32(0.3)  # metres and seconds between stations
FIRST_STEP = f32(0.35)  # metres: near the start, a swinging corner is followed more closely
LEAST_SIGHT, SIGHT_BRAKING = f32(55.0), f32(2.0)  # metres, and m/s2 at which it can stop in sight
SPEEDING_UP, SLOWING = f32(1.8), f32(3.0)  # m/s2: on a path, and for a bend, a limit or a line


class Start(NamedTuple):
    """The actor as its manoeuvres begin. Its heading and speed are in the direction of travel."""

    seconds: float  # from now
    arc: float
    offset: float
    speed: float
    x: float
    y: float
    cos: float
    sin: float
    axle: float  # metres from the rear axle forward to the centre
    half_length: float
    half_width: float


@device_function
def start_of(me: Viewer, history: Array, delay: int, own: Array) -> Start:
    """Return the start, by driving a copy of the actor's body through its delayed actions."""
    actor = me.actor
    for field in range(body.MOVING + body.FIXED):
        own[field, 0] = me.bodies[field, me.a]
    speed = actor.speed
    for age in range(actor.age - delay, actor.age):
        accel_action, steer = action_given(history, age)
        speed = bicycle(own, 0, speed, accel_action, steer)
    x, y, half_length = own[body.X, 0], own[body.Y, 0], own[body.HALF_LENGTH, 0]
    arc, offset = locate(me.route, actor.arc, x, y)
    return Start(
        f32(delay) * DT,
        arc,
        offset,
        speed * actor.way,
        x,
        y,
        own[body.COS, 0] * actor.way,
        own[body.SIN, 0] * actor.way,
        REAR_AXLE * half_length * actor.way,
        half_length,
        own[body.HALF_WIDTH, 0],
    )


@device_function
def _root(square: float) -> float:
    return f32(math.sqrt(max(square, ZERO)))


@device_function
def sight_at(speed: float) -> float:
    """Return the metres ahead that the paths cover at this speed."""
    return LEAST_SIGHT + speed * speed / (TWO * SIGHT_BRAKING)


@device_function
def lay_paths(
    lane_ids: Vec,
    me: Viewer,
    start: Start,
    step_seconds: float,
    target: Vec,
    scratch: TableScratch,
) -> tuple[int, Vec]:
    """Write the stations and the paths. Returns the number of stations, and the first curvature."""
    route, stations, paths = me.route, scratch.stations, scratch.paths
    x, y = broadcast(lane_ids, start.x), broadcast(lane_ids, start.y)
    cos, sin = broadcast(lane_ids, start.cos), broadcast(lane_ids, start.sin)
    metres, speed, count, first_curvature = (
        ZERO,
        max(start.speed, ZERO),
        0,
        broadcast(lane_ids, ZERO),
    )
    sight = sight_at(speed)
    while count < STATIONS and metres < sight:
        j, arc = nonnegative(count), start.arc + metres
        route_x, route_y, route_cos, route_sin = pose_at(route, arc)
        cruising = max(lawful_speed(route, me.actor, arc), start.speed)
        fastest = min(cruising, BRISK * field_at(route, arc, points.BEND_SPEED))
        stations[X, j], stations[Y, j] = route_x, route_y
        stations[Z, j] = field_at(route, arc, points.Z)
        stations[METRES, j], stations[SPEED, j] = metres, fastest
        store(paths, (j, X, 0), x)
        store(paths, (j, Y, 0), y)
        store(paths, (j, COS, 0), cos)
        store(paths, (j, SIN, 0), sin)

        beyond, offset = turn_back(x - route_x, y - route_y, route_cos, route_sin)
        curvature = curvature_toward(
            route, arc - start.axle, speed, step_seconds, (cos, sin), offset, target
        )
        if count == 0:
            first_curvature = curvature
        step = max(min(FIRST_STEP + HALF * metres, LEAST_STEP), speed * STEP_SECONDS)
        driven = minimum(maximum(step - beyond, HALF * step), f32(1.5) * step)  # to stay abreast
        ahead, left, turn_cos, turn_sin = along_arc(driven, driven * curvature)
        ahead, left = ahead + (turn_cos - ONE) * start.axle, left + turn_sin * start.axle
        dx, dy = turn_back(ahead, left, cos, ZERO - sin)
        x, y = x + dx, y + dy
        cos, sin = turn_back(turn_cos, turn_sin, cos, ZERO - sin)

        slowest = _root(speed * speed - TWO * SLOWING * step)
        speed = min(_root(speed * speed + TWO * SPEEDING_UP * step), max(fastest, slowest))
        metres, count = metres + step, count + 1
    return count, first_curvature


@device_function
def _between(lane_ids: Vec, paths: Array, j: int, field: int, share: float) -> Vec:
    before = load(lane_ids, paths, (j, field, 0))
    return before + (load(lane_ids, paths, (j + 1, field, 0)) - before) * share


@device_function
def pace_paths(
    lane_ids: Vec, team: Team, start: Start, count: int, line_gap: float, scratch: TableScratch
) -> None:
    """Write where each acceleration has taken the actor at each moment.

    A manoeuvre never reverses, keeps to the stations' speeds, and stops within `line_gap` metres.
    """
    stations, paths = scratch.stations, scratch.paths
    for k in share_of(team, range(RATES)):
        rate, places = scratch.accelerations[nonnegative(k)], scratch.places[nonnegative(k)]
        poses = scratch.poses[nonnegative(k) // team.size]
        metres, speed, j = ZERO, max(start.speed, ZERO), 0
        for m in range(MOMENT_COUNT):
            if m:
                seconds = scratch.moments[m] - scratch.moments[nonnegative(m - 1)]
                for_line = _root(TWO * SLOWING * (line_gap - metres - speed * seconds))
                most = max(stations[SPEED, j], speed - SLOWING * seconds)
                most = min(most, max(for_line, speed - MAX_BRAKING * seconds))
                reached = min(speed + rate * seconds, most)
                moving = seconds if reached >= ZERO else seconds * speed / (speed - reached)
                metres += HALF * (speed + max(reached, ZERO)) * moving
                speed = max(reached, ZERO)
            while j < count - 2 and stations[METRES, j + 1] <= metres:
                j = nonnegative(j + 1)
            share = (metres - stations[METRES, j]) / (stations[METRES, j + 1] - stations[METRES, j])
            for field in (X, Y):
                here = stations[field, j]
                places[field, m] = here + (stations[field, j + 1] - here) * share
                store(poses, (m, field, 0), _between(lane_ids, paths, j, field, share))
            for field in (COS, SIN):
                store(poses, (m, field, 0), _between(lane_ids, paths, j, field, min(share, ONE)))
            places[Z, m], places[METRES, m], places[SPEED, m] = stations[Z, j], metres, speed
