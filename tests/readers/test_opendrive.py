import math

import numpy as np
import pytest

import milemark
from milemark.readers import opendrive
from milemark.readers.problems import BadInput
from milemark.scene import Link, MapKind
from milemark.scene.stop_lines import stop_lines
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
    (tmp_path / "maps/B.xodr").write_text(text(road(1, lanes=TWO_WAY)))
    found = [(s.id, len(s.agents), len(lanes(s.map))) for s in milemark.read(tmp_path / "maps")]
    assert found == [("A", 0, 1), ("B", 0, 2)]
    run = Pipeline(tmp_path / "w", [tmp_path / "maps"]).run("cache")
    assert run.counts["cache"]["scene"] == count(2, 2)
