"""Where another road user could meet an agent: the kerbs, lanes and vehicles along its drive."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from milemark.base.arrays import Array, starts
from milemark.falsification.proof import ARC, MIN_SPEED, SPEED, Stage, drives_of
from milemark.falsification.shapes import SPACING
from milemark.falsification.tracks import Paths
from milemark.filters.controlled import has_mission
from milemark.geometry import segments
from milemark.geometry.bodies import ABSENT, BOTTOM, COS, SIN, VX, X, Y, moving_fields
from milemark.geometry.contact import SAME_LEVEL
from milemark.routes import points
from milemark.scene import AgentKind, Agents, MapKind, Scene, SignalState
from milemark.scene.lane_graph import near_pairs
from milemark.scene.stop_lines import StopLines, stop_lines
from milemark.sim.config import SimConfig
from milemark.sim.memory.packing import Packer
from milemark.sim.tasks.route import MAX_OFFSET

SPARES = {  # the road users that can be added: length, width and height
    AgentKind.PEDESTRIAN: (0.6, 0.6, 1.75),
    AgentKind.CYCLIST: (1.8, 0.7, 1.75),
    AgentKind.VEHICLE: (4.6, 1.9, 1.5),
}
FIRST_MEETING = 20  # ticks into the drive: the alarm and the reaction come before a contact
KERB_REACH = 16.0  # metres from the route
PAVEMENT = 0.6  # metres behind the kerb at which someone waits
AT_CROSSWALK = 1.5  # metres
LANE_CLEARANCE = 1.9  # metres from a lane's centre within which nobody waits
MOTORWAY = 20.5  # m/s: nobody walks or cycles across a road with a higher limit
UNKNOWN_LIMIT = 13.0  # m/s
OVER_LIMIT = 1.1  # as a share: how much faster than the limit traffic may go
ROLLING_STOP = 3.0  # m/s, at a stop sign
NEXT_LANE = (2.3, 5.0)  # metres between the centres of lanes side by side
SAME_LANE = 1.5  # metres from a path within which a drive is on it
LANE_LENGTH = 130.0  # metres that a lane is followed back, and on, from where the drive meets it
JUNCTION = 50.0  # metres beyond a stop line
MOST_LANES, MOST_LOGGED = 16, 6
ADDED = -1

# A moment of the unedited drive at which someone on a path could be in its way.
MEETING = np.dtype(
    [
        ("path", "i8"),
        ("step", "i8"),
        ("arc", "f8"),  # on the path, nearest to the driver's front
        ("offset", "f8"),  # of the driver's front, to the left of the path
        ("top_speed", "f8"),  # m/s, of traffic there
        ("logged", "i8"),  # the vehicle whose log the path is, or ADDED
        ("first_arc", "f8"),  # where that starts
        ("first_offset", "f8"),
    ]
)


class Meetings(NamedTuple):
    """Each is an array of MEETING, by path and then by step."""

    ahead: Array  # on the driver's own way
    beside: Array  # in the next lane, going the same way
    crossing: Array  # on a lane that crosses or joins it


def with_spares(scene: Scene) -> Scene:
    """Return the scene with one more agent of each kind in SPARES, which is never there."""
    agents, count = scene.agents, len(SPARES)

    def padded(values: Array) -> Array:
        return np.concatenate([values, np.zeros((count, *values.shape[1:]), values.dtype)])

    names = []
    for kind in SPARES:
        name = f"added-{kind.name.lower()}"
        while name in agents.id:  # the scene is itself a found failure
            name += "+"
        names.append(name)
    more = Agents(
        id=np.concatenate([agents.id, names]),
        kind=np.concatenate([agents.kind, np.array(list(SPARES), np.uint8)]),
        size=np.concatenate([agents.size, np.array(list(SPARES.values()), np.float32)]),
        position=padded(agents.position),
        heading=padded(agents.heading),
        velocity=padded(agents.velocity),
        valid=padded(agents.valid),
    )
    return replace(scene, agents=more)


def stage_of(scene: Scene, ego: int, packer: Packer, config: SimConfig, log: Array) -> Stage:
    """`log` holds everyone's states [A, T, 7]."""
    agents, route = scene.agents, packer.route_of(scene, ego).points.reshape(-1, points.FIELDS)
    xy, there = log[..., X : Y + 1], log[..., X, None] != ABSENT
    radius = np.hypot(*agents.size[:, :2].T)[:, None] / 2
    low = xy.min(axis=1, where=there, initial=ABSENT) - radius
    high = xy.max(axis=1, where=there, initial=-ABSENT) + radius
    outside = np.maximum(low[:, None] - route[:, :2], route[:, :2] - high[:, None])
    is_near = outside.max(axis=2).min(axis=1) < radius[ego, 0] + MAX_OFFSET + SPACING
    return Stage(
        ego=int(ego),
        route=route,
        bounds=np.hstack([low, high]).astype(np.float64),
        nearby=np.setdiff1d(np.flatnonzero(is_near), [ego]),
        log=log,
        half_sizes=agents.size[:, :2].astype(np.float64) / 2,
        is_vehicle=agents.kind == AgentKind.VEHICLE,
        start=config.start_step,
        last=scene.steps - 1 if has_mission(scene)[ego] else int(agents.last_valid_step()[ego]),
        action_repeat=config.action_repeat,
    )


class Ground:
    """One scene with its spare agents, and what all of its agents' searches share."""

    def __init__(self, scene: Scene, packer: Packer) -> None:
        self.source, self.scene, self.packer = scene, with_spares(scene), packer
        by_agent = moving_fields(self.scene).transpose(2, 0, 1)
        self.log = np.ascontiguousarray(by_agent[: len(self.scene.agents)])  # [A, T, 7]
        self.lanes = packer.lanes_of(self.scene)
        self._along: dict[int, Array] = {}

    def spare(self, kind: AgentKind) -> int:
        return len(self.source.agents) + list(SPARES).index(kind)

    @cached_property
    def _roadside(self) -> Array:
        """Points [n, 3] just behind the road edges, or in a map without any, beside the lanes."""
        edges = segments.map_segments(
            self.scene, [MapKind.ROAD_EDGE], max_length=1.5, tolerance=0.05
        )
        places = edges[:, [segments.MID_X, segments.MID_Y, segments.MID_Z]]
        if len(edges):  # a road edge has the road on its left
            places[:, :2] += PAVEMENT * edges[:, [segments.DIR_Y, segments.DIR_X]] * (1, -1)
            return places
        right = np.pad(self.lanes.direction[:, ::-1] * (1, -1), ((0, 0), (0, 1)))
        right *= LANE_CLEARANCE + PAVEMENT
        return np.concatenate([self.lanes.points + right, self.lanes.points - right])

    @cached_property
    def _crosswalks(self) -> Array:
        road = self.scene.map
        numbers = np.flatnonzero(road.kind == MapKind.CROSSWALK).tolist()
        lines = (road.polyline(number)[:, :2] for number in numbers)
        return np.array([shapely.multipoints(line).convex_hull for line in lines], object)

    def at_crosswalk(self, xy: Array) -> Array:
        """Return whether each of some places [n, 2] is on a crosswalk, or nearly."""
        near = shapely.dwithin(self._crosswalks[:, None], shapely.points(xy), AT_CROSSWALK)
        return near.any(axis=0)

    def waiting_places(self, route: Array) -> Array:
        """Return the places [n, 3] around a route table at which someone can wait to cross."""
        xy = route[:, [points.X, points.Y]]
        low, high = xy.min(axis=0) - KERB_REACH, xy.max(axis=0) + KERB_REACH
        places, lanes = (
            own[((own[:, :2] > low - reach) & (own[:, :2] < high + reach)).all(axis=1)]
            for own, reach in ((self._roadside, 0), (self.lanes.points, LANE_CLEARANCE))
        )
        return np.delete(places, near_pairs(places, lanes, LANE_CLEARANCE)[0], axis=0)

    @cached_property
    def lines(self) -> StopLines:
        return stop_lines(self.scene)

    @cached_property
    def may_pass(self) -> Array:
        barred = [SignalState.STOP, SignalState.ARROW_STOP, SignalState.UNKNOWN]
        is_open = np.isin(self.scene.signals.state, barred, invert=True)
        return np.vstack([is_open, np.ones(self.scene.steps, bool)])[self.lines.signal]

    @cached_property
    def _predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.lanes.successors]
        for lane, successors in enumerate(self.lanes.successors):
            for successor in successors:
                found[successor].append(lane)
        return found

    def _straightest(self, lane: int, links: list[list[int]]) -> list[int]:
        """Return the lanes that lead on from one by `links`, turning as little as they can."""
        lanes, chain, metres = self.lanes, [lane], 0.0

        def straightness(other: int) -> float:
            first, stop = lanes.start[other : other + 2]
            return float(lanes.direction[first] @ lanes.direction[stop - 1])

        while metres < LANE_LENGTH:
            options = [n for n in links[chain[-1]] if lanes.start[n + 1] > lanes.start[n]]
            if not (options := [n for n in options if n not in chain]):
                break
            chain.append(max(options, key=straightness))
            metres += lanes.start[chain[-1] + 1] - lanes.start[chain[-1]]
        return chain[1:]

    def chain_through(self, lane: int) -> list[int]:
        before = self._straightest(lane, self._predecessors)
        return [*before[::-1], lane, *self._straightest(lane, self.lanes.successors)]

    def path_along(self, lane: int, chain: list[int]) -> Array:
        """Return the route table of `chain_through(lane)`."""
        if lane not in self._along:
            builder = self.packer.pack_scene(self.scene).builder
            assert builder  # the agent's own route has been built
            on_lanes = np.concatenate([self.lanes.point_range(own) for own in chain])
            table = builder.along(on_lanes, lambda _, successors: successors[0]).table
            self._along[lane] = table[: max(int(self.lanes.metres[on_lanes].sum() / SPACING), 3)]
        return self._along[lane]

    def logged_route(self, agent: int) -> tuple[Array, Array]:
        """Return the route table of an agent's log, and the log's arcs [T] along it."""
        route = self.packer.route_of(self.scene, agent)
        return route.points.reshape(-1, points.FIELDS), route.floats[route.size :]


def _top_speeds(table: Array) -> Array:
    limit = table[:, points.LIMIT].astype(np.float64)
    top = np.where(limit > 0, limit, UNKNOWN_LIMIT) * OVER_LIMIT
    to_sign = table[:, points.SIGN_ARC] - table[:, points.ARC]
    return np.where(to_sign < SPACING, ROLLING_STOP, top)


def after_light(table: Array, arcs: Array) -> Array:
    """Return whether each of some arcs on a path lies in a junction that has lights."""
    beyond = arcs[:, None] - np.unique(table[:, points.LIGHT_ARC])
    return ((beyond > -2 * SPACING) & (beyond < JUNCTION)).any(axis=1)


def _nearest(table: Array, xy: Array) -> tuple[Array, Array, Array]:
    """Return the nearest point of a path to each place [n, 2], and how far ahead and left it is."""
    dx, dy = xy[:, :1] - table[:, points.X], xy[:, 1:] - table[:, points.Y]
    point = (dx * dx + dy * dy).argmin(axis=1)
    dx, dy = dx[np.arange(len(xy)), point], dy[np.arange(len(xy)), point]
    cos, sin = table[point, points.COS], table[point, points.SIN]
    return point, dx * cos + dy * sin, dy * cos - dx * sin


class Site:
    """One agent, its unedited drive, and the places along it at which it could be met."""

    def __init__(self, ground: Ground, ego: int, config: SimConfig, states: Array) -> None:
        """`states` [T, 7] are those of the unedited drive."""
        self.ground = ground
        self.stage = stage = stage_of(ground.scene, ego, ground.packer, config, ground.log)
        self.first_arc = float(ground.logged_route(ego)[1][stage.start])
        self.drive = self.drives_of(states[None])[0]
        is_moving = (self.drive[:, SPEED] >= MIN_SPEED) & (self.drive[:, X] != ABSENT)
        is_moving[: stage.start + FIRST_MEETING] = False
        self.steps = np.flatnonzero(is_moving)  # at which a contact could count
        self._tables = [stage.route]
        self._logged_speeds = [np.zeros(ground.scene.steps)]
        self._found: tuple[list[Array], ...] = ([], [], [])
        if len(self.steps):
            self._meet_on_route()
            self._meet_on_lanes()
            self._meet_logged()
        self.meetings = Meetings(*(np.concatenate([np.zeros(0, MEETING), *m]) for m in self._found))
        table = np.concatenate(self._tables)
        self.paths = Paths(
            table=table,
            start=starts([len(own) for own in self._tables]),
            top_speed=_top_speeds(table),
            logged_speed=np.array(self._logged_speeds),
            may_pass=ground.may_pass,
        )

    def drives_of(self, states: Array) -> Array:
        return drives_of(self.stage, states, self.first_arc)

    @cached_property
    def fronts(self) -> Array:
        """The middle of the driver's front [T, 2] in the unedited drive."""
        half_length = self.stage.half_sizes[self.stage.ego, 0]
        return self.drive[:, X : Y + 1] + half_length * self.drive[:, COS : SIN + 1]

    def _meetings(self, table: Array, path: int) -> tuple[Array, Array, Array]:
        """Return a path's MEETING at each step, its alignment with the drive, and its point."""
        point, ahead, left = _nearest(table, self.fronts[self.steps])
        found = np.zeros(len(self.steps), MEETING)
        found["path"], found["step"], found["logged"] = path, self.steps, ADDED
        found["arc"] = table[point, points.ARC] + ahead
        is_level = np.abs(table[point, points.Z] - self.drive[self.steps, BOTTOM]) < SAME_LEVEL
        found["offset"] = np.where(is_level & (np.abs(ahead) < SPACING), left, np.inf)
        found["top_speed"] = np.minimum(
            _top_speeds(table[point]), OVER_LIMIT * table[point, points.BEND_SPEED]
        )
        heading = self.drive[self.steps, COS : SIN + 1]
        return found, (table[point][:, [points.COS, points.SIN]] * heading).sum(axis=1), point

    def _meet_on_route(self) -> None:
        found, _, _ = self._meetings(self.stage.route, 0)
        self._found[0].append(found[np.isfinite(found["offset"])])

    def _add_path(self, table: Array, logged: int = ADDED, arcs: Array | None = None) -> None:
        found, alignment, point = self._meetings(table, len(self._tables))
        apart = np.abs(found["offset"])
        earlier = table[(point - 8).clip(0)][:, [points.X, points.Y]]
        last = int(self.drive[self.steps[-1], ARC] / SPACING) + 16
        comes_from_aside = np.abs(_nearest(self.stage.route[:last], earlier)[2]) > NEXT_LANE[0]
        # Logs hold only the lights that the ego sees. Who crosses its green must have had a red.
        has_unseen_red = after_light(self.stage.route, self.drive[self.steps, ARC])
        has_unseen_red &= ~after_light(table, found["arc"]) & (logged == ADDED)
        is_parallel = alignment > 0.95
        kinds = (
            is_parallel & (apart < SAME_LANE) & ~comes_from_aside & (logged != ADDED),
            is_parallel & (apart > NEXT_LANE[0]) & (apart < NEXT_LANE[1]),
            comes_from_aside & (apart < SAME_LANE) & (alignment > -0.97) & ~has_unseen_red,
        )
        if not np.any(kinds):
            return
        speeds = np.zeros(self.ground.scene.steps)
        if arcs is not None:
            log = self.ground.log[logged]
            there = np.flatnonzero(log[:, X] != ABSENT)
            speeds = np.interp(np.arange(len(log)), there, np.hypot(*log[there, VX:].T))
            speeds = np.convolve(np.pad(speeds, 5, "edge"), np.ones(11) / 11, "valid")
            found["logged"], found["first_arc"] = logged, max(arcs[0], 0)
            found["first_offset"] = _nearest(table, log[:1, X : Y + 1])[2]
        self._tables.append(table)
        self._logged_speeds.append(speeds)
        for own, is_kind in zip(self._found, kinds, strict=True):
            own.append(found[is_kind])

    def _meet_on_lanes(self) -> None:
        lanes, steps = self.ground.lanes, self.steps[::2]
        step, point = near_pairs(self.fronts[steps], lanes.points, NEXT_LANE[1])
        dx, dy = (lanes.points[point, :2] - self.fronts[steps[step]]).T
        cos, sin = self.drive[steps[step], COS : SIN + 1].T
        alignment = lanes.direction[point, 0] * cos + lanes.direction[point, 1] * sin
        is_beside = (alignment > 0.95) & (np.abs(dy * cos - dx * sin) > NEXT_LANE[0])
        is_across = (np.abs(alignment - 0.01) < 0.98) & (np.hypot(dx, dy) < 2 * SAME_LANE)
        # Those that cross come first. A lane that lies on an earlier one's chain adds nothing.
        near = [*lanes.lane[point[is_across]].tolist(), *lanes.lane[point[is_beside]].tolist()]
        covered: set[int] = set()
        for lane in dict.fromkeys(near):
            if lane not in covered and len(self._tables) <= MOST_LANES:
                chain = self.ground.chain_through(lane)
                covered.update(chain)
                self._add_path(self.ground.path_along(lane, chain))

    def _meet_logged(self) -> None:
        ground, steps = self.ground, self.steps[::5]
        movers = ground.packer.pack_scene(ground.scene).movers
        movers = movers[(ground.log[movers, :10, X] != ABSENT).all(axis=1)]
        movers = movers[movers != self.stage.ego]
        apart = ground.log[movers][:, steps, X : Y + 1] - self.fronts[steps]
        distance = np.hypot(apart[..., 0], apart[..., 1]).min(axis=1)
        for agent in movers[np.argsort(distance)[: min((distance < 30).sum(), MOST_LOGGED)]]:
            table, arcs = ground.logged_route(int(agent))
            self._add_path(table, int(agent), arcs)

    @cached_property
    def kerbs(self) -> Array:
        """The nearest place to wait at, [route points, left and right, 2]; NaN if there is none."""
        half_length = self.stage.half_sizes[self.stage.ego, 0]
        reached = self.drive[self.steps, ARC].max(initial=0) + half_length
        route = self.stage.route[: int(reached / SPACING) + 8]
        places = self.ground.waiting_places(route)
        if not len(places):
            return np.full((len(route), 2, 2), np.nan)
        dx, dy, dz = np.moveaxis(places - route[:, None, : points.Z + 1], 2, 0)
        cos, sin = route[:, points.COS, None], route[:, points.SIN, None]
        ahead, left = np.abs(dx * cos + dy * sin), dy * cos - dx * sin
        is_near = (np.hypot(dx, dy) < KERB_REACH) & (np.abs(dz) < SAME_LEVEL)
        in_junction = after_light(route, route[:, points.ARC]) & (route[:, points.CROSSING] > 0.5)
        may_cross = (route[:, points.LIMIT] <= MOTORWAY) & ~in_junction
        is_near &= (may_cross | self.ground.at_crosswalk(route[:, :2]))[:, None]
        across = np.stack([left, -left], axis=1)
        cost = np.where(
            is_near[:, None] & (across > ahead[:, None]), across + ahead[:, None], np.inf
        )
        return np.where(np.isinf(cost.min(axis=2))[..., None], np.nan, places[cost.argmin(2), :2])
