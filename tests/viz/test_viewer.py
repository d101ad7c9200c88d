"""`milemark view`, in a real browser and as a server."""

import http.client
import json
import math
from contextlib import closing
from urllib.parse import urlencode

import numpy as np
import pytest
import shapely
from playwright.sync_api import expect

from milemark.viz.pictures import OUTLINE
from support.browser import drawn, serving, watched_page
from support.logs import KERBS, LANES, car, scenario, street
from support.protos import write_records
from support.roads import LEFT, WAYS, through_fork
from support.stages import Pipeline

MARKUP = "<img src=x onerror=document.title='broken'>/#&"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The human turns left ahead of an oncoming car. The blind driver is slower, and meets it."""
    folder = tmp_path_factory.mktemp("viewed")
    speeds = np.minimum(0.35 * np.arange(61), 8)
    movers = [through_fork(LEFT, 0, speeds), car(52, 4, math.pi, steps=61)]
    junction = scenario(MARKUP, movers, lanes=[WAYS[LEFT][::4]])
    slow = scenario("slow", [car(speed=3), car(y=4)], edges=KERBS, lanes=LANES)
    logs = write_records(folder / "a.tfrecord", street("a", lanes=LANES), b"\xff")
    held = write_records(folder / "v.tfrecord", junction, slow)
    run = Pipeline(folder / "w", [logs], [held], ["evaluate.endurance_worlds=0"]).run()
    with serving(run.workspace.root) as server:
        yield server


def get(server, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def listed(server, **query):
    query = {"driver": "blind", "mode": "log_replay"} | query
    rows = json.loads(get(server, f"/tracks?{urlencode(query)}")[1])["rows"]
    return [f"{row['scene']}/{row['agent']}".replace(MARKUP, "junction") for row in rows]


def test_four_clicks_find_the_worst_unprotected_left_and_its_link_shows_it_again(server):
    with watched_page(server.url) as page:
        page.get_by_label("Driver").select_option("blind")
        page.get_by_role("button", name="unprotected left").click()
        expect(page.locator("#rows tr")).to_have_count(1)
        page.locator("#rows tr").click()
        page.get_by_role("button", name="Go to the contact").click()
        caption = page.locator(".caption").first
        expect(caption).to_contain_text("blind: collision with vehicle 2 at")
        expect(caption).to_contain_text(MARKUP)
        expect(page.get_by_role("button", name="Play")).to_be_visible()
        page.get_by_label("Beside it").select_option("expert")
        expect(page.locator(".caption").nth(1)).to_contain_text("expert: success")
        page.wait_for_url("**/*beside=expert*")
        clock = page.locator("output").inner_text()
        assert f"at {clock.partition(',')[0]}" in caption.inner_text()
        picture = drawn(page)
        page.get_by_label("Step").fill("3")
        assert drawn(page) != picture
        page.get_by_role("button", name="Go to the contact").click()
        page.wait_for_url(f"**/*step={clock.rpartition(' ')[2]}*")
        page.reload()
        expect(page.locator("output")).to_have_text(clock)
        assert drawn(page) == picture
        assert (page.title(), page.locator("img").count()) == ("Milemark", 0)


def test_the_table_filters_by_outcome_reason_and_text_and_lists_scenes(server):
    assert listed(server)[0] == "junction/1"
    assert listed(server, outcome="too_rough") == ["slow/1"]
    assert listed(server, outcome="failure", driver="expert") == []
    assert listed(server, reason="not_a_vehicle") == ["a/4"]
    assert listed(server, reason="training_split") == ["a/1", "a/2"]
    assert listed(server, reason="malformed") == ["a.tfrecord#1/"]
    assert sorted(listed(server, text="low/")) == ["slow/1", "slow/2"]
    assert len(listed(server, unit="scene")) == 4
    assert listed(server, page=1) == []


def test_it_serves_only_its_own_pages_to_its_own_origin(server):
    assert server.server_address[0] == "127.0.0.1"
    assert get(server, "/summary", Origin=server.url.rstrip("/"))[0] == 200
    assert get(server, "/summary", Origin="http://127.0.0.1:1")[0] == 403
    assert get(server, "/summary", Host="other.example")[0] == 403
    assert get(server, "/summary", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    for path in ("/../params.yaml", "/params.yaml", "/server.py"):
        assert get(server, path)[0] == 404
    for path in ("/scene?scene=../params.yaml", "/scene?scene=a&agent=9", "/tracks?page=-1"):
        assert json.loads(get(server, path)[1]).keys() == {"error"}


def test_logs_are_shown_before_any_training_and_replaced_outputs_are_not(tmp_path):
    run = Pipeline(tmp_path / "w", [write_records(tmp_path / "a.tfrecord", street("a"))])
    with serving(run.run("filter").workspace.root) as server, watched_page(server.url) as page:
        expect(page.locator(".caption").first).to_contain_text("log: as logged")
        run.run_stage("filter")
        page.locator("#rows tr").last.click()
        expect(page.locator("#message")).to_contain_text("replaced these outputs")


def test_boxes_that_touch_at_their_front_corners_are_drawn_touching(server):
    with watched_page(server.url) as page:
        covers = """([x, y]) => document.createElement("canvas").getContext("2d")
            .isPointInPath(boxOf({ x: 0, y: 0, heading: 0 }, [400, 200]), x, y)"""
        assert [page.evaluate(covers, corner) for corner in ([199, 99], [201, 99])] == [True, False]
    assert shapely.Polygon(OUTLINE).area == 1
