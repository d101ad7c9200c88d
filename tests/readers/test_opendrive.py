import gzip
import math

import numpy as np
import pytest
from lxml import etree

import milemark
from milemark.readers import opendrive
from milemark.readers.problems import BadInput
from milemark.scene import LaneType, Link, MapKind
from milemark.scene.stop_lines import stop_lines
from support.real_data import MORE, needs_more
from support.road_checks import clear_share, lanes
from support.stages import Pipeline, count

WIDTH = '<width sOffset="0" a="4" b="0" c="0" d="0"/>'


def lane(number, inside=WIDTH, kind="driving"):
    return f'<lane id="{number}" type="{kind}">{inside}</lane>'


def section(left="", right="", s=0):
    return f'<laneSection s="{s}"><left>{left}</left><right>{right}</right></laneSection>'


ONE_WAY = section(right=lane(-1))
TWO_WAY = section(lane(1), lane(-1))


def road(name, pose=(0, 0, 0), length=50, *, shape="<line/>", lanes=ONE_WAY, more="", flags=""):
    x, y, heading = pose
    return f"""<road id="{name}" length="{length}" {flags}>{more}<planView>
    <geometry s="0" x="{x}" y="{y}" hdg="{heading}" length="{length}">{shape}</geometry>
    </planView><lanes>{lanes}</lanes></road>"""


def text(*parts):
    return f'<OpenDRIVE xmlns="urn:x"><header/>{"".join(parts)}</OpenDRIVE>'


def network(*parts):
    return opendrive.decode(text(*parts).encode(), "town")


def ends(scene, kind=MapKind.LANE):
    """The first and last x and y of each polyline of a kind."""
    chosen = np.flatnonzero(scene.map.kind == kind)
    points = [scene.map.polyline(i)[[0, -1], :2] + scene.origin[:2] for i in chosen]
    return np.round(points, 2).reshape(-1, 4).tolist()


PARABOLA = 5 * math.sqrt(2) + 5 * math.asinh(1)  # the length of y = x^2 / 20 up to x = 10
FLAT = 'aU="0" cU="0" dU="0" aV="0" bV="0" dV="0"'


@pytest.mark.parametrize(
    ("shape", "length", "end"),
    [
        ("<line/>", 10, (10, 0)),
        ('<arc curvature="-0.1"/>', 5 * math.pi, (10, -10)),
        # The Fresnel integrals C(1) and S(1), times 10.
        (f'<spiral curvStart="0" curvEnd="{math.pi / 10}"/>', 10, (7.7989, 4.3826)),
        ('<poly3 a="0" b="0" c="0.05" d="0"/>', PARABOLA, (10, 5)),
        (f'<paramPoly3 {FLAT} bU="10" cV="5" pRange="normalized"/>', PARABOLA, (10, 5)),
        (f'<paramPoly3 {FLAT} bU="1" cV="0.01" pRange="arcLength"/>', 10, (10, 1)),
    ],
)
def test_every_geometry_ends_where_its_formula_says(shape, length, end):
    centred = '<laneOffset s="0" a="2" b="0" c="0" d="0"/>' + ONE_WAY
    scene = network(road(1, (100, 200, math.pi / 2), length, shape=shape, lanes=centred))
    assert ends(scene)[0] == pytest.approx([100, 200, 100 - end[1], 200 + end[0]], abs=0.011)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("RHT", [[50, 2, 0, 2], [0, -2, 50, -2]]), ("LHT", [[0, 2, 50, 2], [50, -2, 0, -2]])],
)
def test_traffic_keeps_to_its_side_and_oncoming_lanes_are_no_neighbours(rule, expected):
    scene = network(road(1, lanes=TWO_WAY, flags=f'rule="{rule}"'))
    assert (ends(scene), len(scene.map.links)) == (expected, 0)


def test_neighbours_borders_marks_and_edges_with_the_road_on_their_left():
    border = '<border sOffset="0" a="-7" b="0" c="0" d="0"/>'
    mark = '<roadMark sOffset="10" type="broken" color="yellow"/>'
    right = lane(-1, WIDTH + mark) + lane(-2, border) + lane(-3, kind="sidewalk")
    scene = network(road(1, lanes=section(right=right)))
    assert ends(scene) == [[0, -2, 50, -2], [0, -5.5, 50, -5.5]]
    assert scene.map.links.tolist() == [[0, 1, Link.RIGHT], [1, 0, Link.LEFT]]
    assert sorted(ends(scene, MapKind.ROAD_EDGE)) == [[0.3, -7, 49.7, -7], [49.7, 0, 0.3, 0]]
    assert ends(scene, MapKind.ROAD_LINE) == [[10, -4, 50, -4]]
    assert scene.map.subtype[-1] == 4


def test_sections_make_one_lane_until_the_limit_changes():
    limits = """<type s="0" type="town"><speed max="36" unit="km/h"/></type>
    <type s="30" type="town"><speed max="25" unit="mph"/></type>"""
    sections = section(right=lane(-1, WIDTH + '<link><successor id="-1"/></link>'))
    scene = network(road(1, lanes=sections + section(right=lane(-1), s=10), more=limits))
    assert ends(scene) == [[0, -2, 30, -2], [30, -2, 50, -2]]
    assert scene.map.speed_limit[:2] == pytest.approx([10, 11.176])
    assert scene.map.links.tolist() == [[0, 1, Link.SUCCESSOR]]


def test_lanes_are_linked_through_a_junction_whichever_way_its_roads_are_drawn():
    approach = """<link><successor elementType="junction" elementId="9"/></link>
    <type s="0" type="town"><speed max="8"/></type>
    <signals><signal s="48" t="-5" type="206" orientation="+"/></signals>"""
    backward = '<link><predecessor elementType="road" elementId="3" contactPoint="start"/></link>'
    inside = section(left=lane(1, WIDTH + '<link><predecessor id="-1"/></link>'))
    scene = network(
        road(1, more=approach),
        road(2, (60, 0, math.pi), 10, lanes=inside, more=backward, flags='junction="9"'),
        road(3, (60, 0, 0)),
        road(4, (0, 90, 0)),
        """<junction id="9">
        <connection incomingRoad="1" connectingRoad="2" contactPoint="end">
        <laneLink from="-1" to="1"/></connection>
        <connection incomingRoad="1" connectingRoad="4" contactPoint="start">
        <laneLink from="-1" to="-1"/></connection></junction>""",
    )
    assert scene.map.links.tolist() == [[0, 1, Link.SUCCESSOR], [1, 2, Link.SUCCESSOR]]
    assert scene.map.speed_limit[:3].tolist() == [8, 8, 0]
    assert [(note.kind, note.amount) for note in scene.notes] == [("broken_links", 1)]
    assert stop_lines(scene).point + scene.origin == pytest.approx(
        np.array([[48, -2, 0]]), abs=1e-4
    )


def notes(scene):
    return {note.kind: note.amount for note in scene.notes}


EAST, WEST = [0, -2, 50, -2], [50, 2, 0, 2]
BORDER = '<border sOffset="0" a="4" b="0" c="0" d="0"/>'
STUB = '<geometry s="49.9" x="49.9" y="0" hdg="3.1" length="0.1"><line/></geometry></planView>'


def travelling(way):
    return f'{WIDTH}<userData><vectorLane sOffset="0" travelDir="{way}"/></userData>'


@pytest.mark.parametrize(
    ("content", "expected", "noted"),
    [
        (road(1, lanes=section(lane(1, BORDER), lane(-1, BORDER))), [WEST, EAST], {"lane_side": 1}),
        (road(1, lanes=section(left=lane(-1))), [EAST], {"lane_side": 1}),
        (road(1).replace("</planView>", STUB), [EAST], {"lane_side": 1}),
        (
            road(1, lanes=section(lane(1, travelling("forward")), lane(-1, travelling("")))),
            [[0, 2, 50, 2], EAST],
            {},
        ),
        (road(1) + road(2, shape=""), [EAST], {"bad_roads": 1}),
        (road(1) + road(2, length="?"), [EAST], {"bad_roads": 1}),
        (road(1) + road(1, (0, 9, 0)), [EAST, [0, 7, 50, 7]], {"repeated_id": 1}),
        (
            road(1, lanes=f'{TWO_WAY}</lanes><lanes layer="temporary">{section(s=20)}'),
            [WEST, EAST],
            {"temporary_layer": 1},
        ),
    ],
    ids=["border", "side", "stub", "travel", "no line", "no length", "same id", "temporary"],
)
def test_other_makers_roads_are_read_as_they_mean_them_with_a_note(content, expected, noted):
    scene = network(content)
    assert ends(scene) == expected
    assert notes(scene) == noted


def test_a_single_sided_section_leaves_the_other_side_as_it_was():
    widening = lane(1, '<width sOffset="0" a="4" b="0.04" c="0" d="0"/>')
    one_side = section(right=lane(-1) + lane(-2), s=20).replace(">", ' singleSide="true">', 1)
    scene = network(road(1, lanes=section(widening, lane(-1)) + one_side))
    assert sorted(ends(scene)) == [
        [0, -2, 20, -2],
        [20, -6, 50, -6],
        [20, -2, 50, -2],
        [50, 3, 0, 2],
    ]


@pytest.mark.parametrize(
    ("access", "left"),
    [
        ('<access sOffset="0" rule="allow" restriction="bicycle"/>', [(50, LaneType.BIKE_LANE)]),
        ('<access sOffset="0" rule="allow"><restriction type="bus"/></access>', []),
        ('<access sOffset="30" restriction="passengerCar"/>', [(30, LaneType.STREET)]),
        ('<access sOffset="0" rule="deny" restriction="truck"/>', [(50, LaneType.STREET)]),
        (
            '<access rule="allow" restriction="passengerCar"/>'
            '<access rule="allow" restriction="bus"/>',
            [(50, LaneType.STREET)],
        ),
    ],
)
def test_a_lane_carries_cars_only_where_its_access_lets_them(access, left):
    works = lane(-2).replace(">", ' roadWorks="true">', 1)
    scene = network(road(1, lanes=section(right=lane(-1, WIDTH + access) + works)))
    assert [(line[2], scene.map.subtype[i]) for i, line in enumerate(ends(scene))] == left
    assert notes(scene) == {"closed_lanes": 1 if left == [(50, LaneType.STREET)] else 2}


@pytest.mark.parametrize("contact", ["", 'contactPoint="end"'])
def test_roads_that_meet_are_linked_whatever_their_contact_point(contact):
    link = f'<link><successor elementType="road" elementId="2" {contact}/></link>'
    onward = section(right=lane(-1, WIDTH + '<link><successor id="-1"/></link>'))
    scene = network(road(1, lanes=onward, more=link), road(2, (50, 0, 0)))
    assert scene.map.links.tolist() == [[0, 1, Link.SUCCESSOR]]
    assert notes(scene)["inferred_links"] == 1


def fork(signals="", inside="", side=-1, more=""):
    """Road 1, of 50 m and two ways, enters a junction whose roads 2 and 3 go on and turn."""
    one = section(**{"left" if side > 0 else "right": lane(side)})
    turn = '<arc curvature="0.05"/>'
    connections = "".join(
        f"""<connection incomingRoad="1" connectingRoad="{name}" contactPoint="start">
        <laneLink from="{side}" to="{side}"/></connection>"""
        for name in (2, 3)
    )
    return network(
        road(1, lanes=TWO_WAY, more=f"<signals>{signals}</signals>"),
        road(
            2, (50, 0, 0), 20, lanes=one, flags='junction="9"', more=f"<signals>{inside}</signals>"
        ),
        road(3, (50, 0, 0), 20, lanes=one, flags='junction="9"', shape=turn),
        f'<junction id="9">{connections}</junction>{more}',
    )


def test_without_a_rule_the_junctions_show_that_traffic_keeps_left():
    scene = fork(side=1)
    assert ends(scene)[:3] == [[0, 2, 50, 2], [50, -2, 0, -2], [50, 2, 70, 2]]
    assert (len(scene.map.links), notes(scene)) == (2, {"left_hand_traffic": 3})


def signal(name, kind, s, more="", inside="", facing="+"):
    return f"""<signal id="{name}" type="{kind}" s="{s}" t="-5" orientation="{facing}" {more}>
    {inside}</signal>"""


def stop_points(scene):
    points = (scene.signals.stop_point + scene.origin)[:, :2].round(2).tolist()
    return list(zip(scene.signals.lane_id.tolist(), points, strict=True))


def test_lights_go_to_the_lanes_that_face_them_or_beyond_and_are_grouped_by_controller():
    heads = [
        *(signal(name, 1000001, 49) for name in "ab"),
        signal("c", "1.000.001", 20, facing="-"),
        signal("d", 1000002, 49, 'dynamic="yes"'),  # for pedestrians
        signal("e", 1000001, "far"),
    ]
    controllers = "".join(
        f'<controller id="{name}"><control signalId="{name}"/></controller>' for name in "ac"
    )
    scene = fork("".join(heads), more=controllers)
    assert stop_points(scene) == [(0, [20, 2]), (2, [50, -2]), (3, [50, -2])]
    assert scene.map.light_groups.tolist() == [[0, 1], [2, 0], [3, 0]]
    assert not scene.signals.valid.any()
    assert notes(scene) == {"light_heads": 3, "unread_signals": 2}


def test_a_reference_ties_a_signal_to_its_named_lanes_whichever_way_it_faces():
    nowhere = '<validity fromLane="0" toLane="0"/>'
    posts = signal("a", "", 10, 'dynamic="yes"', nowhere) + signal("b", 205, 10, inside=nowhere)
    references = "".join(
        f"""<signalReference id="{name}" s="2" t="0" orientation="-">
        <validity fromLane="-1" toLane="-1"/></signalReference>"""
        for name in "ab"
    )
    scene = fork(posts + signal("c", 1000001, 10, inside=nowhere), references)
    assert stop_points(scene) == [(2, [52, -2])]
    assert ends(scene, MapKind.YIELD_SIGN) == [[52, 0, 52, 0]]
    assert scene.map.sign_lanes.tolist() == [[len(scene.map) - 1, 2]]
    assert stop_lines(scene).signal.tolist() == [0]  # nobody must halt at a yield sign
    assert notes(scene) == {"light_heads": 1, "unread_signals": 1}


@pytest.mark.parametrize(
    ("kind", "value", "limit", "noted"),
    [
        (274, 'value="36"', 10, {}),
        ("R2-1", 'value="25"', 11.176, {}),
        (274, 'value="13.8889" unit="km/h"', 13.8889, {"speed_unit": 1}),
    ],
)
def test_a_speed_sign_holds_for_those_who_face_it_until_it_is_ended(kind, value, limit, noted):
    signs = signal("a", kind, 10, value) + signal("b", 278, 30) + signal("c", 274, 40)
    stated = '<type s="0" type="town"><speed max="20"/></type>'
    scene = network(road(1, lanes=TWO_WAY, more=f"{stated}<signals>{signs}</signals>"))
    assert ends(scene) == [[0, -2, 10, -2], [10, -2, 30, -2], WEST, [30, -2, 50, -2]]
    assert scene.map.speed_limit[:4] == pytest.approx([20, limit, 20, 20])
    assert notes(scene) == {"speed_signs": 2, "unread_speed_limit": 1, **noted}


def test_a_speed_sign_holds_on_the_next_road_unless_that_states_a_limit():
    onward = section(right=lane(-1, WIDTH + '<link><successor id="-1"/></link>'))
    link = '<link><successor elementType="road" elementId="{}" contactPoint="start"/></link>'.format
    sign = "<signals>" + signal("a", 274, 0, 'value="36"') + "</signals>"
    scene = network(
        road(1, lanes=onward, more=link(2) + sign),
        road(2, (50, 0, 0), lanes=onward, more=link(3)),
        road(3, (100, 0, 0), more='<type s="0" type="town"><speed max="20"/></type>'),
    )
    assert scene.map.speed_limit[:3].tolist() == [10, 10, 20]


@needs_more
@pytest.mark.parametrize("name", ["SanAntonio", "multi_intersections", "DEU_Muehlhausen-2_2_T-1"])
def test_every_signal_of_a_real_map_is_read_or_counted(name):
    path = MORE / f"maps/{name}.xodr"
    if not path.exists():
        pytest.skip(f"no {path}")
    (scene,) = milemark.read(path)
    signs = np.isin(scene.map.kind, [MapKind.STOP_SIGN, MapKind.YIELD_SIGN]).sum()
    others = sum(notes(scene).get(k, 0) for k in ("light_heads", "speed_signs", "unread_signals"))
    assert signs + others == etree.parse(path).xpath("count(//signal)")


def test_a_road_that_ends_at_a_junction_with_no_way_on_has_no_wall_there():
    dead_end = '<link><successor elementType="junction" elementId="9"/></link>'
    scene = network(road(1, more=dead_end), '<junction id="9"/>')
    assert clear_share(scene.map) == 1


def test_a_bridge_and_the_road_under_it_each_keep_their_edges():
    rising = '<elevationProfile><elevation s="0" a="2" b="0.05" c="0" d="0"/></elevationProfile>'
    scene = network(
        road(1, (-100, 0, 0), 200, lanes=TWO_WAY),
        road(2, (0, -100, math.pi / 2), 200, lanes=TWO_WAY, more=rising),
    )
    edges = [scene.map.polyline(i) for i in np.flatnonzero(scene.map.kind == MapKind.ROAD_EDGE)]
    points = np.concatenate(edges) + scene.origin
    crossing = points[np.abs(points[:, :2]).min(axis=1) < 2]
    assert set(np.round(crossing[:, 2])) == {0, 7}
    metres = sum(np.linalg.norm(np.diff(edge[:, :2], axis=0), axis=1).sum() for edge in edges)
    assert metres == pytest.approx(800, abs=3)
    assert clear_share(scene.map) == 1


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (text(), "no roads"),
        (text(road(1, shape="<wiggle/>")), "not one line, arc"),
        (text(road(1, (0, "nan", 0))), "not a finite number"),
        (text(road(1, length=1e12)), "too_large"),
        (text(road(1))[:-30], "truncated"),
    ],
    ids=range(5),
)
def test_a_bad_network_is_refused_with_its_cause(content, complaint):
    with pytest.raises(BadInput, match=complaint):
        opendrive.decode(content.encode(), "town")


def test_networks_go_through_the_cache_under_their_files_names(tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/A.xodr").write_text(text(road(1)))
    light = f"<signals>{signal('a', 1000001, 20)}</signals>"
    packed = gzip.compress(text(road(1, lanes=TWO_WAY, more=light)).encode())
    (tmp_path / "maps/B.xodrz").write_bytes(packed)
    found = [(s.id, len(s.agents), len(lanes(s.map))) for s in milemark.read(tmp_path / "maps")]
    assert found == [("A", 0, 1), ("B", 0, 2)]
    run = Pipeline(tmp_path / "w", [tmp_path / "maps"]).run("cache")
    assert run.counts["cache"]["scene"] == count(2, 2)
