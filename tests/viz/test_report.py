from support.browser import open_page
from support.logs import street
from support.protos import write_records
from support.stages import Pipeline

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
            "pursuit",
        ):
            assert words in text
        place = """seconds => {
            const picture = document.querySelector('figure svg');
            picture.pauseAnimations();
            picture.setCurrentTime(seconds);
            return picture.querySelector('g g g path').getBoundingClientRect().x;
        }"""
        assert page.evaluate(place, 1.0) > page.evaluate(place, 0.0) + 10
