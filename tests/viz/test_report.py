from playwright.sync_api import expect

from milemark.ledger.reasons import Reason
from milemark.viz.labels import REASON_WORDS
from milemark.viz.report import chart_of
from support.browser import drawn, watched_page
from support.logs import KERBS, car, scenario, street
from support.protos import write_records
from support.stages import GOAL, Pipeline

MARKUP = "<img src=x onerror=document.title='broken'></script>"


def test_the_page_works_alone_in_a_browser_plays_each_failure_and_shows_text_as_text(tmp_path):
    movers = [car(y=y, steps=41) for y in (-3, 2, 7)]
    for mover in movers:
        mover.position[1:, 0] += 500  # out of any driver's reach
    name = f"{MARKUP.partition('</')[0]}.tfrecord"
    write_records(tmp_path / "logs" / name, scenario(MARKUP, movers, edges=KERBS), b"\xff")
    settings = [GOAL, "evaluate.report_failures=2", "filter.max_speed=1e4"]
    run = Pipeline(
        tmp_path / "w", [tmp_path / "logs"], settings=[*settings, "filter.max_acceleration=1e6"]
    ).run()
    with watched_page((run.outputs / "evaluate/report.html").as_uri()) as page:
        text = page.inner_text("body")
        assert (page.title(), page.locator("img").count()) == ("Milemark report", 0)
        assert text.count(MARKUP) == 3  # two failures, and the player's caption
        for words in ("not held out", "breaks its format's rules", "cloning.loss", "The worst 2"):
            assert words in text
        second = page.locator(".failures tbody tr").last
        second.click()
        agent = second.inner_text().split("\n")[0].rpartition("/")[2]
        expect(page.locator(".caption").first).to_contain_text(f"vehicle {agent} in")
        page.get_by_role("button", name="Pause").click()
        pictures = set()
        for step in ("0", "9"):
            page.get_by_label("Step").fill(step)
            pictures.add(drawn(page))
        assert len(pictures) == 2
        page.wait_for_url("**/*failure=2&step=9*")


def test_every_reason_has_words():
    assert REASON_WORDS.keys() == set(Reason)


def test_a_curves_axes_end_at_round_numbers():
    chart = chart_of([(1e5, 0.13), (2e5, None), (3.5e5, 0.4)])
    assert [label for _, label in chart.x_ticks] == ["0", "100k", "200k", "300k", "400k"]
    assert chart.y_ticks == [(100, "0.1"), *chart.y_ticks[1:3], (0, "0.4")]
    assert chart.line == "50.0,90.0 175.0,0.0"


def report_of(run):
    return (run.outputs / "evaluate/report.html").read_text()


def test_a_route_run_leads_with_success_braking_and_endurance_beside_the_baselines(route_run):
    headlines = report_of(route_run).partition("<h2>")[0]
    for words in ("The route task", "expert 100.0%", "of 1 fail", "per incident"):
        assert words in headlines
    for words in ("lattice 0, idm 0, blind 1", "The shield overruled", "<b>unshielded</b>"):
        assert words in headlines
    for words in ("It reads its own speed", "At least 70%", "By manoeuvre", "Its heading changes"):
        assert words in report_of(route_run)
    assert "Routes: 2 on lanes, 0 partly, 0 not at all" in report_of(route_run)


def test_a_run_on_bare_maps_shows_endurance_and_no_success(map_run):
    page = report_of(map_run)
    assert "Endurance, km per incident" in page
    assert "25% of the lane length is left out" in page
    assert "success</b>" not in page


def test_a_goal_run_shows_its_own_baselines_and_no_route_scores(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", street("a"))
    page = report_of(Pipeline(tmp_path / "w", [logs], settings=[GOAL]).run())
    for words in ("The goal task", "pursuit", "constant-velocity", "mean arrival delay (s)"):
        assert words in page
    for words in ("Braking test", "Endurance", "blind"):
        assert words not in page
