"""`milemark view` and the report of the same run, in a real browser, and the viewer's server."""

import base64
import http.client
import io
import json
import math
import re
from contextlib import chdir, closing
from urllib.parse import urlencode

import numpy as np
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

from milemark.metrics.rows import read_rows
from support.browser import drawn, serving, watched_page
from support.commands import output_of
from support.logs import KERBS, LANES, car, scenario, street
from support.protos import write_records
from support.roads import LEFT, WAYS, through_fork
from support.stages import GOAL, Pipeline

MARKUP = "<img src=x onerror=document.title='broken'>/#&"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The human turns left ahead of an oncoming car. The blind driver is slower, and meets it.

    In `slow`, the first human keeps to 3 m/s, and the drivers speed up from that.
    """
    folder = tmp_path_factory.mktemp("viewed")
    speeds = np.minimum(0.35 * np.arange(61), 8)
    movers = [through_fork(LEFT, 0, speeds), car(52, 4, math.pi, steps=61)]
    junction = scenario(MARKUP, movers, lanes=[WAYS[LEFT][::4]])
    slow = scenario("slow", [car(speed=3), car(y=4)], edges=KERBS, lanes=LANES)
    logs = write_records(folder / "a.tfrecord", street("a", lanes=LANES), b"\xff")
    held = write_records(folder / "v.tfrecord", junction, slow)
    return Pipeline(folder / "w", [logs], [held], ["evaluate.endurance_worlds=0"]).run()


@pytest.fixture(scope="module")
def server(run):
    with serving(run.workspace.root) as server:
        yield server


@pytest.fixture(scope="module")
def blind(run):
    """The --output of an evaluation of the blind driver on the same scenes."""
    folder = run.workspace.root.parent
    words = ["--policy", "blind", "--set", "evaluate.endurance_worlds=0"]
    with chdir(folder):
        output_of("evaluate", "v.tfrecord", *words, "--output", "blind")
    return folder / "blind"


@pytest.fixture
def page(server, browser):
    """The viewer, on the blind driver's worst drive."""
    with watched_page(server.url, browser) as page:
        page.goto(f"{server.url}#driver=blind")
        expect(caption(page)).to_contain_text("blind: collision")
        yield page


def caption(page):
    return page.locator(".caption").first


def row_of(run, driver, track):
    wanted = [("driver", "=", driver), ("mode", "=", "log_replay"), ("track", "=", track)]
    return read_rows(run.outputs / "evaluate/agents.parquet", filters=wanted).to_pylist()[0]


def get(server, path, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", server.server_port)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def listed(server, **query):
    query = {"driver": "blind", "mode": "log_replay"} | query
    rows = json.loads(get(server, f"/tracks?{urlencode(query)}")[1])["rows"]
    return [f"{row['scene']}/{row['agent']}".replace(MARKUP, "junction") for row in rows]


def test_four_clicks_find_the_worst_unprotected_left_and_its_link_shows_it_again(server, browser):
    with watched_page(server.url, browser) as page:
        page.get_by_label("Driver").select_option("blind")
        page.get_by_role("button", name="unprotected left").click()
        expect(page.locator("#rows tr")).to_have_count(1)
        page.locator("#rows tr").click()
        page.get_by_role("button", name="Go to the contact").click()
        expect(caption(page)).to_contain_text("blind: collision with vehicle 2 at")
        expect(caption(page)).to_contain_text(MARKUP)
        expect(page.get_by_role("button", name="Play")).to_be_visible()
        page.get_by_label("Beside it").select_option("expert")
        expect(page.locator(".caption").nth(1)).to_contain_text("expert: success")
        page.wait_for_url("**/*beside=expert*")
        clock = page.locator("output").inner_text()
        assert f"at {clock.partition(',')[0]}" in caption(page).inner_text()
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
    assert listed(server, reason="filter.track.not_a_vehicle") == ["a/4"]
    assert listed(server, reason="evaluate.scene.training_split") == ["a/1"]
    assert listed(server, reason="cache.scene.malformed") == ["a.tfrecord#1/"]
    assert sorted(listed(server, text="low/ ")) == ["slow/1", "slow/2"]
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


def test_logs_are_shown_before_any_training_and_replaced_outputs_are_not(tmp_path, browser):
    run = Pipeline(tmp_path / "w", [write_records(tmp_path / "a.tfrecord", street("a"))])
    root = run.run("filter").workspace.root
    with serving(root) as server, watched_page(server.url, browser) as page:
        expect(page.locator(".caption").first).to_contain_text("log: as logged")
        run.run_stage("filter")
        page.locator("#rows tr").last.click()
        expect(page.locator("#message")).to_contain_text("replaced these outputs")
        expect(page.locator("#player")).to_be_hidden()


def test_at_a_contact_the_two_boxes_are_painted_touching(page):
    page.get_by_role("button", name="Go to the contact").click()
    page.get_by_label("Log as a ghost").uncheck()
    for _ in range(3):
        page.get_by_label("Zoom in").click()
    png = base64.b64decode(drawn(page).partition(",")[2])
    red, green, blue = np.array(Image.open(io.BytesIO(png)).convert("RGB"), int).transpose(2, 0, 1)
    is_warm = (red > 180) & (blue < 70)
    failed, hit = (np.argwhere(is_warm & own) for own in (green < 90, green > 135))
    pixels_per_metre = min(red.shape) / (64 / 1.5**3)
    for box in (failed, hit):  # with the corners, which a rounded outline would cut
        area = shapely.multipoints(box).convex_hull.area / pixels_per_metre**2
        assert area == pytest.approx(4 * 2, rel=0.08)
    assert shapely.multipoints(failed).distance(shapely.multipoints(hit)) < 0.15 * pixels_per_metre


def test_speeds_are_figures_at_the_moment_under_the_pointer_and_on_any_agent(page):
    speeds = page.locator(".figures div").first
    page.get_by_label("Step").fill("10")
    for words in ("at 1.0 s", "log 3.5", "vehicle 2 10.0"):
        expect(speeds).to_contain_text(words)
    chart = page.locator(".traces canvas")
    third = chart.bounding_box()["width"] / 3
    chart.hover(position={"x": 22 + (third - 34) / 2, "y": 40})
    expect(speeds).to_contain_text("at 3.0 s")
    expect(speeds).to_contain_text("log 8.0")
    page.get_by_label("Driver").select_option("expert")
    expect(caption(page)).to_contain_text("expert:")
    page.get_by_label("Step").fill("50")
    page.locator("canvas").first.hover()  # the view follows the driven car
    expect(page.locator(".tip").first).to_have_text(re.compile(r"vehicle 1: (7\.9|8\.[01]) m/s"))


def test_back_and_forward_step_through_the_tracks_and_the_filters(page):
    names = ["vehicle 1 in slow", "vehicle 2 in slow", "vehicle 1 in a"]
    for track, name in zip(("slow/1", "slow/2", "a/1"), names, strict=True):
        page.get_by_role("row", name=track).click()
        expect(caption(page)).to_contain_text(name)
    page.get_by_label("Outcome").select_option("too_rough")
    expect(page.locator("#rows tr")).to_have_count(1)
    page.go_back()
    expect(page.get_by_label("Outcome")).to_have_value("")
    for move, name in zip([page.go_back] * 2 + [page.go_forward], [1, 0, 1], strict=True):
        move()
        expect(caption(page)).to_contain_text(names[name])
        expect(page.locator("#rows [aria-current=true]")).to_contain_text(f"slow/{name + 1}")


def test_each_count_is_the_ledgers_or_the_scores_and_is_the_number_of_rows_listed(page, run):
    scores = json.loads((run.outputs / "evaluate/scores.json").read_text())
    tagged = {f"{t.replace('_', ' ')} {own['agents']}" for t, own in scores["tags"].items()}
    shown = set(page.locator("#tags button").all_inner_texts())
    assert shown == {text for text in tagged if not text.endswith(" 0")}
    counts = {
        f"{stage}.{unit}.{reason}": number
        for stage in ("cache", "filter", "rollout", "evaluate")
        for unit, own in run.counts[stage].items()
        for reason, number in ({"kept": own["kept"]} | own["dropped"] | own["failed"]).items()
        if unit in ("scene", "track")
    }
    assert {"rollout.track.held_out", "cache.scene.malformed"} < counts.keys()
    ledger = page.get_by_label("Ledger")
    expect(ledger.locator("option")).to_have_count(len(counts) + 1)
    for key, number in counts.items():
        stage, unit, reason = key.split(".")
        ledger.select_option(key)
        label = f"{stage}: {number} {unit}s?, {reason}"
        expect(ledger.locator("option:checked")).to_have_text(re.compile(label))
        expect(page.locator("#count")).to_contain_text(f"of {number} {unit}")
        expect(page.locator("#rows tr")).to_have_count(number)


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ("driver=nobody&scene=slow&agent=1", "There is no driver 'nobody' here"),
        ("mode=mixed&scene=slow&agent=1", "There is no mode 'mixed' here"),
        ("scene=gone&agent=1", "The cache has no scene 'gone'"),
        ("scene=slow&agent=9", "has no agent '9'"),
        ("reason=lost", "There is no ledger reason 'lost' here"),
    ],
)
def test_a_link_to_what_is_not_there_says_so_and_shows_no_drive(page, server, link, message):
    page.goto(f"{server.url}#{link}")
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.locator("#player")).to_be_hidden()


def test_a_failed_load_hides_the_last_drive_until_another_is_loaded(page):
    page.route("**/scene?*", lambda route: route.fulfill(body="cut off"), times=1)
    page.get_by_role("row", name="slow/1").click()
    expect(page.get_by_role("alert")).to_contain_text("gave no answer")
    page.get_by_label("Part of an id").fill("a/1 ")  # a table that loads does not clear that
    expect(page.locator("#rows tr")).to_have_count(1)
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator("#player")).to_be_hidden()
    page.get_by_role("row", name="a/1").click()
    expect(page.locator(".causes")).to_have_text("There is no drive of this track by blind.")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_collision_names_who_is_at_fault_and_too_rough_its_figures_and_moment(page, run):
    is_at_fault = row_of(run, "blind", f"{MARKUP}/1")["at_fault_collision"]
    expect(caption(page)).to_contain_text(f"the driver is {'' if is_at_fault else 'not '}at fault")
    page.get_by_role("row", name="slow/1").click()
    own, expert = (row_of(run, name, "slow/1")["acceleration"] for name in ("blind", "expert"))
    cause = page.locator(".causes li").first
    expect(cause).to_contain_text(re.compile(f"is {own:.2f} m/s2.* the expert's {expert:.2f}"))
    page.get_by_role("button", name="Go to the failure").click()
    step = int(page.get_by_label("Step").input_value())
    speed = page.evaluate("player.drives[0].tracks[player.data.focus].speed")
    assert step < 30 and np.diff(speed)[step - 1] == pytest.approx(np.diff(speed).max(), abs=0.02)


def test_a_success_that_scores_0_names_the_term_and_goes_to_its_moment(browser, tmp_path):
    """At 10 m/s against its lane, a car has gone the 2 m that are allowed after 0.2 s."""
    against = scenario("against", [car(30, heading=math.pi)], edges=KERBS, lanes=LANES)
    words = ["--policy", "expert", "--set", GOAL, "--output", tmp_path / "out"]
    with chdir(tmp_path):
        output_of("evaluate", write_records(tmp_path / "a.tfrecord", against), *words)
    with serving(tmp_path / "out") as server, watched_page(server.url, browser) as page:
        expect(page.locator("#rows")).to_contain_text("scores 0 for driving against a lane")
        expect(caption(page)).to_contain_text("success, but it scores 0")
        expect(page.locator(".causes")).to_contain_text("driving_direction is 0.00")
        page.get_by_role("button", name="Go to the failure").click()
        expect(page.locator("output")).to_have_text(re.compile(r"0\.[23] s"))


def test_the_reports_failures_work_by_keyboard_and_back_and_its_weakest_tag_is_marked(
    blind, browser
):
    address = (blind / "evaluate/report.html").as_uri()
    with watched_page(address, browser) as page:
        expect(page.locator("tr.weakest")).to_have_text(re.compile(r"left weakest\s*1\s*0\.0%"))
        rows = page.locator("[data-name=failure] tbody tr")
        rows.first.focus()
        for key in ("ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(rows.nth(1)).to_have_attribute("aria-current", "true")
        page.keyboard.press("Shift+Tab")
        expect(page.locator("tr:focus")).to_have_count(0)
        rows.nth(1).focus()
        for key in ("Tab", "Tab"):
            page.keyboard.press(key)
        expect(page.locator("button.play").first).to_be_focused()
        page.go_back()
        expect(rows.first).to_have_attribute("aria-current", "true")
        page.goto(f"{address}#failure=99")
        expect(page.get_by_role("alert")).to_contain_text("does not have")
        expect(page.locator("[data-name=failure] .player")).to_be_hidden()


def test_the_viewer_works_by_keyboard(page):
    page.get_by_role("button", name="straight").press("Enter")
    expect(page.get_by_role("button", name="straight", pressed=True)).to_be_focused()
    page.locator("#rows tr").first.press("End")
    page.keyboard.press("Space")
    expect(page.locator("#rows tr").last).to_have_attribute("aria-current", "true")
    expect(page.locator("#player")).to_have_attribute("aria-busy", "false")
    page.keyboard.press("Tab")
    expect(page.locator("canvas").first).to_be_focused()
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_label("Follow")).not_to_be_checked()
