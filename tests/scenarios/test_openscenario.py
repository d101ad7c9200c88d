"""Exports are valid by the standards' schemas, and say what their scenes do."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scenariogeneration
import shapely
from lxml import etree
from typer.testing import CliRunner

import milemark
from milemark import Curve, MilemarkError, Road, Scenario
from milemark.cli.main import app
from milemark.scenarios.export import export_scenario
from milemark.scene import Link, MapKind
from support.roads import APPROACH, FORK, ONWARD, along, road_scene

SCHEMAS = Path(scenariogeneration.__file__).parents[1] / "schemas"


@pytest.fixture(scope="module")
def export():
    import xmlschema  # OpenDRIVE's schema is XSD 1.1, which lxml does not read

    schemas = {
        ".xosc": etree.XMLSchema(file=str(SCHEMAS / "OpenSCENARIO_1_2.xsd")).assertValid,
        ".xodr": xmlschema.XMLSchema11(str(SCHEMAS / "opendrive_17_core.xsd")).validate,
    }

    def checked(scene, folder):
        for file in export_scenario(scene, folder / "case.xosc").files:
            schemas[file.suffix](etree.parse(file))
        return etree.parse(folder / "case.xosc")

    return checked


def with_ego(road, route):
    test = Scenario(road, seconds=10)
    test.ego(route, speed=10, distance=20)
    return test


def numbers(document, path):
    return [float(value) for value in document.xpath(path)]


def test_triggers_become_conditions_on_the_ego_in_their_order(export, tmp_path):
    road = Road.straight(lanes=2)
    test = with_ego(road, road.lane(0))
    van = test.add("van", road.lane(1), at=60, speed=5, name="$a::<b>")
    van.when(gap=10, offset=-3.5, lateral_speed=1.5).when(time=8, speed=0, acceleration=4)
    test.add("child", road.lane().across(90, -5, 5)).when(arrival=3, point=(90, 0), speed=2)
    test.obstacle("cone", road.lane(), at=200)
    document = export(test.scene("cut & run"), tmp_path)
    assert document.xpath("//ScenarioObject/@name") == ["Ego", "_a___b_", "child1", "cone1"]
    assert numbers(document, "//RelativeDistanceCondition/@value") == pytest.approx([15.05])
    assert numbers(document, "//LaneChangeAction/@targetLaneOffset") == [-3.5]
    assert numbers(document, "//LaneChangeActionDynamics/@value") == [1.5]
    assert set(document.xpath("//@storyboardElementRef")) == {"_a___b__trigger_0"}
    assert numbers(document, "//TimeToCollisionCondition//WorldPosition/@x") == [90]
    assert numbers(document, "//Event//AbsoluteTargetSpeed/@value") == [0, 2]


def test_logs_become_timed_trajectories_that_come_and_go(export, tmp_path):
    cars = [along(APPROACH, 50), along(ONWARD, 30, 5.0, invalid=[*range(10), *range(40, 61)])]
    document = export(replace(road_scene(cars, FORK, ego=0), chosen=(0,)), tmp_path)
    (late,) = document.xpath("//ManeuverGroup[Actors/EntityRef/@entityRef='1']")
    times = np.arange(10, 40) / 10
    assert numbers(late, ".//Vertex/@time") == pytest.approx(times)
    assert numbers(late, ".//Vertex//@x") == pytest.approx(30 + 5 * times, abs=0.002)
    assert len(late.xpath(".//AddEntityAction | .//DeleteEntityAction")) == 2
    assert document.xpath("//Init//Private/@entityRef") == ["Ego"]


@pytest.mark.parametrize(
    "road",
    [
        Road.curved(30, 120, lanes=2, oncoming=2, after=30, lane_width=3.2),
        Road.junction(9, 30, stop_signs=["south"]),
        Road.roundabout(14, 30),
        Road.merge(lanes=2, length=400),
    ],
)
def test_the_road_reads_back_with_the_same_lanes_links_and_limits(road, export, tmp_path):
    scene = with_ego(road, road.lane(0)).scene("road")
    export(scene, tmp_path)
    (found,) = milemark.read(tmp_path / "case.xodr")

    def facts(own):
        lanes = np.flatnonzero(own.map.kind == MapKind.LANE)
        shape = shapely.MultiLineString([(own.map.polyline(i) + own.origin)[:, :2] for i in lanes])
        successors = (own.map.links[:, 2] == Link.SUCCESSOR).sum()
        limits = set(own.map.speed_limit[lanes])
        return shape, (len(lanes), successors, limits, len(own.map.sign_lanes))

    (before, counts), (after, found_counts) = facts(scene), facts(found)
    assert shapely.hausdorff_distance(before, after) < 0.1
    assert found_counts == counts


def test_what_the_standard_cannot_say_is_refused_and_nothing_is_written(tmp_path):
    road = Road.straight()
    test = with_ego(road, road.lane())
    test.add("pedestrian", Curve([(50, -9), (50, 9)]), speed=1).when(time=1, offset=2)
    with pytest.raises(MilemarkError, match="pedestrian1 moves aside from a path"):
        export_scenario(test.scene("dodge"), tmp_path / "case.xosc")
    assert not list(tmp_path.iterdir())


def test_the_command_finds_a_scene_in_a_file_a_source_or_the_exam(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file,) = milemark.write(road_scene([along(ONWARD)]), "logs")

    def run(*arguments):
        return CliRunner().invoke(app, ["export", "scenario", *arguments])

    assert "no lanes" in run(str(file), "-o", "a.xosc").output
    assert "Wrote b.xosc" in run("road", "--source", "logs", "-o", "b.xosc").output
    assert "c.xodr" in run("cut_out-speed=30-headway=1-ttc=1.2", "-o", "c.xosc").output
    assert "exists already" in str(run(str(file), "-o", "a.xosc").exception)
    assert "--source" in str(run("road", "-o", "d.xosc").exception)
