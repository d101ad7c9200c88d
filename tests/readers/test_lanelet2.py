"""Lanelet2 maps."""

import numpy as np
import pytest
import shapely

import milemark
from milemark.scenarios.traffic import TrafficMap
from milemark.scene import LaneType, Link, MapKind
from milemark.scene.stop_lines import STOP_SIGN, stop_lines
from support.lanelet2 import Osm


def line_of(scene, index):
    return (scene.map.polyline(index) + scene.origin).round(2)


def of_kind(scene, kind):
    return np.flatnonzero(scene.map.kind == kind)


def ends(scene, index):
    return tuple(map(tuple, line_of(scene, index)[[0, -1], :2].tolist()))


def lanes(scene):
    return {ends(scene, lane) for lane in of_kind(scene, MapKind.LANE)}


def links(scene, kind=Link.SUCCESSOR):
    ids = scene.map.id
    return {(ids[a], ids[b]) for a, b, link in scene.map.links if link == kind}


def notes(scene):
    return {note.kind: note for note in scene.notes}


def edges_cross(scene, *points):
    edges = (shapely.LineString(line_of(scene, i)) for i in of_kind(scene, MapKind.ROAD_EDGE))
    return sum(len(shapely.get_coordinates(shapely.LineString(points) & edge)) for edge in edges)


@pytest.mark.parametrize("left_step", [1, -1])
@pytest.mark.parametrize("right_step", [1, -1])
def test_travel_has_the_left_bound_on_the_left_however_the_ways_are_drawn(
    tmp_path, left_step, right_step
):
    osm = Osm()
    left = osm.way(*[(0, 2), (30, 2)][::left_step], type="line_thin", subtype="dashed")
    pieces = [osm.way((20, -2), (30, -2)), osm.way(*[(0, -2), (20, -2)][::right_step])]
    first = osm.relation({"left": [left], "right": pieces}, type="lanelet")
    second = osm.lanelet((30, 0), (60, 0), subtype="highway")
    beside = osm.lanelet((0, 4), (30, 4))
    scene = osm.read(tmp_path)
    assert (scene.id, scene.format) == ("town", "lanelet2")
    assert lanes(scene) == {((0, 0), (30, 0)), ((30, 0), (60, 0)), ((0, 4), (30, 4))}
    assert (links(scene), links(scene, Link.LEFT)) == ({(first, second)}, {(first, beside)})
    assert "inferred_links" not in notes(scene)
    assert scene.map.subtype[scene.map.id == second] == LaneType.FREEWAY
    assert scene.map.subtype[of_kind(scene, MapKind.ROAD_LINE)].tolist() == [1]
    assert len(set(scene.map.id)) == len(scene.map)


def test_a_drawn_centre_line_is_the_lane(tmp_path):
    osm = Osm()
    ways = {"left": (0, 2), "right": (0, -2), "centerline": (0, 0.5)}
    members = {role: [osm.way((20, y), (x, y))] for role, (x, y) in ways.items()}
    osm.relation(members, type="lanelet")
    assert lanes(osm.read(tmp_path)) == {((0, 0.5), (20, 0.5))}


@pytest.mark.parametrize(
    ("lat", "lon", "start"),
    [(0, 0, (0, 0)), (0, 9, (500_000, 0)), (-45, 9, (500_000, 10_000_000 - 4_982_950.4))],
    ids=["a drone data set's", "north", "south"],
)
def test_degrees_become_utm_metres(tmp_path, lat, lon, start):
    # Metres in a degree of the equator, and of the meridian at the equator and at 45 degrees.
    east, north = 111_319.5 * np.cos(np.radians(lat)), 111_132 if lat else 110_574
    osm = Osm(lambda x, y: (f'lat="{lat + y / north}" lon="{lon + x / east}"', {}))
    osm.lanelet((0, 0), (0, 100))
    scene = osm.read(tmp_path)
    (lane,) = lanes(scene)
    np.testing.assert_allclose(lane, [start, np.add(start, (0, 100))], atol=0.15, rtol=0)
    assert not scene.has_heights


def test_autowares_local_coordinates_count_and_a_bridge_keeps_its_own_edges(tmp_path):
    osm = Osm(lambda x, y, z: ('lat="35" lon="139"', {"local_x": x, "local_y": y, "ele": z}))
    osm.lanelet((3000, 70, 5), (3060, 70, 5))
    osm.lanelet((3030, 40, 12), (3030, 100, 12))
    scene = osm.read(tmp_path, "lanelet2_map.osm")
    assert lanes(scene) == {((3000, 70), (3060, 70)), ((3030, 40), (3030, 100))}
    assert scene.has_heights and scene.id != "lanelet2_map"
    assert {z for i in of_kind(scene, MapKind.ROAD_EDGE) for z in line_of(scene, i)[:, 2]} == {
        5,
        12,
    }
    assert edges_cross(scene, (3030, 60), (3030, 80)) == 2


@pytest.mark.parametrize(
    ("tags", "lane_type", "is_paved"),
    [
        ({"subtype": "bicycle_lane"}, LaneType.BIKE_LANE, True),
        ({"subtype": "bus_lane"}, None, True),
        ({"subtype": "road_shoulder", "participant__vehicle": "yes"}, None, True),
        ({"subtype": "walkway"}, None, False),
        ({"subtype": "road", "participant__pedestrian": "yes"}, None, False),
        ({"subtype": "road", "participant__vehicle__bus": "yes"}, None, True),
        ({"subtype": "walkway", "participant__vehicle": "yes"}, LaneType.STREET, True),
        ({"subtype": "main_road"}, LaneType.STREET, True),
    ],
)
def test_a_lanelets_users_decide_whether_it_is_a_lane_and_paved(
    tmp_path, tags, lane_type, is_paved
):
    osm = Osm()
    osm.lanelet((0, 0), (30, 0))
    other = osm.lanelet((0, -4), (30, -4), **tags)
    scene = osm.read(tmp_path)
    assert scene.map.subtype[scene.map.id == other].tolist() == ([lane_type] if lane_type else [])
    assert edges_cross(scene, (15.1, 0), (15.1, -4)) == (not is_paved)
    assert edges_cross(scene, (-5, 0), (35, 0)) == 0  # the road runs off the map
    assert ("unknown_map_type" in notes(scene)) == (tags["subtype"] == "main_road")


@pytest.mark.parametrize("kind", ["virtual", "curbstone"])
def test_a_small_gap_between_lanelets_is_paved_unless_it_has_a_kerb(tmp_path, kind):
    osm = Osm()
    for y in (0, 8):
        osm.lanelet((0, y), (20, y))
    for x in (2, 18):
        osm.lanelet((x, -2), (x, 10))
    osm.way((4, 2), (16, 2), type=kind)
    assert edges_cross(osm.read(tmp_path), (10.1, 0), (10.1, 8)) == 2 * (kind == "curbstone")


@pytest.mark.parametrize("side", [-1, 1], ids=["right", "left"])
def test_a_two_way_lanelet_has_a_lane_on_each_half_on_the_side_that_the_map_drives(tmp_path, side):
    osm = Osm()
    osm.lanelet((0, 50 + 2 * side), (30, 50 + 2 * side))
    osm.lanelet((30, 50 - 2 * side), (0, 50 - 2 * side))
    for x in (0, 30):
        osm.lanelet((x, 0), (x + 30, 0), width=8, one_way="no")
    osm.lanelet((60, 0), (90, 0), width=8)
    scene = osm.read(tmp_path)
    y = 2 * side
    there = [((0, y), (30, y)), ((30, y), (60, 0)), ((60, 0), (90, 0))]
    back = [((60, 0), (30, -y)), ((30, -y), (0, -y))]
    joined = {(ends(scene, a), ends(scene, b)) for a, b, link in scene.map.links if not link}
    assert joined == {(there[0], there[1]), (there[1], there[2]), (back[0], back[1])}


def stops(scene):
    """Return where each light, stop sign and yield sign stops traffic, with its lane's end."""
    lines = stop_lines(scene)
    rows = zip(lines.signal, lines.point + scene.origin, lines.lane, strict=True)
    found = {
        ("stop" if signal == STOP_SIGN else "light", round(point[0], 1), ends(scene, lane)[1])
        for signal, point, lane in rows
    }
    for sign, lane in scene.map.sign_lanes:
        if scene.map.kind[sign] == MapKind.YIELD_SIGN:
            found.add(("yield", ends(scene, lane)[0][0], ends(scene, lane)[1]))
    return found


def across(x):
    return [(x, -2), (x, 2)]


@pytest.mark.parametrize(
    ("line", "named_by", "expected"),
    [
        (None, "approach", (30, (50, 0))),
        (across(30), "approach", (30, (50, 0))),
        (across(8), "approach", (8, (30, 0))),
        (across(25), "junction", (25, (30, 0))),
        (None, "junction", (30, (50, 0))),
        (across(25), None, (25, (30, 0))),
    ],
)
@pytest.mark.parametrize(
    ("rule", "kind"),
    [
        ({"subtype": "traffic_light"}, "light"),
        ({"subtype": "traffic_sign", "sign": "usR1-1"}, "stop"),
    ],
)
def test_a_light_or_a_sign_stops_traffic_at_its_line(
    tmp_path, line, named_by, expected, rule, kind
):
    osm = Osm()
    rules = {named_by: [osm.rule(line=line, **rule)]}
    osm.lanelet((0, 0), (30, 0), rules=rules.get("approach", ()))
    osm.lanelet((30, 0), (50, 0), rules=rules.get("junction", ()), turn_direction="straight")
    osm.lanelet((50, 4), (0, 4))
    scene = osm.read(tmp_path)
    assert stops(scene) == {(kind, *expected)}
    assert len(links(scene)) == len(lanes(scene)) - 2  # a lane that is cut stays joined


def test_right_of_way_gives_signs_to_those_who_yield_unless_they_have_a_light(tmp_path):
    osm = Osm()
    light = osm.rule("traffic_light")
    approaches = []
    for y, rules in ((0, ()), (10, ()), (20, ()), (30, [light]), (40, [light]), (50, ())):
        approaches.append(osm.lanelet((0, y), (30, y), rules=rules))
        osm.lanelet((30, y), (50, y))
    osm.rule("right_of_way", across(20), yielding=[approaches[0], approaches[3]])
    osm.rule("right_of_way", sign="de206", yielding=[approaches[1]])
    osm.rule("all_way_stop", yielding=[approaches[2]])
    osm.rule("all_way_stop", yielding=[approaches[5]], dynamic="yes")
    osm.rule("no_parking_area")
    scene = osm.read(tmp_path)
    assert stops(scene) == {
        ("yield", 20, (30, 0)),
        *(("stop", 30, (50, y)) for y in (10, 20)),
        *(("light", 30, (50, y)) for y in (30, 40)),
    }
    assert notes(scene)["unread_signals"].detail == "'all_way_stop', 'no_parking_area'"


@pytest.mark.parametrize(
    ("tag", "rule", "kmh"),
    [
        ("36", None, 36),
        ("10 m/s", None, 36),
        ("36", {"sign_type": "15mph"}, 24.14),
        ("", {"sign": "de274-70"}, 70),
        ("", {"sign": "de274_1"}, 30),
        ("", None, 0),
        ("fast", None, 0),
    ],
)
def test_a_speed_limit_is_the_rules_or_else_the_lanelets(tmp_path, tag, rule, kmh):
    osm = Osm()
    rules = [osm.rule("speed_limit", **rule)] if rule else []
    osm.lanelet((0, 0), (30, 0), rules=rules, speed_limit=tag)
    scene = osm.read(tmp_path)
    assert scene.map.speed_limit[0] * 3.6 == pytest.approx(kmh, abs=0.01)
    assert ("unread_speed_limit" in notes(scene)) == (tag == "fast")


def test_deleted_lanelets_are_passed_over_and_broken_ones_are_noted(tmp_path):
    osm = Osm()
    osm.lanelet((0, 0), (30, 0), region="us-ca")
    osm.lanelet((0, 10), (30, 10))
    osm.elements[-1] = osm.elements[-1].replace("<relation", '<relation action="delete"')
    broken = osm.lanelet((0, 20), (30, 20))
    del osm.elements[-3]  # a node of its right bound
    (tmp_path / "a.xml").write_text("\n\n" + osm.text)
    (scene,) = milemark.read(tmp_path)
    assert (lanes(scene), scene.location) == ({((0, 0), (30, 0))}, "us-ca")
    assert f"right bound of lanelet {broken}" in notes(scene)["bad_roads"].detail


@pytest.mark.parametrize(
    ("edit", "reason", "words"),
    [
        (lambda text: text[:300], "truncated", "not valid XML"),
        (lambda text: text.replace("lanelet", "route"), "not_a_log", "no lanelets"),
        (
            lambda text: text.replace('"30.0"', '"30,0"'),
            "malformed",
            "local_x of node -2 is '30,0'",
        ),
        (lambda text: text.replace('node id="-2"', 'node id="-1"'), "malformed", "two nodes"),
        (lambda text: text.replace('way id="-3"', 'way id="a"'), "malformed", "<way> on line 5"),
        (lambda text: text.replace("local_x", "x"), "malformed", "no sound lanelet"),
        (lambda text: text.replace('"30.0"', '"3e12"'), "too_large", "metres of map"),
    ],
)
def test_a_map_that_cannot_be_read_says_why(tmp_path, edit, reason, words):
    osm = Osm()
    osm.lanelet((0, 0), (30, 0))
    (tmp_path / "a.osm").write_text(edit(osm.text))
    problems = []
    with pytest.raises(milemark.MilemarkError, match="holds no scene"):
        list(milemark.read(tmp_path, on_problem=problems.append))
    assert problems[0].reason == reason and words in problems[0].detail


def test_generated_traffic_obeys_the_maps_lights(tmp_path):
    osm = Osm()
    for turn in 1j ** np.arange(4):
        a, b, c, d = ((z.real, z.imag) for z in (np.array([-80, -8, 8, 80]) - 2j) * turn.round())
        osm.lanelet(a, b, rules=[osm.rule("traffic_light")])
        osm.lanelet(b, c)
        osm.lanelet(c, d)
    scene = osm.read(tmp_path)
    traffic = TrafficMap(scene)
    assert traffic.survey.drivable_metres == pytest.approx(4 * 160, rel=0.02)
    world = traffic.world(milemark.TrafficConfig(signals=1e-9), seed=0)
    assert set(world.scene.signals.lane_id) == set(scene.signals.lane_id)
    assert len(scene.signals) == 4 and world.scene.signals.valid.all()
