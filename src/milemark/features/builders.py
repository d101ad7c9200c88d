"""The built-in feature builders. Each array is [N, ...], and 0 where its mask is False.

Units are not scaled. docs/features.md gives the shapes and the columns.
"""

import numpy as np

from milemark.base.arrays import Array
from milemark.features.frames import Frames
from milemark.features.kernels import (
    NOBODY,
    NearestScratch,
    fill_drivable_area,
    fill_histories,
    fill_segments,
)
from milemark.features.tables import LANE_POINTS

Arrays = dict[str, Array]
ROUTE_POINTS, ROUTE_SPACING = 50, 2.0  # and the metres between them


def _own_slots(frames: Frames) -> Array:
    return np.where(frames.is_built, frames.agent, NOBODY)[:, None]


def _among_all(frames: Frames, chosen: Array) -> Array:
    """Return the indices of the agents `chosen` [N, K] in the tables' arrays; 0 for NOBODY."""
    return (frames.tables.first_agent[frames.scene, None] + chosen) * (chosen != NOBODY)


def _history(frames: Frames, chosen: Array) -> tuple[Array, Array]:
    """Return x, y, cos, sin, vx, vy, length and width [N, K, history_steps + 1, 8], and a mask."""
    shape = (chosen.shape[1], frames.config.history_steps + 1)
    values, mask = frames.zeros(*shape, 8), frames.zeros(*shape, dtype=bool)
    first, sizes = frames.tables.first_agent[frames.scene], frames.tables.sizes
    where = (frames.tracks, frames.rows, frames.step, frames.poses)
    fill_histories(*where, chosen, first, sizes, values, mask)
    return values, mask


def _future(frames: Frames, chosen: Array) -> tuple[Array, Array]:
    """Return the logged x, y, heading and signed speed [N, K, future_steps, 4], and a mask."""
    shape = (chosen.shape[1], frames.config.future_steps)
    values, mask = frames.zeros(*shape, 4), frames.zeros(*shape, dtype=bool)
    for row in frames.rows.tolist():
        logs = frames.tables.scenes[frames.scene[row]].agents
        own = chosen[row, chosen[row] != NOBODY]
        at = np.s_[own, frames.step[row] + 1 : frames.step[row] + 1 + shape[1]]
        valid, heading = logs.valid[at], logs.heading[at]
        way = np.stack([np.cos(heading), np.sin(heading)], axis=-1)
        speed = (logs.velocity[at] * way).sum(axis=-1)
        xy = frames.local(logs.position[at][None, ..., :2], np.array([row]))[0]
        cos, sin = np.moveaxis(frames.rotate(way[None], np.array([row]))[0], -1, 0)
        columns = np.dstack([xy, np.arctan2(sin, cos), speed])
        filled = np.s_[row, : len(own), : valid.shape[1]]
        values[filled], mask[filled] = np.where(valid[..., None], columns, 0), valid
    return values, mask


def ego_history(frames: Frames) -> Arrays:
    own = _own_slots(frames)
    values, mask = _history(frames, own)
    name = frames.tables.ids[_among_all(frames, own)[:, 0]]
    return {"ego_history": values[:, 0], "ego_history_mask": mask[:, 0], "ego_id": name}


def agents(frames: Frames) -> Arrays:
    """Return the histories of the nearest other agents that are valid now."""
    values, mask = _history(frames, frames.neighbours)
    index = _among_all(frames, frames.neighbours)
    return {
        "agents": values,
        "agents_kind": frames.tables.kinds[index],
        "agents_id": frames.tables.ids[index],
        "agents_mask": mask,
    }


def ego_future(frames: Frames) -> Arrays:
    values, mask = _future(frames, _own_slots(frames))
    return {"ego_future": values[:, 0], "ego_future_mask": mask[:, 0]}


def agents_future(frames: Frames) -> Arrays:
    """Return the futures of those in `agents`, slot for slot."""
    values, mask = _future(frames, frames.neighbours)
    return {"agents_future": values, "agents_future_mask": mask}


def _on_route(frames: Frames, line: Array, mask: Array) -> Array:
    """Return which of the polylines `line` [N, K] are lanes of each row's route.

    A route that the log states, as nuPlan's do, is the ego's. It has whole roads, and comes first.
    """
    marked = np.zeros_like(mask)
    for row in np.flatnonzero(mask[:, 0]).tolist():
        scene = frames.tables.scenes[frames.scene[row]]
        if frames.agent[row] == scene.ego and scene.map.on_route.any():
            marked[row] = scene.map.on_route[line[row]]
        elif frames.routes:
            marked[row] = frames.routes.lanes(row)[line[row]]
    return marked & mask


def vector_map(frames: Frames) -> Arrays:
    """Return the nearest segments: the x and y of each one's start and end."""
    table, start, labels = frames.tables.segments
    slots = frames.config.max_segments
    ends, chosen = frames.zeros(slots, 4), frames.zeros(slots, dtype=np.int64)
    spans = (start[frames.scene], start[frames.scene + 1])
    scratch = NearestScratch.of(np.diff(start).max())
    fill_segments(table, *spans, frames.rows, frames.poses, frames.radius, scratch, ends, chosen)
    named = {f"vector_map_{name}": values.take(chosen) for name, values in labels.items()}
    named["vector_map_on_route"] = _on_route(frames, named["vector_map_line"], chosen > 0)
    return {"vector_map": ends, **named, "vector_map_mask": chosen > 0}


def drivable_area(frames: Frames) -> Arrays:
    """Return a raster around each agent, by x and then y: True to the left of the nearest edge."""
    (edges, start), config = frames.tables.edges, frames.config
    area = frames.zeros(config.area_cells, config.area_cells, dtype=bool)
    known = frames.zeros(dtype=bool)
    where = (frames.tracks, frames.rows, frames.agent, frames.step, frames.poses)
    spans = (start[frames.scene], start[frames.scene + 1])
    fill_drivable_area(*where, edges, *spans, float(config.area_cell_size), area, known)
    return {"drivable_area": area, "drivable_area_mask": known}


def _nearest(squared: Array, slots: int, radius: float) -> tuple[Array, Array, Array]:
    """Return the row, slot and index of each row's nearest items, by squared distances [N, n]."""
    order = np.argsort(squared, axis=1, kind="stable")[:, :slots]
    row, slot = np.nonzero(np.take_along_axis(squared, order, axis=1) <= radius**2)
    return row, slot, order[row, slot]


def signals(frames: Frames) -> Arrays:
    """Return the stop points of the nearest lights that are observed now."""
    lights, slots = frames.tables.lights, frames.config.max_signals
    points = frames.local(lights.stop_point[frames.scene])
    is_seen = lights.valid[frames.scene, frames.step] & frames.is_built[:, None]
    squared = np.where(is_seen, points[..., 0] ** 2 + points[..., 1] ** 2, np.inf)
    row, slot, light = _nearest(squared, slots, frames.config.radius)
    found = {
        "signals": points[row, light],
        "signals_state": lights.state[frames.scene[row], frames.step[row], light],
        "signals_lane": lights.lane[frames.scene[row], light],
        "signals_mask": np.ones(len(row), bool),
    }
    arrays = {}
    for name, values in found.items():
        arrays[name] = frames.zeros(slots, *values.shape[1:], dtype=values.dtype.type)
        arrays[name][row, slot] = values
    return arrays


def lanes(frames: Frames) -> Arrays:
    """Return the nearest lanes, each whole, with their lights and the links among them."""
    slots, lights = frames.config.max_lanes, frames.tables.lights
    arrays = {
        "lanes": frames.zeros(slots, LANE_POINTS, 2),
        "lanes_line": frames.zeros(slots, dtype=np.int32),
        "lanes_speed_limit": frames.zeros(slots),
        "lanes_light": frames.zeros(slots, dtype=np.uint8),
        "lanes_links": frames.zeros(slots, slots, dtype=np.uint8),
        "lanes_mask": frames.zeros(slots, dtype=bool),
    }
    for number in np.unique(frames.scene[frames.rows]).tolist():
        rows = frames.rows[frames.scene[frames.rows] == number]
        own, road = frames.tables.lanes[number], frames.tables.scenes[number].map
        x, y = (own.points[..., axis] - frames.poses[rows, axis, None, None] for axis in (0, 1))
        row, slot, lane = _nearest((x * x + y * y).min(axis=2), slots, frames.config.radius)
        at = (rows[row], slot)
        arrays["lanes"][at] = frames.local(own.points[lane], rows[row])
        arrays["lanes_line"][at] = own.line[lane]
        arrays["lanes_speed_limit"][at] = road.speed_limit[own.line[lane]]
        arrays["lanes_mask"][at] = True
        states = lights.state[number, frames.step[rows[row]]]
        is_its_light = lights.lane[number] == own.line[lane, None]
        arrays["lanes_light"][at] = (states * is_its_light).max(axis=1, initial=0)
        slot_of = np.full((len(rows), len(own.line)), NOBODY)
        slot_of[row, lane] = slot
        source, target = slot_of[:, own.links[:, 0]], slot_of[:, own.links[:, 1]]
        linked = np.nonzero((source != NOBODY) & (target != NOBODY))
        kinds = 1 + own.links[linked[1], 2]
        arrays["lanes_links"][rows[linked[0]], source[linked], target[linked]] = kinds
    arrays["lanes_on_route"] = _on_route(frames, arrays["lanes_line"], arrays["lanes_mask"])
    return arrays


def route(frames: Frames) -> Arrays:
    """Return the route ahead: the x, y, heading and speed limit of a point every 2 m."""
    assert frames.routes is not None
    table, columns, here, stop, _ = frames.routes
    index = here[:, None] + np.arange(ROUTE_POINTS)
    mask = (index < stop[:, None]) & frames.is_built[:, None]
    points = table[(index * mask)[..., None], columns]
    way = frames.rotate(points[..., 2:4])
    heading = np.arctan2(way[..., 1], way[..., 0])
    values = np.dstack([frames.local(points[..., :2]), heading, points[..., 4]])
    return {
        "route": np.where(mask[..., None], values, np.float32(0)),
        "route_stop_sign": mask & (points[..., 6] - points[..., 5] < ROUTE_SPACING),
        "route_mask": mask,
    }
