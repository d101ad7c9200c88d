"""Worlds of endless traffic, generated on any scene's lane graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.base.errors import MilemarkError
from milemark.base.hashing import seed_of
from milemark.jit.records import dtype_of
from milemark.routes import points
from milemark.routes.builder import RouteBuilder
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.lane_survey import (
    LARGEST_CAR,
    SMALL_CARS,
    SMALLEST_CAR,
    Junction,
    survey_lanes,
)
from milemark.scenarios.obstacles import Obstacles, draw_obstacles
from milemark.scenarios.signal_plans import plan_signals
from milemark.scene import TIME_STEP, AgentKind, Agents, Scene
from milemark.sim.memory.packing import Packer
from milemark.sim.memory.tables import EDGES, Spawn
from milemark.sim.spec import TrafficPlan, WorldSpec
from milemark.sim.tasks import lights
from milemark.sim.tasks.route import FREE_SPEED

PEDESTRIAN, CYCLIST = (0.8, 0.8, 1.7), (1.9, 0.7, 1.7)  # metres
CYCLING = (0.25, 0.5)  # of the speed limit: the least and the most
CYCLING_OFFSET = -1.0  # metres left of the lane's centre, at most
LONGEST_WAY = 600.0  # metres that one life may drive
SHORTEST_WAY = 20.0
END_MARGIN = 4.0  # metres before the end of its lanes that a car leaves
CROSSED = 0.3  # the nearness of another lane at which no car appears
LAST_RESORT = 1e-3  # the weight of a place in a junction, on a route that has no other
SPAWNS_PER_CAR = 16
SMALL_JITTER = 0.3  # of `TrafficConfig.jitter`, for a car that may appear in a narrow lane
SPAWN_BRAKING = 1.5  # m/s2 at which a new car could stop before the next junction
RANDOM_BRAKE_RATE = 0.08  # hard stops a second, of a car that makes them
DAWDLE_RATE = 0.05  # likewise, of a pedestrian
RECKLESS = 0.25  # the share of erratic cars that ignore others
HAS_LIGHTS = 30.0  # metres from a junction's centre to a logged light that shows it has some
KERB = 6.0  # metres beside a lane at which a pedestrian sets out
LEAST_COVER = 600.0  # metres of lane: less may hold nothing but a junction's own short lanes
GENERATED = "~traffic"  # stands between the map's id and the seed, in a generated scene's id


class NoTraffic(MilemarkError):
    """A map has too little lane for a car to drive."""


class _Way(NamedTuple):
    """A route through the covered lanes."""

    table: Array  # [n, points.FIELDS]
    chain: Array  # the lane points that a car drives, from the route's start
    arcs: Array  # of those
    last_start: float  # the arc beyond which no car appears on it


class TrafficMap:
    """One scene's map, surveyed once for any number of worlds."""

    def __init__(self, scene: Scene, packer: Packer | None = None) -> None:
        packer = packer or Packer()
        self.scene = scene
        self._network = network = packer.lanes_of(scene)
        self._edges = packer.map_of(scene).grids[EDGES]
        self.survey = survey_lanes(network, self._edges)
        self._usable = self.survey.drivable[network.lane]  # by lane point
        inner = [lane for junction in self.survey.junctions for lane in junction.lanes]
        self._in_junction = np.isin(network.lane, inner)

    @property
    def centres(self) -> list[Array]:
        """Where worlds may be centred: the junctions, those with most lane to drive first."""
        drivable = self.survey.drivable
        ranked = sorted(self.survey.junctions, key=lambda junction: -drivable[junction.lanes].sum())
        centres = [junction.centre for junction in ranked if drivable[junction.lanes].sum() > 1]
        usable = self._network.points[self._usable, :2]
        return centres or ([np.median(usable, axis=0)] if len(usable) else [])

    def world(
        self, config: TrafficConfig, seed: int, driven: int | None = None, centre: int | None = None
    ) -> WorldSpec:
        """A world around one of `centres`, by default a random one. See `generate_traffic`."""
        random, centres = np.random.default_rng(seed_of("traffic", seed)), self.centres
        if not centres:
            raise self._no_traffic()
        middle = centres[random.integers(len(centres)) if centre is None else centre]
        covered = self._cover(middle, max(config.cars * config.lane_per_car, LEAST_COVER))
        metres = self._network.metres[covered].sum()
        cars = min(max(round(metres / config.lane_per_car), 1), config.cars)
        steps = round(config.seconds / TIME_STEP) + 1
        junctions = self._signalled(covered, config.signals, random)
        scene = Scene(
            id=f"{self.scene.id}{GENERATED}{seed}",
            format=lights.GENERATED,
            dt=TIME_STEP,
            origin=self.scene.origin,
            ego=None,
            agents=_absent_agents(*_road_users(cars, config, random), steps),
            map=self.scene.map,
            signals=plan_signals(self.scene, self._network, junctions, steps, random),
            has_heights=self.scene.has_heights,
            location=self.scene.location,
        )
        builder = RouteBuilder(scene, self._network, self._edges)
        wide, narrow, small_share = self._all_ways(builder, covered, random)
        small = round(small_share * cars)
        ways = wide + narrow
        offsets = starts([way.table.size for way in ways])
        spawns = self._car_spawns(wide, offsets, (cars - small) * SPAWNS_PER_CAR, random)
        narrow_spawns = self._car_spawns(
            narrow, offsets[len(wide) :], small * SPAWNS_PER_CAR, random
        )
        erratic = min(round(config.erratic * cars), cars - (cars > 0 and driven != 0))
        orderly = cars - erratic if driven is None else min(driven, cars - erratic)
        routes = np.concatenate([way.table.ravel() for way in ways])
        obstacles = draw_obstacles(spawns, routes, config.obstacles, random)
        scene, is_small = _with_small_cars(_with_obstacles(scene, obstacles), cars, small, random)
        number, cycles = np.arange(len(scene.agents)), scene.agents.kind == AgentKind.CYCLIST
        is_erratic = (cars - erratic <= number) & (number < cars)
        is_reckless = is_erratic & (random.random(len(number)) < RECKLESS)
        plan = TrafficPlan(
            seed=seed,
            routes=routes,
            car_spawns=_jittered(spawns, config.jitter, random),
            narrow_spawns=_jittered(narrow_spawns, config.jitter * SMALL_JITTER, random),
            walker_spawns=_walker_spawns(np.concatenate([spawns, narrow_spawns]), random),
            obstacles=obstacles.spawns,
            is_small=is_small | (cycles & (small == cars)),
            ignores_others=is_reckless,
            random_brake_rate=np.where(
                number < cars, RANDOM_BRAKE_RATE * (is_erratic & ~is_reckless), DAWDLE_RATE
            ),
            speed_factor=np.where(
                cycles,
                random.uniform(*CYCLING, len(number)),
                1 + config.jitter * random.uniform(-0.25, 0.1, len(number)),
            ),
            lane_offset=cycles * CYCLING_OFFSET * random.random(len(number)),
            clears_gridlocks=config.clear_gridlocks,
        )
        return WorldSpec(scene, np.arange(orderly), plan)

    def _no_traffic(self) -> NoTraffic:
        return NoTraffic(
            f"Scene {self.scene.id} has no {SHORTEST_WAY:g} m of lane that a car can drive, so no "
            "traffic can be generated on it."
        )

    def _cover(self, centre: Array, metres: float) -> Array:
        """bool [P]: so many metres of the drivable lane points that are nearest a centre."""
        network = self._network
        distance = np.hypot(*(network.points[:, :2] - centre).T)
        nearest = np.flatnonzero(self._usable)[np.argsort(distance[self._usable], kind="stable")]
        covered = np.zeros(len(distance), bool)
        covered[nearest[network.metres[nearest].cumsum() <= metres]] = True
        return covered

    def _signalled(
        self, covered: Array, share: float, random: np.random.Generator
    ) -> list[Junction]:
        lanes, lights = np.unique(self._network.lane[covered]), self.scene.signals.stop_point[:, :2]
        chosen = []
        for junction in self.survey.junctions:
            if junction.fits_lights and np.isin(junction.entries, lanes).any():
                has_lights = (np.hypot(*(lights - junction.centre).T) < HAS_LIGHTS).any()
                if random.random() < share or (has_lights and share):
                    chosen.append(junction)
        return chosen

    def _all_ways(
        self, builder: RouteBuilder, covered: Array, random: np.random.Generator
    ) -> tuple[list[_Way], list[_Way], float]:
        """Return the routes of ordinary cars, those of small cars, and the small cars' share.

        Small cars take the lanes that ordinary ones do not reach, and are as many for each metre.
        """
        network = self._network

        def reached(ways: list[_Way]) -> Array:
            on_ways = np.zeros(len(covered), bool)
            for way in ways:
                on_ways[way.chain] = True
            return on_ways & covered

        is_wide = covered & ~self.survey.narrow[network.lane]
        wide = self._ways(builder, is_wide, is_wide, random)
        rest = covered & ~reached(wide)
        narrow = self._ways(builder, covered, rest, random) if (covered & ~is_wide).any() else []
        if not wide and not narrow:
            raise self._no_traffic()
        ordinary, small = (network.metres[m].sum() for m in (reached(wide), reached(narrow) & rest))
        return wide, narrow, float(small / (ordinary + small))

    def _ways(
        self, builder: RouteBuilder, covered: Array, wanted: Array, random: np.random.Generator
    ) -> list[_Way]:
        """Return random routes over the `covered` lane points that pass all the `wanted` ones."""
        network, drivable = self._network, self.survey.drivable
        is_covered = np.bincount(network.lane, covered, len(drivable)) > 0
        is_covered |= np.diff(network.start) == 0  # lanes of one point only pass links on
        lanes = np.unique(network.lane[covered]).tolist()
        predecessors: dict[int, list[int]] = {lane: [] for lane in lanes}
        for lane in lanes:
            for successor in network.successors[lane]:
                predecessors.get(successor, []).append(lane)
        visits = np.zeros(len(drivable), np.int64)

        def rarest(choices: Sequence[int]) -> int:
            return min(choices, key=lambda lane: visits[lane] + random.random())

        def choose(_: int, successors: Sequence[int]) -> int:
            return rarest([lane for lane in successors if drivable[lane]] or successors)

        def length(path: list[int]) -> int:
            return sum(network.start[lane + 1] - network.start[lane] for lane in path)

        ways = []
        for lane in random.permutation(np.unique(network.lane[wanted])).tolist():
            if visits[lane]:
                continue
            path = [lane]
            while length(path) < LONGEST_WAY / 2 and (before := predecessors[path[0]]):
                path.insert(0, rarest(before))
            while length(path) < LONGEST_WAY and len(path) < LONGEST_WAY:
                after = [lane for lane in network.successors[path[-1]] if is_covered[lane]]
                if not after:
                    break
                path.append(rarest(after))
            visits[path] += 1
            chain = np.concatenate([network.point_range(lane) for lane in path])
            first, last = np.flatnonzero(covered[chain])[[0, -1]]
            chain = chain[first : last + 1]
            arcs = np.concatenate(
                [[0], np.hypot(*np.diff(network.points[chain, :2], axis=0).T).cumsum()]
            )
            if arcs[-1] >= SHORTEST_WAY + END_MARGIN:
                table = builder.along(chain, choose).table
                ways.append(_Way(table, chain, arcs, arcs[wanted[chain]].max()))
        return ways

    def _car_spawns(
        self, ways: list[_Way], offsets: Array, count: int, random: np.random.Generator
    ) -> Array:
        """Return places spread evenly over the lanes outside junctions, each with its route.

        `offsets` say where the ways' tables begin among the world's routes.
        """
        if not count:
            return np.zeros(0, dtype_of(Spawn))
        candidates, chains, fairness = [], [], []
        for way, offset in zip(ways, offsets, strict=False):
            last_arc = min(way.arcs[-1], _dead_end(way.table)) - END_MARGIN
            point = way.table[(way.arcs / points.SPACING).round().astype(int)]
            is_crossed = self._in_junction[way.chain] | (point[:, points.CROSSING] > CROSSED)
            inner = np.append(way.arcs[is_crossed], np.inf)
            to_junction = inner[np.searchsorted(inner, way.arcs)] - way.arcs - LARGEST_CAR[0]
            free = (way.arcs <= min(last_arc - SHORTEST_WAY, way.last_start)) & (to_junction > 0)
            free[0] |= not free.any()
            point = point[free]
            spawns = np.zeros(len(point), dtype_of(Spawn))
            fields = {
                "x": points.X,
                "y": points.Y,
                "bottom": points.Z,
                "cos": points.COS,
                "sin": points.SIN,
                "arc": points.ARC,
            }
            for name, field in fields.items():
                spawns[name] = point[:, field]
            desired = np.where(point[:, points.LIMIT] > 0, point[:, points.LIMIT], FREE_SPEED)
            can_stop = np.sqrt(2 * SPAWN_BRAKING * to_junction[free].clip(0, 1e4))
            spawns["speed"] = np.minimum.reduce([desired, point[:, points.BEND_SPEED], can_stop])
            spawns["route_offset"], spawns["route_size"] = offset, way.table.size
            spawns["last_arc"] = last_arc
            candidates.append(spawns)
            chains.append(way.chain[free])
            fairness.append(np.where(to_junction[free] > 0, 1, LAST_RESORT))
        chain = np.concatenate(chains)
        weights = np.concatenate(fairness) / np.bincount(chain)[chain]
        spawns = random.choice(np.concatenate(candidates), count, p=weights / weights.sum())
        spawns["speed"] *= random.uniform(0.3, 1, count)
        return spawns


def _dead_end(route: Array) -> float:
    """Return the arc at which a car must stop for a road edge across its route, or infinity."""
    return float(route[route[:, points.BEND_SPEED] == 0, points.ARC].min(initial=np.inf))


def _road_users(
    cars: int, config: TrafficConfig, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return the kinds and the sizes of a world's cars, pedestrians and cyclists."""
    kinds = np.array([AgentKind.VEHICLE, AgentKind.PEDESTRIAN, AgentKind.CYCLIST], np.uint8)
    counts = [cars, config.pedestrians, config.cyclists]
    size = np.repeat(np.array([PEDESTRIAN, PEDESTRIAN, CYCLIST], np.float32), counts, axis=0)
    size[:cars] = random.uniform((*SMALLEST_CAR, 1.4), (*LARGEST_CAR, 1.9), (cars, 3))
    return np.repeat(kinds, counts), size


def _with_obstacles(scene: Scene, obstacles: Obstacles) -> Scene:
    kind = np.concatenate([scene.agents.kind, obstacles.kind])
    size = np.concatenate([scene.agents.size, obstacles.size])
    return replace(scene, agents=_absent_agents(kind, size, scene.steps))


def _with_small_cars(
    scene: Scene, cars: int, small: int, random: np.random.Generator
) -> tuple[Scene, Array]:
    """Return the scene with `small` of its first `cars` agents made small, and which they are."""
    size, is_small = scene.agents.size.copy(), np.zeros(len(scene.agents), bool)
    is_small[random.choice(cars, small, replace=False)] = True
    size[is_small, :2] = random.uniform(*SMALL_CARS, (small, 2))
    return replace(scene, agents=replace(scene.agents, size=size)), is_small


def _absent_agents(kind: Array, size: Array, steps: int) -> Agents:
    """Agents with sizes and no log."""
    count = len(kind)
    return Agents(
        id=np.arange(count).astype(str),
        kind=kind,
        size=size,
        position=np.broadcast_to(np.float32(0), (count, steps, 3)),
        heading=np.broadcast_to(np.float32(0), (count, steps)),
        velocity=np.broadcast_to(np.float32(0), (count, steps, 2)),
        valid=np.broadcast_to(False, (count, steps)),
    )


def _shifted(spawns: Array, aside: Array, turn: Array) -> Array:
    """The places moved to their left, and turned."""
    moved, heading = spawns.copy(), np.arctan2(spawns["sin"], spawns["cos"]) + turn
    moved["x"] -= aside * spawns["sin"]
    moved["y"] += aside * spawns["cos"]
    moved["cos"], moved["sin"] = np.cos(heading), np.sin(heading)
    return moved


def _jittered(spawns: Array, jitter: float, random: np.random.Generator) -> Array:
    aside, turn, speed_factor = random.uniform(-jitter, jitter, (3, len(spawns)))
    moved = _shifted(spawns, 0.3 * aside, 0.04 * turn)
    moved["speed"] *= 1 + 0.5 * speed_factor.clip(0)
    return moved


def _walker_spawns(spawns: Array, random: np.random.Generator) -> Array:
    """Places beside those of cars, from which pedestrians cross the lane."""
    side = random.choice([-1, 1], len(spawns))
    walkers = _shifted(spawns, side * KERB, -side * random.uniform(0.7, 2.4, len(spawns)))
    walkers["speed"] = random.uniform(0.7, 2.2, len(spawns))
    walkers["arc"], walkers["last_arc"] = 0, 2.5 * KERB
    return walkers


def generate_traffic(
    scene: Scene, config: TrafficConfig | None = None, *, seed: int = 0, driven: int | None = None
) -> WorldSpec:
    """Return a world of endless generated traffic on a scene's map, for the route task.

    Args:
        scene: Any scene with lanes. Its logged agents are not used.
        config: The number and the kinds of road users.
        seed: Fixes the routes, the vehicles' sizes and the signal plans.
        driven: How many cars the caller drives. The default is all that are not erratic. IDM, or
            the simulator's traffic policy, drives the rest.

    Example::

        world = milemark.generate_traffic(scene, milemark.TrafficConfig(cars=30), seed=0)
        sim = milemark.Simulator([world], milemark.SimConfig(task="route"))
    """
    return TrafficMap(scene).world(config or TrafficConfig(), seed, driven)
