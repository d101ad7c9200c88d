"""Worlds in the form that kernels read, worked out on the host. Each part is packed only once."""

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry import bodies as body
from milemark.geometry.grid import Grid, build_grid
from milemark.geometry.log_contacts import edge_grid
from milemark.geometry.segments import KIND, LIMIT, map_segments
from milemark.jit.records import dtype_of
from milemark.jit.simd import in_blocks
from milemark.routes.builder import Fit, RouteBuilder
from milemark.routes.lanes import LaneNetwork
from milemark.routes.points import arcs_along
from milemark.scene import TIME_STEP, AgentKind, Cue, MapKind, RoadMap, Scene
from milemark.scene.stop_lines import STOP_SIGN, StopLines, stop_lines
from milemark.sim.config import SimConfig
from milemark.sim.memory import tables
from milemark.sim.memory.logged_paths import height_marks, logged_paths
from milemark.sim.memory.tables import PATH_FIELDS, SEGMENT_LENGTH, ActorSpec, Light, TriggerRow
from milemark.sim.observe.road import road_rows
from milemark.sim.spec import SimulatorError, TrafficPlan, WorldSpec
from milemark.sim.tasks.law import note_human
from milemark.sim.tasks.lights import phase_table

ROAD_KINDS = (MapKind.ROAD_EDGE, MapKind.LANE, MapKind.ROAD_LINE)
SEGMENT_TOLERANCE = 0.1  # metres between an observed segment and the map


class AgentSelection(NamedTuple):
    """The settings that decide who does what in a world."""

    on_route: bool  # the driven agents have the route task
    is_impaired: bool  # they see others with noise, or only some
    others: int | None  # the role of the other moving vehicles; None if they replay


def agent_selection_of(config: SimConfig, has_traffic_policy: bool = False) -> AgentSelection:
    others = tables.FOLLOWER if config.traffic == "idm" else None
    is_impaired = bool(config.perception_noise or config.occlusion)
    on_route = config.task == "route"
    return AgentSelection(on_route, is_impaired, tables.LEARNED if has_traffic_policy else others)


@dataclass(eq=False)
class PackedMap:
    grids: tuple[Grid, Grid, Grid]  # as tables.EDGES, ROAD and WALLS
    road: Array  # as in `tables.Bank`
    has_heights: bool
    lanes: LaneNetwork | None = None  # once a route has been asked for

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"lanes": None}  # large, and of no use to a simulator


@dataclass(eq=False)
class PackedRoutes:
    floats: Array  # one route and then the arcs of its log, or all those of generated traffic
    size: int  # of the one route
    fit: Fit = Fit.ON_LANES
    way: int = 1

    @property
    def points(self) -> Array:
        return self.floats[: self.size]


@dataclass(eq=False)
class PackedScene:
    """What every world of one scene shares. The arrays are as in `tables.Bank`."""

    sizes: Array
    lights: Array
    phases: Array
    log: Array
    paths: Array
    marks: Array
    triggers: Array
    marked: Array  # int64 [A, 2]: each agent's first and stop mark
    last_logged: Array  # [A]
    movers: Array  # the vehicles whose log goes somewhere
    builder: RouteBuilder | None = None
    routes: dict[int, PackedRoutes] = field(default_factory=dict)  # by agent

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"builder": None}  # large, and of no use to a simulator


@dataclass(eq=False)
class PackedWorld:
    spec: WorldSpec
    agent_selection: AgentSelection
    map: PackedMap
    scene: PackedScene
    actor_specs: Array  # of `ActorSpec`, with offsets from the scene's own paths and marks
    routes: list[PackedRoutes | None]  # of each actor


def _pack_map(scene: Scene) -> PackedMap:
    road = map_segments(scene, ROAD_KINDS, max_length=SEGMENT_LENGTH, tolerance=SEGMENT_TOLERANCE)
    tags = np.where(road[:, KIND] == MapKind.LANE, road[:, LIMIT], -road[:, KIND])
    walls = road[:, KIND] == MapKind.ROAD_EDGE
    # Tall cells make long runs of segments, which are measured several at a time.
    observed = build_grid(road, tags, (6.0, 20.0))
    for_rays = build_grid(road[walls], tags[walls], (5.0, 40.0))
    return PackedMap((edge_grid(scene), observed, for_rays), road_rows(observed), scene.has_heights)


def _pack_lights(scene: Scene) -> tuple[Array, Array]:
    """Return the table of a scene's lights and then its signs, and the lights' phases [T, L]."""
    if not len(scene.signals) and MapKind.STOP_SIGN not in scene.map.kind:
        return np.zeros(0, dtype_of(Light)), np.zeros(0, np.uint8)
    lines = stop_lines(scene)
    lit = StopLines(*(column[lines.signal != STOP_SIGN] for column in lines))
    places = np.concatenate([scene.signals.stop_point[lit.signal], lines.point[len(lit.signal) :]])
    lights = np.zeros(len(lines.signal), dtype_of(Light))
    lights["x"], lights["y"] = places[:, :2].T
    lights["z"] = lines.point[:, 2] * scene.has_heights
    lights["cos"], lights["sin"] = lines.direction.T
    return lights, phase_table(scene, lit)


def _pack_triggers(scene: Scene) -> Array:
    """Return the triggers of all scripts, in the scripts' order. NumPy turns None into NaN."""
    rows = [
        (t.cue, t.threshold, *t.point, t.speed, t.acceleration, t.offset, t.lateral_speed)
        for script in scene.scripts
        for t in script.triggers
    ]
    if scene.ego is None and any(row[0] != Cue.TIME for row in rows):
        raise SimulatorError(f"Scene {scene.id} has a trigger that watches the ego, but no ego.")
    return np.array(rows, dtype_of(TriggerRow))


def _pack_scene(scene: Scene, has_log: bool) -> PackedScene:
    agents = scene.agents
    sizes = body.blank_bodies(scene)[body.HALF_LENGTH : body.HALF_LENGTH + body.FIXED]
    log = body.moving_fields(scene) if has_log else np.zeros((0, body.MOVING, sizes.shape[1]), "f4")
    lights, phases = _pack_lights(scene)
    marks, marked = height_marks(log)
    start = agents.position[np.arange(len(agents)), agents.valid.argmax(axis=1), :2]
    travel = np.linalg.norm(agents.goal() - start, axis=1)
    return PackedScene(
        sizes=sizes.ravel(),
        lights=lights,
        phases=phases.ravel(),
        log=log.ravel(),
        paths=logged_paths(log).reshape(PATH_FIELDS, -1),
        marks=in_blocks(marks),
        triggers=_pack_triggers(scene),
        marked=marked,
        last_logged=agents.last_valid_step(),
        movers=np.flatnonzero((agents.kind == AgentKind.VEHICLE) & (travel > GOAL_RADIUS)),
    )


def _roles(spec: WorldSpec, movers: Array, agent_selection: AgentSelection) -> Array:
    """Return each agent's role, or -1 if it replays."""
    kinds, plan = spec.scene.agents.kind, spec.traffic
    roles = np.full(len(kinds), -1)
    if plan:
        roles[:] = np.where(kinds == AgentKind.PEDESTRIAN, tables.WALKER, tables.SCRIPTED)
        roles[len(roles) - len(plan.obstacles) :] = tables.OBSTACLE
        if agent_selection.others == tables.LEARNED:
            is_orderly = (
                ~plan.ignores_others & (plan.random_brake_rate == 0) & (kinds == AgentKind.VEHICLE)
            )
            roles[is_orderly & (roles == tables.SCRIPTED)] = tables.LEARNED
    elif agent_selection.others is not None:
        roles[movers] = agent_selection.others
    on_missions = tables.LEARNED if agent_selection.others == tables.LEARNED else tables.SCRIPTED
    roles[[mission.agent for mission in spec.scene.missions]] = on_missions
    roles[[script.agent for script in spec.scene.scripts]] = tables.TRIGGERED
    roles[spec.agents] = tables.DRIVEN
    return roles


def _spawn_ranges(plan: TrafficPlan, roles: Array) -> Array:
    """Return [2, A]: each agent's first place among a plan's `spawns`, and how many it has."""
    counts = np.array([len(places) for places in plan.spawns])
    stands = roles == tables.OBSTACLE
    group = np.select([plan.is_small, roles == tables.WALKER, stands], [1, 2, 3], 0)
    first = starts(counts)[group] + np.where(stands, stands.cumsum() - 1, 0)
    return np.stack([first, np.where(stands, 1, counts[group])])


def _add_missions_and_scripts(scene: Scene, actor_specs: Array) -> None:
    """Write into a world's actor specs what its scene asks of the agents that have no log."""
    for mission in scene.missions:
        own = actor_specs["slot"] == mission.agent
        actor_specs["has_mission"][own], actor_specs["due_metres"][own] = True, mission.distance
    stop = 0
    for script in scene.scripts:
        own, first, stop = actor_specs["slot"] == script.agent, stop, stop + len(script.triggers)
        actor_specs["has_mission"][own] = True
        actor_specs["first_trigger"][own], actor_specs["stop_trigger"][own] = first, stop


def _check(spec: WorldSpec) -> None:
    """Refuse a spec that a caller has put together, if kernels could not safely read it."""
    scene, agents = spec.scene, spec.agents
    if scene.dt != TIME_STEP:
        raise SimulatorError(
            f"Scene {scene.id} is not at {TIME_STEP} s a step. Give it as a Scene."
        )
    able = (
        scene.agents.kind == AgentKind.VEHICLE if spec.traffic else scene.agents.valid.any(axis=1)
    )
    if (
        agents.dtype != np.int64
        or (np.diff(agents) <= 0).any()
        or not np.isin(agents, np.flatnonzero(able)).all()
    ):
        raise SimulatorError(
            f"The agents of a WorldSpec must be ascending int64 indices of those that {scene.id} "
            f"can drive, not {agents}."
        )


class Packer:
    """Remembers what it has packed for as long as the scene, or the map, is in use."""

    def __init__(self) -> None:
        self._maps: WeakKeyDictionary[RoadMap, PackedMap] = WeakKeyDictionary()
        self._scenes: WeakKeyDictionary[Scene, PackedScene] = WeakKeyDictionary()

    def map_of(self, scene: Scene) -> PackedMap:
        packed = self._maps.get(scene.map)
        if packed is None or packed.has_heights != scene.has_heights:
            packed = self._maps[scene.map] = _pack_map(scene)
        return packed

    def lanes_of(self, scene: Scene) -> LaneNetwork:
        packed = self.map_of(scene)
        packed.lanes = packed.lanes or LaneNetwork(scene)
        return packed.lanes

    def pack_scene(self, scene: Scene, has_log: bool = True) -> PackedScene:
        if scene not in self._scenes:
            self.map_of(scene)
            self._scenes[scene] = _pack_scene(scene, has_log)
        return self._scenes[scene]

    def route_of(self, scene: Scene, agent: int) -> PackedRoutes:
        """Return the route of an agent's log, mission or script."""
        packed = self.pack_scene(scene)
        if agent not in packed.routes:
            edges = self.map_of(scene).grids[tables.EDGES]
            packed.builder = packed.builder or RouteBuilder(scene, self.lanes_of(scene), edges)
            paths = {script.agent: script.path for script in scene.scripts}
            table, fit, way = (
                packed.builder.scripted(scene, agent, paths[agent])
                if agent in paths
                else packed.builder.matched(scene, agent)
            )
            route, agents = table.ravel(), scene.agents
            xy, valid = agents.position[agent, :, :2].copy(), agents.valid[agent].copy()
            arcs = arcs_along(route, xy, valid)
            if all(mission.agent != agent for mission in scene.missions):
                logged = packed.paths[tables.PATH_SPEED, agent * scene.steps :][: scene.steps]
                note_human(table, arcs, xy, logged * way, valid, agents.size[agent, 0] / 2)
            packed.routes[agent] = PackedRoutes(np.concatenate([route, arcs]), len(route), fit, way)
        return packed.routes[agent]

    def pack(self, spec: WorldSpec, agent_selection: AgentSelection) -> PackedWorld:
        scene, plan = spec.scene, spec.traffic
        _check(spec)
        packed = self.pack_scene(scene, has_log=plan is None)
        roles = _roles(spec, packed.movers, agent_selection)
        slots = np.flatnonzero(roles >= 0)
        slots = slots[np.argsort(roles[slots], kind="stable")]
        actor_specs = np.zeros(len(slots), dtype_of(ActorSpec))
        actor_specs["slot"], actor_specs["role"] = slots, roles[slots]
        on_foot_or_bike = (AgentKind.PEDESTRIAN, AgentKind.CYCLIST)
        kinds = scene.agents.kind[slots].tolist()  # NumPy's scalars are slow to compare with enums
        actor_specs["keeps_to_road"] = [kind not in on_foot_or_bike for kind in kinds]
        actor_specs["first_path"] = slots * scene.steps
        actor_specs["last_logged"] = packed.last_logged[slots]
        actor_specs["first_mark"], actor_specs["stop_mark"] = packed.marked[slots].T
        actor_specs["speed_factor"] = 1
        routes: list[PackedRoutes | None]
        if plan:
            actor_specs["has_route"] = True
            for name in ("ignores_others", "random_brake_rate", "speed_factor", "lane_offset"):
                actor_specs[name] = getattr(plan, name)[slots]
            actor_specs["first_spawn"], actor_specs["spawns"] = _spawn_ranges(plan, roles)[:, slots]
            routes = [packed.routes.setdefault(-1, PackedRoutes(plan.routes, 0))] * len(slots)
        else:
            is_driven = actor_specs["role"] == tables.DRIVEN
            _add_missions_and_scripts(scene, actor_specs)
            if not agent_selection.on_route and (is_driven & actor_specs["has_mission"]).any():
                raise SimulatorError(f"Scene {scene.id} is authored: it needs sim.task=route.")
            actor_specs["has_route"] = np.where(
                is_driven, agent_selection.on_route, actor_specs["role"] != tables.FOLLOWER
            )
            routes = [
                self.route_of(scene, slot) if has_route else None
                for slot, has_route in zip(slots.tolist(), actor_specs["has_route"], strict=True)
            ]
        actor_specs["route_size"] = [route.size if route else 0 for route in routes]
        actor_specs["way"] = [route.way if route else 1 for route in routes]
        return PackedWorld(spec, agent_selection, self.map_of(scene), packed, actor_specs, routes)
