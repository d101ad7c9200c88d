"""A scene's lanes, links, speed limits and stop signs as OpenDRIVE 1.7."""

import math
from itertools import pairwise
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from scenariogeneration import xodr

from milemark.base.arrays import Array
from milemark.scenarios.export.carriageways import END, START, Carriageway, Carriageways, components
from milemark.scene import LaneType, MapKind, Scene
from milemark.scene.stop_lines import STOP_SIGN, stop_lines

KNOT_SPACING = 2.0  # metres between the points through which a road's line goes, at least
STRAIGHT = 1e-5  # radians between a piece's chord and its tangents
SAME_HEIGHT = 0.01  # metres
SHOULDERS = (0.1, 5.0)  # metres from a lane to a road edge that are written as a shoulder
_CONTACT = {START: xodr.ContactPoint.start, END: xodr.ContactPoint.end}
_LINK = {START: "predecessor", END: "successor"}

Grade = tuple[float, float, float]  # metres along a road, and the height and slope from there


def _knots(roads: Carriageways, number: int) -> tuple[Array, Array]:
    """Return the points [n, 3] and directions [n, 2] that a road's line goes through."""
    curve, arcs = roads.curves[roads.all[number].right[0]], [0.0]
    for arc, following in pairwise(curve.arcs[1:].tolist()):
        begins_a_straight = following - arc >= KNOT_SPACING
        if begins_a_straight or arcs[-1] + KNOT_SPACING <= arc <= curve.length - KNOT_SPACING:
            arcs.append(arc)
    arcs.append(curve.length)
    points, ways = curve.point(arcs), curve.direction(arcs)
    for end in (START, END):
        points[end], ways[end] = roads.joints.get((number, end), (points[end], ways[end]))
    return points, ways


def _piece(chord: Array, first: Array, last: Array) -> xodr.Line | xodr.ParamPoly3:
    """Return the cubic that spans a chord and has these directions at its ends."""
    turn = np.array([first, first[::-1] * (-1, 1)])
    chord, last, length = turn @ chord, turn @ last, float(np.hypot(*chord))
    if max(abs(chord[1]) / length, abs(last[1])) < STRAIGHT and chord[0] > 0:
        return xodr.Line(length)
    b = np.array([length, 0])
    c, d = 3 * chord - 2 * b - length * last, b + length * last - 2 * chord
    p = (np.arange(200)[:, None] + 0.5) / 200
    metres = float(np.hypot(*(b + 2 * c * p + 3 * d * p**2).T).mean())
    (bu, cu, du), (bv, cv, dv) = np.array([b, c, d]).T.tolist()
    return xodr.ParamPoly3(0, bu, cu, du, 0, bv, cv, dv, length=metres)


def _line_of(points: Array, ways: Array) -> tuple[xodr.PlanView, list[Grade]]:
    """Return the line through some knots. A piece that only continues the last joins it."""
    pieces: list[tuple[int, xodr.Line | xodr.ParamPoly3]] = []  # each with its first knot
    grades: list[Grade] = []
    s = 0.0
    for k, move in enumerate(np.diff(points, axis=0)):
        piece = _piece(move[:2], ways[k], ways[k + 1])
        begins, height, slope = grades[-1] if grades else (0, np.inf, 0)
        if abs(height + slope * (s + piece.length - begins) - points[k + 1, 2]) > SAME_HEIGHT:
            grades.append((s, float(points[k, 2]), float(move[2]) / piece.length))
        s += piece.length
        if pieces and isinstance(piece, xodr.Line) and isinstance(pieces[-1][1], xodr.Line):
            pieces[-1][1].length += piece.length
        else:
            pieces.append((k, piece))
    plan = xodr.PlanView()
    for k, piece in pieces:
        plan.add_fixed_geometry(piece, *points[k, :2].tolist(), math.atan2(ways[k, 1], ways[k, 0]))
    return plan, grades


def _shoulder(roads: Carriageways, lane: int, side: int, edges: shapely.Geometry) -> float:
    """Return the width of the paving on a lane's right (-1) or left (1), where it is even."""
    curve, half = roads.curves[lane], roads.width / 2
    borders = curve.point(curve.length * np.array([0.1, 0.5, 0.9]), side * half)
    gaps = shapely.distance(edges, shapely.points(borders[:, :2]))
    is_even = np.ptp(gaps) < SHOULDERS[0] and SHOULDERS[0] < gaps[1] < SHOULDERS[1]
    return round(float(gaps[1]), 2) if is_even else 0.0


def _lanes(roads: Carriageways, way: Carriageway, edges: shapely.Geometry) -> xodr.Lanes:
    def lane(is_outermost: bool) -> xodr.Lane:
        made = xodr.Lane(a=roads.width)
        if len(way.right) + len(way.left) > 1:
            mark = xodr.RoadMarkType.solid if is_outermost else xodr.RoadMarkType.broken
            made.add_roadmark(xodr.RoadMark(mark, 0.15))
        return made

    centre = lane(is_outermost=not way.left)
    section = xodr.LaneSection(0, centre)
    for side, add in ((way.right, section.add_right_lane), (way.left, section.add_left_lane)):
        for own in side:
            add(lane(is_outermost=own == side[-1]))
        if side and (width := _shoulder(roads, side[-1], -1, edges)):
            add(xodr.Lane(xodr.LaneType.shoulder, a=width))
    lanes = xodr.Lanes()
    lanes.add_laneoffset(xodr.LaneOffset(0, roads.width / 2))  # the line is lane -1's centre
    return lanes.add_lanesection(section)


def _road(scene: Scene, roads: Carriageways, number: int, edges: shapely.Geometry) -> xodr.Road:
    way = roads.all[number]
    lane = way.right[0]
    plan, grades = _line_of(*_knots(roads, number))
    road = xodr.Road(number, plan, _lanes(roads, way, edges), name=f"lane {scene.map.id[lane]}")
    for s, height, slope in grades if scene.has_heights else ():
        road.add_elevation(s, height, slope, 0, 0)
    is_freeway = scene.map.subtype[lane] == LaneType.FREEWAY
    limit = round(float(scene.map.speed_limit[lane]), 3) or None
    return road.add_type(xodr.RoadType.motorway if is_freeway else xodr.RoadType.town, speed=limit)


def _lane_of(road: xodr.Road, lane_id: int) -> xodr.Lane:
    (section,) = road.lanes.lanesections
    return (section.leftlanes if lane_id > 0 else section.rightlanes)[abs(lane_id) - 1]


def _link(roads: Carriageways, made: list[xodr.Road]) -> list[xodr.Junction]:
    """Link roads that meet in pairs, and return a direct junction wherever more of them do."""
    lanes = roads.meetings
    junctions: list[xodr.Junction] = []
    for members in components(lanes):
        pairs = [pair for pair in lanes if pair[0] in members]
        if len(members) == 2:
            for (number, end), (other, contact) in (members, members[::-1]):
                add = getattr(made[number], f"add_{_LINK[end]}")
                add(xodr.ElementType.road, other, _CONTACT[contact])
            for (a, a_end), (b, b_end) in pairs:
                for a_lane, b_lane in lanes[(a, a_end), (b, b_end)]:
                    _lane_of(made[a], a_lane).add_link(_LINK[a_end], b_lane)
                    _lane_of(made[b], b_lane).add_link(_LINK[b_end], a_lane)
            continue
        name = len(made) + len(junctions)
        junctions.append(xodr.Junction(f"junction {name}", name, xodr.JunctionType.direct))
        for number, end in members:
            getattr(made[number], f"add_{_LINK[end]}")(xodr.ElementType.junction, name)
        for incoming, linked in pairs:
            connection = xodr.Connection(incoming[0], linked[0], _CONTACT[linked[1]])
            for a_lane, b_lane in lanes[incoming, linked]:
                connection.add_lanelink(a_lane, b_lane)
            junctions[-1].add_connection(connection)
    return junctions


def _add_stop_signs(scene: Scene, roads: Carriageways, made: list[xodr.Road]) -> None:
    lines = stop_lines(scene)
    for k in np.flatnonzero(lines.signal == STOP_SIGN).tolist():
        if (lane := int(lines.lane[k])) in roads.place:
            number, lane_id = roads.place[lane]
            line = roads.curves[roads.all[number].right[0]]
            at, offset = map(float, line.locate(lines.point[k] + scene.origin))
            at = min(max(at, 0), made[number].planview.present_s)
            facing = xodr.Orientation.positive if lane_id < 0 else xodr.Orientation.negative
            beside = offset + math.copysign(roads.width / 2 + 1, lane_id)
            sign = xodr.Signal(at, beside, "DE", "206", name="stop", orientation=facing)
            made[number].add_signal(sign.add_validity(lane_id, lane_id))


def opendrive(scene: Scene, roads: Carriageways) -> Element:
    """Return the document, in the scene's source coordinates."""
    lines = map(scene.map.polyline, np.flatnonzero(scene.map.kind == MapKind.ROAD_EDGE).tolist())
    edges = shapely.MultiLineString([(p + scene.origin)[:, :2] for p in lines if len(p) > 1])
    made = [_road(scene, roads, number, edges) for number in range(len(roads.all))]
    _add_stop_signs(scene, roads, made)
    document = xodr.OpenDrive(f"Roads of {scene.id}", revMinor="7")
    for junction in _link(roads, made):
        document.add_junction(junction)
    for road in made:
        document.add_road(road)
    root: Element = document.get_element()
    return root
