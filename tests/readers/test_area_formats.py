"""Argoverse 2 and CommonRoad, on hand-made files."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import milemark
from milemark.filters.controlled import not_controlled
from milemark.readers.config import AssumedSizes, ReadConfig
from milemark.readers.logs import scan
from milemark.scene import AgentKind, Link, MapKind, SignalState
from milemark.scene.stop_lines import stop_lines
from support.stages import Pipeline, count


def write_argoverse2(folder, name="x", width=8):
    """Two areas meet at x = 20, and the lane runs out of the map at x = 40."""
    rows = [
        {
            "track_id": track,
            "object_type": kind,
            "timestep": t,
            "observed": t < 5,
            "position_x": 5 + 1.5 * t,
            "position_y": y,
        }
        | {
            "heading": 0.0,
            "velocity_x": 15.0,
            "velocity_y": 0.0,
            "scenario_id": name,
            "city": "austin",
            "num_timestamps": 30,
        }
        for track, kind, y, first in (
            ("AV", "vehicle", 2.0, 0),
            ("7", "bus", 60.0, 0),
            ("8", "cyclist", 6.0, 9),
        )
        for t in range(first, 30)
    ]

    def line(*points):
        return [{"x": x, "y": y, "z": 9.0} for x, y in points]

    lane = {"id": 1, "centerline": line((0, 4), (40, 4)), "predecessors": [], "successors": [99]}
    lane |= {
        "left_lane_boundary": line((0, width), (40, width)),
        "right_lane_boundary": line((0, 0), (40, 0)),
    }
    areas = {
        str(x): {"area_boundary": line((x, 0), (x + 20, 0), (x + 20, width), (x, width))}
        for x in (0, 20)
    }
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows[::-1]), folder / f"scenario_{name}.parquet")
    (folder / f"log_map_archive_{name}.json").write_text(
        json.dumps({"lane_segments": {"1": lane}, "drivable_areas": areas})
    )
    return folder / f"scenario_{name}.parquet"


def test_argoverse2_has_assumed_sizes_no_false_walls_and_an_off_map_rule(tmp_path):
    config = ReadConfig(assumed_sizes=AssumedSizes(vehicle=(5, 2, 1)))
    (scene,) = milemark.read(write_argoverse2(tmp_path), config)
    assert (scene.agents.id.tolist(), scene.ego, scene.assumed_sizes) == (["7", "8", "AV"], 2, True)
    assert scene.agents.valid.sum(axis=1).tolist() == [30, 21, 30]
    assert scene.agents.size[[0, 2], 0].tolist() == [11.5, 5]
    assert {agent: loss.reason for agent, loss in not_controlled(scene).items()} == {
        0: "off_map",
        1: "not_a_vehicle",
    }


def test_a_map_is_kept_with_its_scene_and_changing_it_reads_the_scene_again(tmp_path):
    logs = tmp_path / "logs"
    for name in "abc":
        write_argoverse2(logs / name, name)
    (logs / "b/log_map_archive_b.json").unlink()
    (logs / "c/scenario_c.parquet").unlink()
    run = Pipeline(tmp_path / "w", [logs]).run()
    assert run.counts["cache"]["file"] == count(4, 2, {"unused_map": 1}, {"missing_map": 1})
    assert run.summaries["evaluate"].metrics["assumed_sizes"] == 1
    write_argoverse2(logs / "a", "a", width=2.5)
    with pytest.raises(milemark.MilemarkError, match="log_offroad"):
        run.run()


@pytest.mark.parametrize("pattern", ["*.parquet", "*.json"])
def test_a_cut_off_argoverse2_file_is_a_fault(tmp_path, pattern):
    write_argoverse2(tmp_path)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(milemark.MilemarkError, match=r"scenario_x\.parquet.*malformed"):
        list(milemark.read(tmp_path))


def bound(side, y, west, east):
    points = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x in (west, east))
    return f"<{side}Bound>{points}</{side}Bound>"


def state(tag, step, x):
    values = {"orientation": 0, "time": step, "velocity": 10}
    exact = "".join(f"<{name}><exact>{value}</exact></{name}>" for name, value in values.items())
    return f"<{tag}><position><point><x>{x}</x><y>0.1</y></point></position>{exact}</{tag}>"


BOX = "<shape><rectangle><length>4</length><width>2</width></rectangle></shape>"
COMMONROAD = f"""<?xml version="1.0"?>
<commonRoad benchmarkID="ZAM_Täst-1_1_T-1" commonRoadVersion="2020a" timeStepSize="0.2">
<scenarioTags><urban/></scenarioTags>
<lanelet id="1">{bound("left", 0, 0, 20)}{bound("right", -3, 0, 20)}<successor ref="2"/>
  <trafficSignRef ref="8"/><trafficLightRef ref="9"/></lanelet>
<lanelet id="2">{bound("left", 0, 20, 30)}{bound("right", -3, 20, 30)}</lanelet>
<lanelet id="3">{bound("left", 3, 0, 30)}{bound("right", 0.05, 0, 30)}</lanelet>
<trafficSign id="8"><trafficSignElement><trafficSignID>274</trafficSignID>
  <additionalValue>13.9</additionalValue></trafficSignElement></trafficSign>
<trafficLight id="9"><cycle><cycleElement><duration>2</duration><color>green</color></cycleElement>
  <cycleElement><duration>3</duration><color>red</color></cycleElement><timeOffset>1</timeOffset></cycle></trafficLight>
<dynamicObstacle id="5"><type>car</type>{BOX}{state("initialState", 0, 1)}
  <trajectory>{"".join(state("state", t, 1 + 2 * t) for t in range(1, 16))}</trajectory>
</dynamicObstacle>
<staticObstacle id="6"><type>pillar</type><shape><circle><radius>1</radius></circle></shape>
  {state("initialState", 0, -9)}</staticObstacle>
<planningProblem id="7"><goalState><position><lanelet ref="2"/></position></goalState>
</planningProblem>
</commonRoad>"""


def read_xml(tmp_path, text, encoding="utf-8"):
    (tmp_path / "s.xml").write_bytes(text.encode(encoding))
    ((_, item),) = scan([tmp_path / "s.xml"], ReadConfig())
    return item


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_commonroad_has_signs_lights_static_obstacles_and_no_wall_at_slivers_or_ends(
    tmp_path, encoding
):
    scene = read_xml(tmp_path, COMMONROAD.replace("\n", "\r\n"), encoding)
    assert (scene.id, scene.dt, scene.ego, scene.location, scene.tags) == (
        "ZAM_Täst-1_1_T-1",
        0.2,
        None,
        "ZAM_Täst",
        ("urban",),
    )
    assert scene.agents.valid.all()
    assert scene.agents.kind.tolist() == [AgentKind.VEHICLE, AgentKind.OTHER]
    assert scene.agents.velocity[:, 3].tolist() == [[10, 0], [0, 0]]
    assert scene.map.speed_limit[:3] == pytest.approx([13.9, 0, 0])
    red, green = SignalState.STOP, SignalState.GO
    assert (scene.signals.lane_id.tolist(), scene.signals.state[0, :7].tolist()) == (
        [2],
        [red, green, green, red, red, red, green],
    )
    assert list(not_controlled(scene)) == [1]
    assert milemark.Simulator([scene]).scenes[0].steps == 31


def test_unknown_words_in_either_format_are_noted(tmp_path):
    text = COMMONROAD.replace(">green<", ">blue<").replace(">red<", ">Red<")
    scene = read_xml(
        tmp_path, text.replace("<successor", "<laneletType>tram</laneletType><successor")
    )
    assert scene.signals.state[0, :2].tolist() == [SignalState.STOP, SignalState.UNKNOWN]
    noted = {(note.kind, note.detail) for note in scene.notes}
    assert {("unknown_light_state", "'blue'"), ("unknown_map_type", "'tram'")} <= noted
    log = write_argoverse2(tmp_path / "av")
    (road,) = log.parent.glob("*.json")
    road.write_text(road.read_text().replace('"id": 1', '"id": 1, "lane_type": "TRAM"'))
    (scene,) = milemark.read(log)
    assert ("unknown_map_type", 1, "'TRAM'") in scene.notes


@pytest.mark.parametrize(
    ("text", "reason", "detail"),
    [
        (COMMONROAD[:900], "truncated", "not valid XML"),
        (COMMONROAD.replace("2020a", "2017a"), "malformed", "2017a"),
        (COMMONROAD.replace("<x>20</x>", "<x>20,0</x>"), "malformed", "20,0"),
        (COMMONROAD.replace("<x>20</x>", "<x>nan</x>"), "malformed", "not finite"),
        ("<?xml version='1.0'?><project/>", "not_a_log", "not in a log format"),
    ],
    ids=range(5),
)
def test_bad_commonroad_is_refused_with_its_cause(tmp_path, text, reason, detail):
    problem = read_xml(tmp_path, text)
    assert problem.reason == reason
    assert detail in problem.detail


def test_argoverse2s_ego_is_centred_and_its_oncoming_neighbours_are_left_out(tmp_path):
    log = write_argoverse2(tmp_path)
    path = tmp_path / "log_map_archive_x.json"
    content = json.loads(path.read_text())
    lanes = content["lane_segments"]
    lanes["2"] = lanes["1"] | {"id": 2}
    lanes["3"] = lanes["1"] | {"id": 3, "centerline": lanes["1"]["centerline"][::-1]}
    lanes["1"] |= {"left_neighbor_id": 3, "right_neighbor_id": 2}
    path.write_text(json.dumps(content))
    (scene,) = milemark.read(log)
    assert scene.map.links.tolist() == [[0, 1, Link.RIGHT]]
    assert scene.agents.position[[0, 2], 0, 0] + scene.origin[0] == pytest.approx([5, 6.3])
    assert scene.current_time_index == 4


@pytest.mark.parametrize(
    "text",
    [
        COMMONROAD.replace("<commonRoad ", '<commonRoad xmlns="urn:commonroad" '),
        COMMONROAD.replace("<commonRoad ", f"<!-- {'licence ' * 5000} --><commonRoad "),
        COMMONROAD.replace("<type>car", "<type> Car"),
        COMMONROAD.replace(
            "<exact>10</exact>", "<intervalStart>9</intervalStart><intervalEnd>11</intervalEnd>"
        ),
        COMMONROAD.replace("<velocity><exact>10</exact></velocity>", ""),
        COMMONROAD.replace("<orientation><exact>0</exact></orientation>", ""),
    ],
    ids=["namespace", "long comment", "other case", "intervals", "no speeds", "no headings"],
)
def test_commonroad_in_another_form_has_the_same_car(tmp_path, text):
    (tmp_path / "s.xml.gz").write_bytes(gzip.compress(text.encode()))
    (scene,) = milemark.read(tmp_path)
    assert (scene.agents.kind[0], scene.agents.valid[0].sum()) == (AgentKind.VEHICLE, 16)
    assert scene.agents.velocity[0, 7].tolist() == pytest.approx([10, 0])


@pytest.mark.parametrize(
    ("old", "new", "states", "faults"),
    [
        ("trajectory>", "occupancySet>", 1, []),
        ("<exact>15</exact>", "<exact>999999999999</exact>", 0, ["malformed"]),
        ("<x>31</x>", "<x>far</x>", 0, ["malformed"]),
        ("rectangle>", "truckShape>", 0, ["malformed"]),
    ],
)
def test_an_obstacle_that_cannot_be_read_whole_costs_its_track_at_most(
    tmp_path, old, new, states, faults
):
    scene = read_xml(tmp_path, COMMONROAD.replace(old, new))
    assert (scene.agents.valid[0].sum(), scene.agents.valid[1].all()) == (states, True)
    assert [fault.reason for fault in scene.faults] == faults
    assert faults or scene.notes[0].kind == "uncertain_states"


@pytest.mark.parametrize(
    ("sign", "value", "limit"),
    [
        *((sign, "13.9", 13.9) for sign in ("R15", "C43", "B31", "B14", "\u03a1-32", "3.24")),
        ("274", "50kmh", 13.889),
        ("274", "50 km/h", 13.889),
        ("R2-1", "25 MPH", 11.176),
        ("274", "walking pace", 0),
    ],
)
def test_a_speed_sign_is_read_in_any_country_and_unit(tmp_path, sign, value, limit):
    scene = read_xml(tmp_path, COMMONROAD.replace(">274<", f">{sign}<").replace("13.9", value))
    assert scene.map.speed_limit[0] == pytest.approx(limit, abs=1e-3)
    assert [note.kind for note in scene.notes] == ([] if limit else ["unread_speed_limit"])


def test_a_stop_sign_has_its_line_where_its_lanelet_ends(tmp_path):
    scene = read_xml(tmp_path, COMMONROAD.replace(">274<", ">206<"))
    lines = stop_lines(scene)
    assert (scene.map.id[lines.lane].tolist(), lines.signal.tolist()) == ([2, 2], [0, -1])
    assert (lines.point[1] + scene.origin).tolist() == [20, -1.5, 0]


def test_a_long_polygon_is_an_edge_with_the_road_outside_it(tmp_path):
    corners = [(9, 9), (209, 9), (209, 10), (9, 10)]
    polygon = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in corners)
    circle = "<circle><radius>1</radius></circle>"
    scene = read_xml(tmp_path, COMMONROAD.replace(circle, f"<polygon>{polygon}</polygon>"))
    assert (scene.agents.id.tolist(), scene.map.kind[-1]) == (["5"], MapKind.ROAD_EDGE)
    wall = (scene.map.polyline(len(scene.map) - 1) + scene.origin)[:, :2].round(3)
    assert wall.tolist() == [[0, 9.1], [0, 10.1], [200, 10.1], [200, 9.1], [0, 9.1]]


def test_an_entity_in_xml_brings_in_no_other_file(tmp_path):
    (tmp_path / "other.txt").write_text("pedestrian")
    entity = f'<!DOCTYPE c [<!ENTITY kind SYSTEM "{(tmp_path / "other.txt").as_uri()}">]>'
    text = COMMONROAD.replace("<commonRoad ", f"{entity}<commonRoad ").replace(">car<", ">&kind;<")
    assert read_xml(tmp_path, text).agents.kind[0] == AgentKind.OTHER
