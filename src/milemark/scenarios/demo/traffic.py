"""Synthetic traffic in a town: lights, car-following vehicles, parked cars and pedestrians."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.scenarios.demo.town import PARKING_WIDTH, Route, Town, unit
from milemark.scene import TIME_STEP, AgentKind, SignalState

STEPS = 91
WARM_UP = 50
# Seconds of each light. One road has green at a time.
GREEN = 9.0
AMBER = 3.0
ALL_RED = 3.0
# The intelligent driver model
ACCELERATION = 1.8  # m/s2
BRAKING = 2.2  # m/s2
MIN_GAP = 2.5  # metres
HEADWAY = 1.2  # seconds
CORNERING = 2.2  # m/s2
REAR_AXLE = 0.3  # of the length, behind the centre


@dataclass
class Track:
    kind: AgentKind
    size: Array  # [3]
    xy: Array  # [T, 2]
    heading: Array  # [T]
    velocity: Array  # [T, 2]
    valid: Array  # [T]


class _Path(NamedTuple):
    """A route's points by distance travelled."""

    distance: Array
    xy: Array
    heading: Array
    safe_speed: Array  # leaves room to slow for the bends ahead
    stop_line: float


def light_states(town: Town, random: np.random.Generator) -> Array:
    """[arms, WARM_UP + STEPS]; always GO where there are no lights."""
    arms = len(town.arms)
    turn = GREEN + AMBER + ALL_RED
    clock = np.arange(WARM_UP + STEPS) * TIME_STEP + random.uniform(0, arms * turn)
    since_green = (clock - turn * np.arange(arms)[:, None]) % (arms * turn) * town.has_lights
    phases = [since_green < GREEN, since_green < GREEN + AMBER]
    return np.select(phases, [SignalState.GO, SignalState.CAUTION], SignalState.STOP)


def _path(route: Route) -> _Path:
    xy = np.concatenate([route.inbound.points, route.crossing.points[1:-1], route.outbound.points])
    distance = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(xy, axis=0), axis=1))])
    dx, dy = np.gradient(xy, distance, axis=0).T
    heading = np.unwrap(np.arctan2(dy, dx))
    squared = CORNERING / np.maximum(np.abs(np.gradient(heading, distance)), 1e-3)
    squared = np.minimum.accumulate((squared + 2 * distance)[::-1])[::-1] - 2 * distance
    return _Path(distance, xy, heading, np.sqrt(squared), distance[len(route.inbound.points) - 1])


def _car_size(random: np.random.Generator) -> Array:
    return np.array([random.uniform(4.2, 5.3), random.uniform(1.8, 2.1), random.uniform(1.4, 1.9)])


def _place_cars(town: Town, random: np.random.Generator) -> list[tuple[int, float]]:
    """Route and distance along it. Cars start well apart, some before the map begins."""
    cars = []
    spacing = random.uniform(35, 70)
    for lane in sorted({route.inbound.id for route in town.routes}):
        routes = [r for r, route in enumerate(town.routes) if route.inbound.id == lane]
        places = np.cumsum(22 + random.exponential(spacing, 10)) - 110
        cars += [
            (int(random.choice(routes)), s) for s in places if s < (85 if town.has_lights else 200)
        ]
    return cars or [(0, 20.0)]


def _follow(
    town: Town, lights: Array, routes: list[int], paths: list[_Path], start: Array, wanted: Array
) -> Array:
    """The distance of each car's rear axle along its route, [cars, steps]."""
    chosen = [town.routes[r] for r in routes]
    arm, way_in, way_out = np.array([(r.arm, r.inbound.id, r.outbound.id) for r in chosen]).T
    stop_line = np.array([path.stop_line for path in paths])
    total = np.array([path.distance[-1] for path in paths])
    same_in = way_in[:, None] == way_in
    same_out = way_out[:, None] == way_out
    metres = np.arange(int(total.max()) + 1)
    safe = np.array([np.interp(metres, path.distance, path.safe_speed) for path in paths])
    cars = np.arange(len(paths))
    s = start.copy()
    history = []
    speed = np.minimum(wanted, 9.0) * 0.8
    for light in lights.T:
        history.append(s)
        shares_entry = same_in & (same_out | (s < stop_line + 12))
        shares_exit = same_out & (s > stop_line) & (s > stop_line - 5)[:, None]
        apart = np.where(shares_entry, s - s[:, None], (total - s)[:, None] - (total - s))
        apart = np.where((shares_entry | shares_exit) & (apart > 0), apart - 5.3, np.inf)
        leader = apart.argmin(axis=1)
        gap = apart[cars, leader]
        closing = speed - speed[leader]
        to_line = stop_line - s - 2.5
        stops = (light[arm] != SignalState.GO) & (speed**2 < 8 * to_line) & (to_line < gap)
        gap = np.where(stops, to_line, gap)
        closing = np.where(stops, speed, closing)
        free = np.minimum(wanted, safe[cars, s.astype(int).clip(0, metres[-1])])
        room = MIN_GAP + np.maximum(
            speed * (HEADWAY + closing / (2 * np.sqrt(ACCELERATION * BRAKING))), 0
        )
        change = ACCELERATION * (1 - (speed / free) ** 4 - (room / np.maximum(gap, 0.1)) ** 2)
        speed = np.maximum(speed + np.maximum(change, -5.0) * TIME_STEP, 0)
        s = s + speed * TIME_STEP
    return np.array(history).T


def _track(kind: AgentKind, size: Array, xy: Array, heading: Array, valid: Array) -> Track:
    return Track(kind, size, xy, heading, np.gradient(xy, TIME_STEP, axis=0), valid)


def moving_cars(town: Town, lights: Array, random: np.random.Generator) -> list[Track]:
    routes, start = zip(*_place_cars(town, random), strict=True)
    by_route = {route: _path(town.routes[route]) for route in set(routes)}
    paths = [by_route[route] for route in routes]
    wanted = town.speed_limit * random.uniform(0.7, 1.05, len(paths))
    travelled = _follow(town, lights, list(routes), paths, np.array(start), wanted)[:, WARM_UP:]
    tracks = []
    for path, s in zip(paths, travelled, strict=True):
        size = _car_size(random)
        x, y, heading = (
            np.interp(s, path.distance, column) for column in (*path.xy.T, path.heading)
        )
        xy = np.stack([x, y], axis=1) + REAR_AXLE * size[0] * unit(heading)
        valid = (s > 3) & (s < path.distance[-1] - 6)
        if valid.any():
            tracks.append(_track(AgentKind.VEHICLE, size, xy, heading, valid))
    return tracks


def bystanders(town: Town, random: np.random.Generator) -> list[Track]:
    """Cars in the parking strips, and pedestrians on the pavements."""
    tracks = []
    always = np.ones(STEPS, bool)
    for arm in town.arms:
        for side in (1, -1):
            facing = arm.heading + (np.pi if side > 0 else 0)
            strip = arm.beside(side * (town.half_width - PARKING_WIDTH / 2))
            for bay in random.choice(np.arange(15, 100, 8), random.integers(0, 4), replace=False):
                xy = np.tile(strip[bay], (STEPS, 1))
                heading = np.full(STEPS, facing[bay])
                tracks.append(_track(AgentKind.VEHICLE, _car_size(random), xy, heading, always))
            if random.random() < 0.5:
                pavement = arm.beside(side * (town.half_width + 1.5))
                index = np.arange(len(facing))
                walk = random.uniform(20, 60) - side * np.arange(STEPS) * random.uniform(0.1, 0.16)
                x, y, heading = (np.interp(walk, index, column) for column in (*pavement.T, facing))
                size = np.array([0.8, 0.8, 1.7])
                tracks.append(
                    _track(AgentKind.PEDESTRIAN, size, np.stack([x, y], 1), heading, always)
                )
    return tracks
