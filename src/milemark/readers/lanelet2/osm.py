"""The nodes, ways and relations of an OSM file, with positions in metres."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.pavement import at_nearest_heights
from milemark.readers.problems import MAX_MAP_POINTS, check_limit, malformed
from milemark.readers.xml_files import Element

NEAR_ZERO = 0.1  # degrees from latitude and longitude 0, within which a map is a local one

Tags = dict[str, str]  # in lower case


class Way(NamedTuple):
    tags: Tags
    points: Array  # [n, 3]; none if one of its nodes is absent or has no position

    @property
    def type(self) -> str:
        return self.tags.get("type", "")

    @property
    def subtype(self) -> str:
        return self.tags.get("subtype", "")


NO_WAY = Way({}, np.zeros((0, 3)))  # stands for a member that the file lacks


class Relation(NamedTuple):
    id: int
    tags: Tags
    ways: dict[str, list[Way]]  # its members, by role; any role can be asked for
    relations: dict[str, list[int]]

    @property
    def subtype(self) -> str:
        return self.tags.get("subtype", "")

    def says(self, key: str, default: bool = False) -> bool:
        """Return the value of a tag that is yes or no."""
        return self.tags[key] in ("yes", "true", "1") if self.tags.get(key) else default


class Osm(NamedTuple):
    ways: list[Way]
    relations: list[Relation]
    has_heights: bool

    def of_type(self, *types: str) -> list[Relation]:
        return [relation for relation in self.relations if relation.tags.get("type") in types]


def _present(root: Element, name: str) -> list[Element]:
    """Return the elements of one kind, without those that JOSM keeps after they are deleted."""
    return [e for e in root.iterchildren(name) if e.get("action") != "delete"]


def _plain(text: str | None) -> str:
    return (text or "").strip().lower()


def _tags(element: Element) -> Tags:
    return {_plain(tag.get("k")): _plain(tag.get("v")) for tag in element.iterchildren("tag")}


def _id(element: Element, attribute: str = "id") -> int:
    text = element.get(attribute, "")
    try:
        return int(np.int64(text))
    except (ValueError, OverflowError):
        place = f"the {attribute} of the <{element.tag}> on line {element.sourceline}"
        raise malformed(f"{place} is {text[:40]!r}, which is no whole number of 64 bits") from None


def _coordinates(node: Element) -> list[float]:
    """Return a node's lon, lat, local_x, local_y and ele. What it lacks is NaN."""
    tags = _tags(node) | {name: _plain(node.get(name)) for name in ("lon", "lat")}
    values = []
    for name in ("lon", "lat", "local_x", "local_y", "ele"):
        try:
            values.append(float(tags.get(name) or "nan"))
        except ValueError:
            text = tags[name][:40]
            raise malformed(f"the {name} of node {_id(node)} is {text!r}, and no number") from None
    return values


def _projected(degrees: Array) -> Array:
    """Return UTM metres [n, 2] for longitudes and latitudes.

    A map around 0, 0 is measured from there, as INTERACTION's and SinD's tracks are.
    """
    import pyproj  # slow to import

    lon, lat = np.nanmedian(degrees, axis=0)
    if not (abs(lon) <= 180 and abs(lat) <= 90):
        raise malformed(f"its nodes lie around lat {lat:g} and lon {lon:g}, which are no degrees")
    is_local = max(abs(lon), abs(lat)) < NEAR_ZERO
    zone = 31 if is_local else int((lon + 180) // 6) % 60 + 1
    project = pyproj.Proj(proj="utm", zone=zone, south=bool(lat < 0), ellps="WGS84")
    return np.column_stack(project(*degrees.T)) - (project(0, 0) if is_local else 0)


def _positions(nodes: list[Element]) -> tuple[Array, bool]:
    """Return the nodes' positions [n, 3], which are NaN where absent, and if they have heights."""
    values = np.array([_coordinates(node) for node in nodes]).reshape(-1, 5)
    degrees, local, height = values[:, :2], values[:, 2:4], values[:, 4]
    in_degrees, in_metres = (np.isfinite(pairs).all(axis=1).sum() for pairs in (degrees, local))
    xy = local if in_metres >= in_degrees else _projected(degrees)
    points = np.column_stack([xy, height])
    is_placed = np.isfinite(xy).all(axis=1)
    is_whole = is_placed & np.isfinite(height)
    has_heights = bool(2 * is_whole.sum() > is_placed.sum())
    if not has_heights:
        points[:, 2] = 0
    elif (is_flat := is_placed & ~is_whole).any():
        (points[is_flat],) = at_nearest_heights([xy[is_flat]], points[is_whole])
    return points, has_heights


def _way(element: Element, row_of: dict[int, int], positions: Array) -> Way:
    rows = [row_of.get(_id(node, "ref"), -1) for node in element.iterchildren("nd")]
    is_whole = -1 not in rows and np.isfinite(positions[rows]).all()
    return Way(_tags(element), positions[rows] if is_whole else NO_WAY.points)


def _relation(element: Element, ways: dict[int, Way]) -> Relation:
    relation = Relation(_id(element), _tags(element), defaultdict(list), defaultdict(list))
    for member in element.iterchildren("member"):
        role, kind = _plain(member.get("role")), _plain(member.get("type"))
        if kind == "way":
            relation.ways[role].append(ways.get(_id(member, "ref"), NO_WAY))
        elif kind == "relation":
            relation.relations[role].append(_id(member, "ref"))
    return relation


def _by_id(root: Element, name: str) -> dict[int, Element]:
    found: dict[int, Element] = {}
    for element in _present(root, name):
        if found.setdefault(number := _id(element), element) is not element:
            raise malformed(f"two {name}s have the id {number}")
    return found


def read_osm(root: Element) -> Osm:
    nodes = _by_id(root, "node")
    positions, has_heights = _positions(list(nodes.values()))
    row_of = {number: row for row, number in enumerate(nodes)}
    ways = {number: _way(way, row_of, positions) for number, way in _by_id(root, "way").items()}
    relations = [_relation(element, ways) for element in _by_id(root, "relation").values()]
    members = (way for relation in relations for role in relation.ways.values() for way in role)
    check_limit(sum(len(way.points) for way in members), MAX_MAP_POINTS, "map points")
    return Osm(list(ways.values()), relations, has_heights)
