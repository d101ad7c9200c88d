from support.browser import open_page
from support.logs import street
from support.protos import write_records
from support.stages import GOAL, Pipeline

MARKUP = "<img src=x onerror=document.title='broken'>"


def test_the_page_works_alone_in_a_browser_moves_and_shows_text_as_text(tmp_path):
    write_records(tmp_path / "logs" / f"{MARKUP}.tfrecord", street(MARKUP), b"\xff")
    run = Pipeline(tmp_path / "w", [tmp_path / "logs"]).run()
    with open_page((run.outputs / "evaluate/report.html").as_uri()) as page:
        text = page.inner_text("body")
        assert (page.title(), page.locator("img, script, link").count()) == ("Milemark report", 0)
        assert text.count(MARKUP) >= 2
        for words in (
            "not held out",
            "Funnel",
            "malformed",
            "unavailable",
            "cloning.loss",
            "valid share",
            "blind",
        ):
            assert words in text
        place = """seconds => {
            const picture = document.querySelector('figure svg');
            picture.pauseAnimations();
            picture.setCurrentTime(seconds);
            return picture.querySelector('g g g path').getBoundingClientRect().x;
        }"""
        assert page.evaluate(place, 1.0) > page.evaluate(place, 0.0) + 10


def report_of(run):
    return (run.outputs / "evaluate/report.html").read_text()


def test_a_route_run_leads_with_success_braking_and_endurance_beside_the_baselines(route_run):
    headlines = report_of(route_run).partition("<h2>")[0]
    for words in ("The route task", "expert 100.0%", "of 1 hit", "idm 0, blind 1", "per incident"):
        assert words in headlines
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
