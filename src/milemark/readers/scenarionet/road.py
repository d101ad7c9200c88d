"""The map of a ScenarioNet scene."""

from itertools import compress
from typing import Any

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers import pickles
from milemark.readers.areas import BOUNDARY, road_to_the_left
from milemark.readers.kinds import unknown_names
from milemark.readers.polylines import with_height
from milemark.readers.problems import MAX_LINKS, MAX_MAP_POINTS, check_limit
from milemark.readers.scenarionet.values import feature_ids, text
from milemark.readers.units import KMH, MPH
from milemark.scene import Link, MapKind, RoadMap

Feature = dict[str, Any]

_LINES = (
    "UNKNOWN",
    "BROKEN_SINGLE_WHITE",
    "SOLID_SINGLE_WHITE",
    "SOLID_DOUBLE_WHITE",
    "BROKEN_SINGLE_YELLOW",
    "BROKEN_DOUBLE_YELLOW",
    "SOLID_SINGLE_YELLOW",
    "SOLID_DOUBLE_YELLOW",
    "PASSING_DOUBLE_YELLOW",
)
_OUTLINE = "OUTLINE"  # our name for a ring of the drivable area's outline
_TYPES = {  # to kind and Waymo's subtype
    "LANE_UNKNOWN": (MapKind.LANE, 0),
    "LANE_FREEWAY": (MapKind.LANE, 1),
    "LANE_SURFACE_STREET": (MapKind.LANE, 2),
    "LANE_SURFACE_UNSTRUCTURE": (MapKind.LANE, 2),
    "LANE_BIKE_LANE": (MapKind.LANE, 3),
    "UNKNOWN_LINE": (MapKind.ROAD_LINE, 0),
    **{f"ROAD_LINE_{name}": (MapKind.ROAD_LINE, number) for number, name in enumerate(_LINES)},
    "ROAD_EDGE_UNKNOWN": (MapKind.ROAD_EDGE, 0),
    "ROAD_EDGE_BOUNDARY": (MapKind.ROAD_EDGE, 1),
    "ROAD_EDGE_MEDIAN": (MapKind.ROAD_EDGE, 2),
    _OUTLINE: (MapKind.ROAD_EDGE, BOUNDARY),
    "STOP_SIGN": (MapKind.STOP_SIGN, 0),
    "CROSSWALK": (MapKind.CROSSWALK, 0),
    "CROSS_WALK": (MapKind.CROSSWALK, 0),
    "SPEED_BUMP": (MapKind.SPEED_BUMP, 0),
    "DRIVEWAY": (MapKind.DRIVEWAY, 0),
}
_CODES = {name: bytes(codes) for name, codes in _TYPES.items()}
# These data sets have no limits. Their converters write 100 km/h in junctions, and 85 mph.
_WITHOUT_LIMITS = ("nuscenes", "av2")
_PAVEMENT = "ROAD_EDGE_SIDEWALK"  # a polygon that is not read


def _type(name: Any, feature: Feature, dataset: str) -> str:
    stated = feature.get("type")
    if not isinstance(stated, str):
        return ""
    if stated == "UNKNOWN" and "entry_lanes" in feature:
        return "LANE_UNKNOWN"
    # The nuScenes and nuPlan converters write the drivable area's outline as painted lines.
    if dataset != "waymo" and text(name).startswith("boundary_"):
        return _OUTLINE
    return stated.upper()


def _shape(feature: Feature) -> Any:
    """Return a feature's points [n, 2 or 3], as they were pickled."""
    if "polyline" in feature:
        return feature["polyline"]
    if "polygon" in feature:
        return feature["polygon"]
    position = feature.get("position", feature.get("pos"))
    return [] if position is None else pickles.as_row(position)


def _points(shapes: list[Any]) -> tuple[Array, Array, bool]:
    """Return all points [P, 3], each shape's offset [L + 1], and whether all have a z."""
    if together := pickles.joined(shapes):
        points, lengths = together
        return with_height(points).reshape(len(points), 3), starts(lengths), points.shape[1] == 3
    parts = []
    total = 0
    for shape in shapes:
        parts.append(pickles.as_array(shape))
        total += len(parts[-1])
        check_limit(total, MAX_MAP_POINTS, "map points")
    has_z = all(part.shape[-1] == 3 for part in parts if part.size)
    points = np.concatenate([np.zeros((0, 3)), *(with_height(part) for part in parts if part.size)])
    return points, starts([len(part) if part.size else 0 for part in parts]), has_z


def _speed_limit(feature: Feature) -> float:
    if "speed_limit_mph" in feature:
        return float(feature["speed_limit_mph"] or 0) * MPH
    if "speed_limit_mps" in feature:
        return float(feature["speed_limit_mps"] or 0)
    return float(feature.get("speed_limit_kmh") or 0) * KMH


def _with_whole_rings(features: list[Feature], types: list[str]) -> list[bool]:
    """Join outlines that come in successive pieces. Return which features are still wanted.

    The first piece of a ring is replaced by all of it, since a piece alone has no inside.
    """
    wanted = [True] * len(features)
    pieces: list[tuple[int, Array]] = []
    begun: dict[bytes, int] = {}  # the first point of each of those pieces
    for i in (i for i, kind in enumerate(types) if kind == _OUTLINE):
        points = pickles.as_array(_shape(features[i]))
        features[i] = {"polyline": points}
        if not len(points):
            continue
        begun.setdefault(points[0].tobytes(), len(pieces))
        pieces.append((i, points))
        if (first := begun.get(points[-1].tobytes())) is not None:
            (head, _), *rest = ring = pieces[first:]
            if rest:
                check_limit(sum(len(part) for _, part in ring), MAX_MAP_POINTS, "map points")
                features[head] = {"polyline": np.concatenate([part for _, part in ring])}
            for other, _ in rest:
                wanted[other] = False
            pieces, begun = [], {}
    return wanted


def _links(features: list[Feature], lanes: list[int], index: dict[Any, int], dataset: str) -> Array:
    """Return [K, 3], sorted. `index` gives a lane's polyline by its id."""
    found: list[int] = []  # three numbers for each link
    successor = int(Link.SUCCESSOR)
    sides = [("left_neighbor", int(Link.LEFT)), ("right_neighbor", int(Link.RIGHT))]
    if dataset == "nuplan":  # its converter lists a whole roadblock, so neighbours are inferred
        sides = []
    for lane in lanes:
        feature = features[lane]
        for other in feature.get("exit_lanes") or feature.get("exit") or ():
            found += lane, index.get(other, -1), successor
        for other in feature.get("entry_lanes") or feature.get("entry") or ():
            found += index.get(other, -1), lane, successor
        for key, side in sides:
            for other in feature.get(key) or ():
                if isinstance(other, dict):
                    other = other["feature_id"] if "feature_id" in other else other["id"]
                found += lane, index.get(other, -1), side
        if len(found) > 3 * MAX_LINKS:
            check_limit(len(found) // 3, MAX_LINKS, "lane links")
    links = np.fromiter(found, np.int64, len(found)).reshape(-1, 3).T
    shape = (len(features) + 1, len(features) + 1, len(Link))
    codes = np.ravel_multi_index(links[:, (links[0] >= 0) & (links[1] >= 0)], shape)
    return np.stack(np.unravel_index(np.unique(codes), shape), axis=1)


def _sign_lanes(features: list[Feature], signs: list[int], index: dict[Any, int]) -> Array:
    named = [features[sign].get("lane") or features[sign].get("lanes") or () for sign in signs]
    check_limit(sum(map(len, named)), MAX_LINKS, "lanes of stop signs")
    pairs = {
        (sign, index[lane])
        for sign, lanes in zip(signs, named, strict=True)
        for lane in lanes
        if lane in index
    }
    return np.array(sorted(pairs))


def read_road(stored: dict[Any, Feature], dataset: str) -> tuple[RoadMap, tuple[Note, ...], bool]:
    """Return the map, notes of what was left out, and whether it has heights."""
    types = [_type(name, feature, dataset) for name, feature in stored.items()]
    unknown = [kind for kind in types if kind not in _TYPES and kind != _PAVEMENT]
    features = list(stored.values())
    is_read = [kind in _TYPES for kind in types]
    if _OUTLINE in types:
        is_read = list(map(all, zip(is_read, _with_whole_rings(features, types), strict=True)))
    names = list(compress(stored, is_read))
    features = list(compress(features, is_read))
    types = list(compress(types, is_read))
    ids = feature_ids(names)
    kind, subtype = np.frombuffer(b"".join([_CODES[t] for t in types]), np.uint8).reshape(-1, 2).T

    points, start, has_z = _points([_shape(feature) for feature in features])
    if not has_z:
        points[:, 2] = 0  # nuScenes' lanes have their heading there
    rings = [points[start[i] : start[i + 1]] for i, t in enumerate(types) if t == _OUTLINE]
    for ring, is_right in zip(rings, road_to_the_left(rings), strict=True):
        if not is_right:
            ring[:] = ring[::-1].copy()

    lanes = np.flatnonzero(kind == MapKind.LANE).tolist()
    index: dict[Any, int] = {ids[lane]: lane for lane in lanes}
    index |= {str(names[lane]): lane for lane in lanes if type(names[lane]) in (str, int)}
    speed_limit = np.zeros(len(names))
    speed_limit[lanes] = [_speed_limit(features[lane]) for lane in lanes]
    notes = unknown_names(NoteKind.UNKNOWN_MAP_TYPE, unknown)
    if dataset in _WITHOUT_LIMITS:
        detail = f"{dataset} has no speed limits, so the converter's are not read"
        notes += noted(NoteKind.STAND_IN_LIMIT, int(np.count_nonzero(speed_limit)), detail)
        speed_limit[:] = 0
    on_route = np.zeros(len(names), bool)
    if dataset == "nuplan":
        on_route[lanes] = [bool(features[lane].get("is_sdc_route")) for lane in lanes]
    road = RoadMap(
        id=np.array(ids, np.int64),
        kind=kind,
        subtype=subtype,
        speed_limit=speed_limit,
        start=start,
        points=points,
        links=_links(features, lanes, index, dataset),
        on_route=on_route,
        sign_lanes=_sign_lanes(features, np.flatnonzero(kind == MapKind.STOP_SIGN).tolist(), index),
    )
    return road, notes, has_z
