"""Endurance incidents, braking failures and generated traffic in the viewer and the report."""

from contextlib import chdir

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect

import milemark
from milemark.pipeline.trial_clips import _nearest
from milemark.viz.clips import Clips
from support.browser import serving, watched_page
from support.commands import output_of
from support.logs import car, scene
from support.roads import along, kerbs, lane, road_scene, straight
from support.streets import STEPS, street


def evaluated(folder, scene, worlds):
    milemark.write(scene, folder / "logs")
    words = ["evaluate", str(folder / "logs"), "--policy", "blind", "--output", str(folder / "out")]
    with chdir(folder):  # in the checkout, which is a workspace, it would be sent to MLflow
        output_of(*words, "--set", f"evaluate.endurance_worlds={worlds}")
    return folder / "out"


def last_box(data, agent):
    drive, own = data["drives"][0], data["agents"][str(agent)]
    path = drive["paths"].get(str(agent), own["path"])
    step = drive["episodes"][0]["step"]
    x, y, heading = (
        np.sum(changes[: step + 1]) / 100 for changes in (*path["xy"], path["heading"])
    )
    length, width = own["size"]
    box = shapely.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
    return shapely.affinity.rotate(box, heading, use_radians=True)


def assert_ends_in_contact(data):
    hit = data["drives"][0]["episodes"][0]["hit"]
    assert last_box(data, data["focus"]).distance(last_box(data, hit)) < 0.05


@pytest.fixture(scope="module")
def bare_map(tmp_path_factory):
    ways = [straight((-200, 0), (200, 0)), straight((0, -200), (0, 200))]
    lanes = [lane(number, way) for number, way in enumerate(ways, 1)]
    edges = kerbs(straight((-200, 0), (-20, 0)), 3, 3)
    return evaluated(tmp_path_factory.mktemp("map"), road_scene([], [*lanes, *edges]), 2)


def test_an_incident_ends_where_the_two_cars_touch(bare_map):
    incidents = Clips(bare_map / "evaluate").sample(["incidents"], 20)
    assert {clip["outcome"] for clip in incidents} == {"collision"}
    for clip in incidents:
        assert_ends_in_contact(clip["data"])
    assert "Endurance: incidents" in (bare_map / "evaluate/report.html").read_text()


def test_the_viewer_of_a_bare_map_opens_on_an_incident_and_plays_its_traffic(bare_map):
    with serving(bare_map) as server, watched_page(server.url) as page:
        expect(page.locator(".caption").first).to_contain_text("blind: collision with vehicle")
        page.get_by_label("Mode").select_option("traffic")
        expect(page.locator(".caption").first).to_contain_text("blind: drives all")


def test_an_incident_names_the_car_that_is_touched_and_not_the_one_in_the_next_lane():
    cars = scene([car(), car(y=3), car(x=4)]).agents  # each 4 m by 2 m
    assert _nearest(cars, 0, 0) == 2


def test_a_failure_of_the_braking_test_is_shown_once_for_each_rate(tmp_path):
    leader = along(straight((-200, 0), (200, 0)), 220, 10.0, steps=STEPS)
    output = evaluated(tmp_path, street(others=[leader]), 0)
    clips = Clips(output / "evaluate").sample(["braking"], 20)
    assert [clip["id"].rpartition(" at ")[2] for clip in clips] == ["3 m/s2", "6 m/s2"]
    for clip in clips:
        assert_ends_in_contact(clip["data"])
