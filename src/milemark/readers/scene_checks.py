"""Whether a whole `Scene` keeps to its declared shapes, types and limits.

Other formats' scenes are sound because `assemble` built them. A scene file holds a scene as it is,
and the kernels do not check their indices.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from milemark.base.arrays import Array
from milemark.readers import problems
from milemark.readers.assemble import map_metres
from milemark.readers.problems import check_limit, malformed
from milemark.readers.text import escaped
from milemark.scene import TIME_STEP, AgentKind, Link, MapKind, Scene, Script, SignalState

FAR = problems.MAX_DISTANCE
FAST = problems.MAX_SPEED
ID_RANGE = (-(2**63), 2**63 - 1)


def _within(name: str, values: ArrayLike, low: float, high: float) -> None:
    array = np.asarray(values)
    if array.size and not low <= array.min() <= array.max() <= high:
        raise malformed(f"{name} is not finite, or lies outside {low:g} to {high:g}")


def _array(
    name: str, array: Array, dtype: type, shape: tuple[int, ...], low: float = 0, high: float = 1
) -> None:
    if array.dtype != dtype or array.shape != shape:
        found, wanted = f"{array.dtype} {list(array.shape)}", f"{np.dtype(dtype)} {list(shape)}"
        raise malformed(f"{name} is {found}, and should be {wanted}")
    _within(name, array, low, high)


def _rows(array: Array) -> int:
    return array.shape[0] if array.ndim else 0


def _agents(scene: Scene) -> None:
    agents = scene.agents
    if agents.valid.ndim != 2 or not scene.steps:
        raise malformed("it has no time steps")
    count, steps = len(agents), scene.steps
    _within("dt", scene.dt, 0.001, 1000)
    cached_steps = max(steps, (steps - 1) * scene.dt / TIME_STEP)
    lights = _rows(scene.signals.lane_id)
    check_limit(max(count, lights, 1) * cached_steps, problems.MAX_STATES, "states")
    _array("agents.valid", agents.valid, bool, (count, steps))
    _array("agents.kind", agents.kind, np.uint8, (count,), 0, max(AgentKind))
    _array("agents.size", agents.size, np.float32, (count, 3), 0, problems.MAX_SIZE)
    _array("agents.position", agents.position, np.float32, (count, steps, 3), -FAR, FAR)
    _array("agents.heading", agents.heading, np.float32, (count, steps), -3.1416, 3.1416)
    _array("agents.velocity", agents.velocity, np.float32, (count, steps, 2), -FAST, FAST)
    absent = ~agents.valid
    if any(a[absent].any() for a in (agents.position, agents.heading, agents.velocity)):
        raise malformed("a state that is not valid is not 0")
    if len(set(agents.id.tolist())) != count:
        raise malformed("two agents have one id")


def _map(scene: Scene) -> None:
    road = scene.map
    lines, points = _rows(road.id), _rows(road.points)
    check_limit(points, problems.MAX_MAP_POINTS, "map points")
    check_limit(_rows(road.links), problems.MAX_LINKS, "links")
    _array("map.id", road.id, np.int64, (lines,), *ID_RANGE)
    _array("map.kind", road.kind, np.uint8, (lines,), min(MapKind), max(MapKind))
    _array("map.subtype", road.subtype, np.uint8, (lines,), 0, 255)
    _array("map.speed_limit", road.speed_limit, np.float32, (lines,), 0, FAST)
    _array("map.on_route", road.on_route, bool, (lines,))
    _array("map.points", road.points, np.float32, (points, 3), -FAR, FAR)
    _array("map.start", road.start, np.int64, (lines + 1,), 0, points)
    if road.start[0] or road.start[-1] != points or (np.diff(road.start) < 0).any():
        raise malformed("map.start does not divide the map's points into polylines")
    _array("map.links", road.links, np.int32, (_rows(road.links), 3), 0, max(lines, *Link))
    _array("map.sign_lanes", road.sign_lanes, np.int32, (_rows(road.sign_lanes), 2), 0, lines - 1)
    groups = road.light_groups
    _array("map.light_groups", groups, np.int32, (_rows(groups), 2), 0, lines - 1)
    _within("a link's polyline", road.links[:, :2], 0, lines - 1)
    _within("a link's kind", road.links[:, 2], 0, max(Link))
    check_limit(map_metres(road.points, road.start), problems.MAX_MAP_METRES, "metres of map")


def _signals(scene: Scene) -> None:
    signals = scene.signals
    count = _rows(signals.lane_id)
    _array("signals.lane_id", signals.lane_id, np.int64, (count,), *ID_RANGE)
    _array("signals.stop_point", signals.stop_point, np.float32, (count, 3), -FAR, FAR)
    _array("signals.state", signals.state, np.uint8, (count, scene.steps), 0, max(SignalState))
    _array("signals.valid", signals.valid, bool, (count, scene.steps))


def _path(name: str, path: Array) -> None:
    _array(name, path, np.float32, (_rows(path), 2), -FAR, FAR)
    length = float(np.hypot(*np.diff(path, axis=0).T).sum())
    if not length:
        raise malformed(f"{name} has no length")
    check_limit(length, int(FAR), f"metres of {name}")


def _triggers(script: Script) -> None:
    for trigger in script.triggers:
        places = [trigger.threshold, *trigger.point, trigger.offset or 0]
        _within("a trigger's threshold, point or offset", places, -FAR, FAR)
        _within("a trigger's speed", trigger.speed or 0, 0, FAST)
        rates = [trigger.acceleration, trigger.lateral_speed]
        _within("a trigger's acceleration or lateral speed", rates, 0.001, FAST)


def _roles(scene: Scene) -> None:
    def indices(name: str, agents: Iterable[int | None]) -> None:
        _within(name, [a for a in agents if a is not None], 0, len(scene.agents) - 1)

    indices("ego", [scene.ego])
    indices("a fault's agent", (fault.agent for fault in scene.faults))
    for name in ("off_map", "tracks_to_predict", "objects_of_interest", "chosen"):
        indices(name, getattr(scene, name))
    _within("current_time_index", scene.current_time_index or 0, 0, scene.steps - 1)
    unlogged = [role.agent for role in scene.missions] + [role.agent for role in scene.scripts]
    indices("the agent of a mission or script", unlogged)
    if len(set(unlogged)) != len(unlogged):
        raise malformed("an agent has more than one mission or script")
    if not scene.agents.valid[unlogged, 0].all():
        raise malformed("an agent with a mission or script is not valid at the first step")
    for mission in scene.missions:
        _path("a mission's path", mission.path)
        _within("a mission's distance", mission.distance, 0, FAR)
    for script in scene.scripts:
        _path("a script's path", script.path)
        _triggers(script)


def _texts(scene: Scene) -> None:
    if not (scene.id and scene.id.isprintable() and len(scene.id) <= 200):
        raise malformed(f"its id {scene.id[:40]!r} is not a printable name of up to 200 characters")
    labels = [scene.format, scene.recording, scene.location, scene.derived_from, *scene.tags]
    labels += [note.detail for note in scene.notes]
    labels += [text for fault in scene.faults for text in (fault.field, fault.detail)]
    for text in (*labels, *scene.agents.id.tolist()):
        if escaped(text) != text:
            raise malformed(f"the text {text[:40]!r} holds control characters")


def check_scene(scene: Scene) -> None:
    """Raise `BadInput`, naming the first field that is not as `Scene` declares it."""
    _array("origin", scene.origin, np.float64, (3,), -1e12, 1e12)
    for check in (_agents, _map, _signals, _roles, _texts):
        check(scene)
