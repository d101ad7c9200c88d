"""The built-in feature builders. Each array is 0 where its mask is False; units are not scaled."""

from weakref import WeakKeyDictionary

import numpy as np

from milemark.base.arrays import Array
from milemark.features.frame import Frame
from milemark.geometry import segments as segment
from milemark.scene import POLYGONS, MapKind, RoadMap, Scene, wrap_angle

Arrays = dict[str, Array]
SEGMENT_LENGTH = 10.0  # metres
SEGMENT_TOLERANCE = 0.1  # metres
_MAP_TABLES = WeakKeyDictionary[RoadMap, Array]()  # a map serves every anchor and agent


def _padded(values: Array, slots: int) -> Array:
    table = np.zeros((slots, *values.shape[1:]), values.dtype)
    table[: len(values)] = values
    return table


def _nearest(distance: Array, slots: int, frame: Frame) -> Array:
    """Return the indices of the nearest items within the radius, nearest first."""
    within = np.flatnonzero(distance <= frame.config.radius)
    return within[np.argsort(distance[within], kind="stable")[:slots]]


def _states(frame: Frame, chosen: Array, offsets: Array) -> tuple[Array, Array, Array, Array]:
    """Return the mask, position, heading and velocity of some agents at steps `offsets` from now.

    Each is [agents, offsets, ...], in the frame, and not yet masked.
    """
    agents = frame.scene.agents
    steps = frame.step + offsets
    inside = (steps >= 0) & (steps < frame.scene.steps)
    at = (chosen[:, None], np.where(inside, steps, 0))
    heading = wrap_angle(agents.heading[at] - np.float32(frame.heading))
    return (
        agents.valid[at] & inside,
        frame.local(agents.position[at]),
        heading,
        frame.rotate(agents.velocity[at]),
    )


def _history(frame: Frame, chosen: Array) -> tuple[Array, Array]:
    """Return some agents' histories [agents, history_steps + 1, 8], and their mask.

    The columns are x, y, cos, sin, vx, vy, length and width. Now comes last.
    """
    mask, xy, heading, velocity = _states(frame, chosen, np.arange(-frame.config.history_steps, 1))
    size = np.broadcast_to(frame.scene.agents.size[chosen, None, :2], xy.shape)
    way = np.stack([np.cos(heading), np.sin(heading)], axis=-1)
    values = np.concatenate([xy, way, velocity, size], axis=-1)
    return np.where(mask[..., None], values, np.float32(0)), mask


def ego_history(frame: Frame) -> Arrays:
    values, mask = _history(frame, np.array([frame.agent]))
    return {"ego_history": values[0], "ego_history_mask": mask[0]}


def agents(frame: Frame) -> Arrays:
    """Return the histories of the nearest other agents that are valid now."""
    everyone = frame.scene.agents
    slots = frame.config.max_agents
    distance = np.linalg.norm(frame.local(everyone.position[:, frame.step]), axis=1)
    distance[~everyone.valid[:, frame.step]] = np.inf
    distance[frame.agent] = np.inf
    chosen = _nearest(distance, slots, frame)
    values, mask = _history(frame, chosen)
    arrays = {"agents": values, "agents_kind": everyone.kind[chosen], "agents_mask": mask}
    return {name: _padded(array, slots) for name, array in arrays.items()}


def ego_future(frame: Frame) -> Arrays:
    """Return the target [future_steps, 4]: x, y, heading and signed speed from the next step on."""
    mask, xy, heading, velocity = _states(
        frame, np.array([frame.agent]), np.arange(frame.config.future_steps) + 1
    )
    speed = velocity[..., 0] * np.cos(heading) + velocity[..., 1] * np.sin(heading)
    values = np.concatenate([xy, heading[..., None], speed[..., None]], axis=-1)
    return {
        "ego_future": np.where(mask[0, :, None], values[0], np.float32(0)),
        "ego_future_mask": mask[0],
    }


def _map_table(scene: Scene) -> Array:
    """Return the map's segments. Polygons are closed, and a stop sign is a segment of no length."""
    road = scene.map
    if road not in _MAP_TABLES:
        table = segment.map_segments(
            scene, list(MapKind), max_length=SEGMENT_LENGTH, tolerance=SEGMENT_TOLERANCE
        )
        line = np.flatnonzero(
            np.isin(road.kind, [*POLYGONS, MapKind.STOP_SIGN]) & (np.diff(road.start) > 0)
        )
        last = road.points[road.start[line + 1] - 1, :2]
        first = road.points[road.start[line], :2]
        length = np.linalg.norm(first - last, axis=1)
        closing = np.zeros((len(line), segment.SEGMENT_COLUMNS), np.float32)
        closing[:, [segment.MID_X, segment.MID_Y]] = (first + last) / 2
        closing[:, [segment.DIR_X, segment.DIR_Y]] = (
            np.where(length[:, None] > 0, first - last, (1, 0))
            / np.where(length > 0, length, 1)[:, None]
        )
        closing[:, segment.HALF_SPAN] = length / 2
        closing[:, segment.LINE] = line
        _MAP_TABLES[road] = np.concatenate([table, closing])
    return _MAP_TABLES[road]


def vector_map(frame: Frame) -> Arrays:
    """Return the nearest segments [max_segments, 4]: the x and y of each one's start and end."""
    road = frame.scene.map
    slots = frame.config.max_segments
    table = _map_table(frame.scene)
    middle = frame.local(table[:, segment.MID_X : segment.MID_Y + 1])
    way = frame.rotate(table[:, segment.DIR_X : segment.DIR_Y + 1])
    span = table[:, [segment.HALF_SPAN]]
    along = middle[:, :1] * way[:, :1] + middle[:, 1:] * way[:, 1:]
    closest = middle - way * np.clip(along, -span, span)
    chosen = _nearest(np.hypot(closest[:, 0], closest[:, 1]), slots, frame)
    middle = middle[chosen]
    half = way[chosen] * span[chosen]
    line = table[chosen, segment.LINE].astype(np.int32)
    arrays = {
        "vector_map": np.concatenate([middle - half, middle + half], axis=1),
        "vector_map_kind": road.kind[line],
        "vector_map_line": line,
        "vector_map_speed_limit": road.speed_limit[line],
        "vector_map_on_route": road.on_route[line],
        "vector_map_mask": np.ones(len(line), bool),
    }
    return {name: _padded(array, slots) for name, array in arrays.items()}


def signals(frame: Frame) -> Arrays:
    """Return the stop points [max_signals, 2] of the nearest lights that are observed now."""
    lights = frame.scene.signals
    slots = frame.config.max_signals
    points = frame.local(lights.stop_point)
    distance = np.where(lights.valid[:, frame.step], np.linalg.norm(points, axis=1), np.inf)
    chosen = _nearest(distance, slots, frame)
    arrays = {
        "signals": points[chosen],
        "signals_state": lights.state[chosen, frame.step],
        "signals_mask": np.ones(len(chosen), bool),
    }
    return {name: _padded(array, slots) for name, array in arrays.items()}
