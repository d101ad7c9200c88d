"""What the built-in builders read of some scenes, end to end. It is worked out once for them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.base.hashing import seed_of
from milemark.features.config import FeatureConfig
from milemark.geometry import segments as segment
from milemark.geometry.bodies import moving_fields
from milemark.jit.simd import padded
from milemark.scene import POLYGONS, SIGNS, MapKind, RoadMap, Scene
from milemark.scene.lane_graph import lanes_of, with_lane_graph
from milemark.scene.stop_lines import lanes_of_lights

LANE_POINTS = 20
EDGE_LENGTH, EDGE_TOLERANCE = 20.0, 0.1  # metres, of the segments that bound the drivable area
# By a segment's length and tolerance. A map serves every anchor and simulator.
_MAP_TABLES = WeakKeyDictionary[RoadMap, dict[tuple[float, float], Array]]()


def _map_table(scene: Scene, max_length: float, tolerance: float) -> Array:
    """Return the map's segments. Polygons are closed, and a sign is a segment of no length."""
    road = scene.map
    known = _MAP_TABLES.setdefault(road, {})
    if (max_length, tolerance) not in known:
        table = segment.map_segments(
            scene, list(MapKind), max_length=max_length, tolerance=tolerance
        )
        line = np.flatnonzero(np.isin(road.kind, [*POLYGONS, *SIGNS]) & (np.diff(road.start) > 0))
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
        known[max_length, tolerance] = np.concatenate([table, closing])
    return known[max_length, tolerance]


def id_number(name: str) -> int:
    """Return an agent's id as an int64: itself if it is a whole number, and otherwise its hash."""
    is_number = name.isascii() and name.isdecimal() and len(name) < 19
    return int(name) if is_number and str(int(name)) == name else seed_of(name) >> 1


def _behind_zero(parts: Sequence[Array]) -> Array:
    """Join arrays behind one item of zeros, which is what an index of 0, for "none", then reads."""
    return np.concatenate([np.zeros((1, *parts[0].shape[1:]), parts[0].dtype), *parts])


class Segments(NamedTuple):
    table: Array  # float32 [5, S], as the kernels name its rows
    start: Array  # [scenes + 1]
    labels: dict[str, Array]  # each [1 + S]


class Lights(NamedTuple):
    """Filled up to the most lights and steps of any scene."""

    stop_point: Array  # [scenes, L, 2]
    lane: Array  # int32 [scenes, L]: a polyline index, or -1
    state: Array  # [scenes, T, L]
    valid: Array


class Lanes(NamedTuple):
    line: Array  # int32 [n]: polyline indices
    points: Array  # [n, LANE_POINTS, 2], evenly spaced from end to end
    links: Array  # [K, 3]: indices into these, and a `Link`


def _lanes(scene: Scene) -> Lanes:
    road = with_lane_graph(scene).map
    line = lanes_of(road)
    steps = np.hypot(*np.diff(road.points[:, :2], axis=0).T, dtype=np.float64)
    steps[np.diff(owners(road.start)) != 0] = 1  # between polylines
    arc = np.concatenate([[0], steps.cumsum()])
    wanted = np.linspace(arc[road.start[line]], arc[road.start[line + 1] - 1], LANE_POINTS, axis=1)
    points = np.zeros((len(line), LANE_POINTS, 2), np.float32)
    for axis in (0, 1) if len(line) else ():
        points[..., axis] = np.interp(wanted, arc, road.points[:, axis])
    links = road.links[np.isin(road.links[:, :2], line).all(axis=1)]
    links = np.column_stack([np.searchsorted(line, links[:, :2]), links[:, 2]])
    return Lanes(line.astype(np.int32), points, links)


class SceneTables:
    def __init__(self, scenes: Sequence[Scene], config: FeatureConfig) -> None:
        self.scenes, self.config = scenes, config
        logs = [moving_fields(scene).ravel() for scene in scenes]
        self.log, self.log_start = np.concatenate(logs), starts([len(log) for log in logs])
        self.slots = np.array([padded(len(scene.agents)) for scene in scenes])
        # The agents' arrays are [1 + all agents], and so their offsets begin at 1.
        self.first_agent = 1 + starts([len(scene.agents) for scene in scenes])
        self.sizes = _behind_zero([scene.agents.size for scene in scenes])
        self.kinds = _behind_zero([scene.agents.kind for scene in scenes])
        numbers = [[id_number(name) for name in scene.agents.id.tolist()] for scene in scenes]
        self.ids = _behind_zero([np.array(own, np.int64) for own in numbers])

    @cached_property
    def segments(self) -> Segments:
        shape = (self.config.segment_length, self.config.segment_tolerance)
        tables = [_map_table(scene, *shape) for scene in self.scenes]
        lines = [table[:, segment.LINE].astype(np.int32) for table in tables]

        def label(of_road: Callable[[RoadMap], Array]) -> Array:
            pairs = zip(self.scenes, lines, strict=True)
            return _behind_zero([of_road(scene.map)[line] for scene, line in pairs])

        labels = {
            "kind": label(lambda road: road.kind),
            "line": _behind_zero(lines),
            "speed_limit": label(lambda road: road.speed_limit),
        }
        table = np.concatenate(tables)[:, : segment.HALF_SPAN + 1].T.copy()
        return Segments(table, starts([len(line) for line in lines]), labels)

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """The road edges as [S, SEGMENT_COLUMNS], and the offsets [scenes + 1] of each scene's."""
        tables = [_map_table(scene, EDGE_LENGTH, EDGE_TOLERANCE) for scene in self.scenes]
        edges = [table[table[:, segment.KIND] == MapKind.ROAD_EDGE] for table in tables]
        return np.concatenate(edges), starts([len(own) for own in edges])

    @cached_property
    def lights(self) -> Lights:
        count = len(self.scenes)
        most = max(len(scene.signals) for scene in self.scenes)
        steps = max(scene.steps for scene in self.scenes)
        lights = Lights(
            stop_point=np.zeros((count, most, 2), np.float32),
            lane=np.zeros((count, most), np.int32),
            state=np.zeros((count, steps, most), np.uint8),
            valid=np.zeros((count, steps, most), bool),
        )
        for number, scene in enumerate(self.scenes):
            if own := len(signals := scene.signals):
                lights.stop_point[number, :own] = signals.stop_point[:, :2]
                lights.lane[number, :own] = lanes_of_lights(scene.map, signals)
                lights.state[number, : scene.steps, :own] = signals.state.T
                lights.valid[number, : scene.steps, :own] = signals.valid.T
        return lights

    @cached_property
    def lanes(self) -> list[Lanes]:
        return [_lanes(scene) for scene in self.scenes]
