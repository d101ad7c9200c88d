"""Recognising a scene again: copies that share an id, and tracks or lanes that were moved."""

import hashlib
import re
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.base.shards import read_blob
from milemark.jit.compiler import compiled
from milemark.scene import MapKind, Scene
from milemark.store.scenes import SceneRef

TOLERANCE = 0.01  # metres


class Copy(NamedTuple):
    """One occurrence of an id. Sorting puts the one to keep first."""

    for_training: bool
    file_hash: str
    file: str
    record: int
    ref: SceneRef


class DedupResult(NamedTuple):
    id: str  # with a suffix, if another scene has the plain one
    original: Copy | None  # the copy that stays, if this one does not


def without_suffix(name: str) -> str:
    """Return a cached scene's id as its source has it."""
    return re.sub(r"~[0-9a-f]{8}$", "", name)


def _same_places(a: Scene, here: Array, b: Scene, there: Array) -> bool:
    """Tell whether points [n, 2 or 3] of two scenes lie together."""
    return here.shape == there.shape and bool(
        np.all(np.abs(here[:, :2] + a.origin[:2] - there[:, :2] - b.origin[:2]) <= TOLERANCE + 1e-4)
    )


def _same_tracks(a: Scene, b: Scene) -> bool:
    if a.chosen != b.chosen or not np.array_equal(a.agents.valid, b.agents.valid):
        return False
    return _same_places(a, a.agents.position[a.agents.valid], b, b.agents.position[b.agents.valid])


def _same_surroundings(a: Scene, b: Scene) -> bool:
    exact = attrgetter(
        *("agents.kind", "map.kind", "map.start", "map.links", "map.speed_limit", "map.sign_lanes"),
        *("signals.lane_id", "signals.state"),
    )
    return (
        all(map(np.array_equal, exact(a), exact(b)))
        and np.allclose(a.agents.size, b.agents.size, rtol=0, atol=TOLERANCE)
        and _same_places(a, a.map.points, b, b.map.points)
    )


def is_copy(a: Scene, b: Scene) -> bool:
    """Tell whether two scenes whose stored bytes differ are the same.

    Each format keeps other parts of a map, so between formats the tracks alone decide, if there are
    any. Missions and scripts come from one writer, whose copies have the same bytes.
    """
    if any(scene.missions or scene.scripts for scene in (a, b)) or not _same_tracks(a, b):
        return False
    return (a.format != b.format and bool(a.agents.valid.any())) or _same_surroundings(a, b)


def rule_on(copies: list[Copy]) -> dict[tuple[str, int], DedupResult]:
    """By file and record: what becomes of each of the scenes that have one id."""
    rulings = {}
    kept: dict[str, tuple[str, Copy]] = {}  # by the hash of the encoded scene
    for copy in sorted(copies):
        content = hashlib.sha256(read_blob(copy.ref.shard, copy.ref.place)).hexdigest()
        match = kept.get(content)
        if match is None and kept:
            scene = copy.ref.load()
            match = next((k for k in kept.values() if is_copy(scene, k[1].ref.load())), None)
        if match:
            rulings[copy.file, copy.record] = DedupResult(*match)
        else:
            name = f"{copy.ref.id}~{content[:8]}" if kept else copy.ref.id
            kept[content] = name, copy
            rulings[copy.file, copy.record] = DedupResult(name, None)
    return rulings


# Keys of a scene's tracks and lanes that stay the same when it is shifted, turned or mirrored. A
# key is the hash of a few rounded distances. They are many enough, and reach far enough, that
# unrelated scenes do not share one. Policy files hold these keys, so they must never change.

SPAN = 5  # steps between the two positions that make a key
MIN_MOVE = 1.0  # metres over that span: parked cars are in many recordings
TRACK_LANDMARKS = 4
TRACK_CELL = 0.02  # metres to which a track's distances are rounded
MAX_TRACKS = 256  # that get keys, which bounds the work on a crowd
LANE_LANDMARKS = 6
LANE_CELL = 0.1  # metres
LONG_LANE = 20.0  # metres. Shorter lanes are mostly in junctions, which many towns build alike
_PHASE = 0.382  # of a cell, so that round numbers lie well inside one


class Shapes(NamedTuple):
    keys: Array  # int64 [n]
    margins: Array  # float [n]: by how much of a cell each distance may change, for the same key


def _hashed(distances: Array, cell: float) -> Shapes:
    """Return a key for each row of distances [n, k]."""
    cells, within = np.divmod(distances / cell + _PHASE, 1)
    keys = np.full(len(distances), distances.shape[1], np.int64)
    for column in cells.astype(np.int64).T:
        keys = (keys ^ keys >> 29 ^ column) * 0x2545F4914F6CDD1D
    return Shapes(keys, np.minimum(within, 1 - within).min(axis=1))


@compiled
def _keep_nearest(nearest: Array, first: float, second: float) -> None:
    """Insert a pair into those [k, 2] with the least first values, which are in rising order."""
    place = len(nearest)
    while place > 0 and first < nearest[place - 1, 0]:
        if place < len(nearest):
            nearest[place, 0] = nearest[place - 1, 0]
            nearest[place, 1] = nearest[place - 1, 1]
        place -= 1
    if place < len(nearest):
        nearest[place, 0] = first
        nearest[place, 1] = second


@compiled
def _track_distances(xy: Array, usable: Array, chosen: Array, fixed: Array, span: int) -> Array:
    """Return a row for each chosen (agent, step): its move, and its landmarks' distances.

    Landmarks are the nearest agents that are `usable` at that step, measured then and `span` steps
    later. Where there are too few, that agent's `fixed` points [A, TRACK_LANDMARKS, 2] stand in.
    """
    rows = np.empty((len(chosen), TRACK_LANDMARKS + 1, 2))
    for row in range(len(chosen)):
        agent, step = chosen[row, 0], chosen[row, 1]
        x, y = xy[step, agent, 0], xy[step, agent, 1]
        later_x, later_y = xy[step + span, agent, 0], xy[step + span, agent, 1]
        rows[row, 0, 0], rows[row, 0, 1] = (later_x - x) ** 2 + (later_y - y) ** 2, 0
        nearest = rows[row, 1:]
        nearest[:] = np.inf
        for other in range(usable.shape[1]):
            now = (xy[step, other, 0] - x) ** 2 + (xy[step, other, 1] - y) ** 2
            if now < nearest[-1, 0] and usable[step, other] and other != agent:
                dx, dy = xy[step + span, other, 0] - later_x, xy[step + span, other, 1] - later_y
                _keep_nearest(nearest, now, dx**2 + dy**2)
        for k in range(TRACK_LANDMARKS):
            if nearest[k, 0] == np.inf:
                fixed_x, fixed_y = fixed[agent, k, 0], fixed[agent, k, 1]
                nearest[k, 0] = (fixed_x - x) ** 2 + (fixed_y - y) ** 2
                nearest[k, 1] = (fixed_x - later_x) ** 2 + (fixed_y - later_y) ** 2
    return np.sqrt(rows).reshape(len(chosen), 2 * TRACK_LANDMARKS + 2)


def _fixed_points(scene: Scene, xy: Array) -> Array:
    """Return [A, 4, 2]: each track's first, middle and last positions, and the map's centroid."""
    seen = scene.agents.valid.cumsum(axis=1)
    shares = np.array([0, 0.5, 1, 0.25])[:, None, None]
    steps = (seen >= np.maximum(shares * seen[:, -1:], 1)).argmax(axis=2).T
    points = xy[steps, np.arange(len(steps))[:, None]]
    if len(scene.map.points):
        points[:, -1] = scene.map.points[:, :2].mean(axis=0, dtype=np.float64)
    return points


def track_shapes(scene: Scene) -> Shapes:
    """Return a key for each step of each moving agent, from how it lies among its neighbours.

    A scene in which nobody moves, such as one of missions, gets keys of where its agents stand.
    """
    xy = np.ascontiguousarray(scene.agents.position[..., :2].transpose(1, 0, 2), np.float64)
    valid = np.ascontiguousarray(scene.agents.valid.T)
    span, usable = SPAN, valid[:-SPAN] & valid[SPAN:]
    move = xy[SPAN:] - xy[:-SPAN]
    keyed = usable & (move[..., 0] ** 2 + move[..., 1] ** 2 > MIN_MOVE**2)
    if not keyed.any():
        span, usable, keyed = 0, valid, valid & (valid.cumsum(axis=0) == 1)
    keyed &= keyed.any(axis=0).cumsum() <= MAX_TRACKS
    chosen = np.ascontiguousarray(np.argwhere(keyed.T))
    distances = _track_distances(xy, usable, chosen, _fixed_points(scene, xy), span)
    return _hashed(distances[:, np.arange(distances.shape[1]) != 1], TRACK_CELL)


@compiled
def _nearest_distances(points: Array, landmarks: Array) -> Array:
    """Return [N, k]: how far each point is from its nearest landmarks, which are sorted by x."""
    rows = np.full((len(points), min(LANE_LANDMARKS, len(landmarks)), 2), np.inf)
    beside = np.searchsorted(landmarks[:, 0], points[:, 0])
    for row in range(len(points)):
        for other, way in ((beside[row], 1), (beside[row] - 1, -1)):
            while 0 <= other < len(landmarks):
                dx, dy = landmarks[other, 0] - points[row, 0], landmarks[other, 1] - points[row, 1]
                if dx**2 > rows[row, -1, 0]:
                    break
                _keep_nearest(rows[row], dx**2 + dy**2, 0.0)
                other += way
    return np.sqrt(rows[:, :, 0])


def lane_shapes(scene: Scene) -> Shapes:
    """Return a key for each long lane, from its length, its chord and the lanes around its ends.

    Those are near, so a road keeps its keys in any cut of a map that holds its junctions. On a map
    without long lanes, all lanes get keys.
    """
    road = scene.map
    lanes = np.flatnonzero((road.kind == MapKind.LANE) & (np.diff(road.start) > 1))
    xy = road.points[:, :2].astype(np.float64)
    along = np.append(0, np.hypot(*np.diff(xy, axis=0).T).cumsum())
    first, last = road.start[lanes], road.start[lanes + 1] - 1
    middles = (xy[first] + xy[last]) / 2
    is_long = along[last] - along[first] >= LONG_LANE
    if is_long.any():
        first, last = first[is_long], last[is_long]
    if not len(first):
        return Shapes(np.zeros(0, np.int64), np.zeros(0))
    middles = middles[np.argsort(middles[:, 0])]
    around = [_nearest_distances(xy[end], middles) for end in (first, last)]
    lengths = along[last] - along[first], np.hypot(*(xy[last] - xy[first]).T)
    return _hashed(np.column_stack([*lengths, *around]), LANE_CELL)
