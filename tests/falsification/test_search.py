"""The search, from Python and as a command."""

import json
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from shapely import Polygon
from typer.testing import CliRunner

import milemark
from milemark.base.hashing import tree_hash
from milemark.cli.main import app
from milemark.cli.next_steps import _found
from milemark.falsification.config import SearchConfig
from milemark.falsification.failures import groups_of
from milemark.falsification.searching import Searcher
from milemark.ledger.reasons import Reason
from milemark.pipeline import search as stage
from milemark.pipeline.driver_spec import DriverSpec
from milemark.scene import AgentKind
from milemark.viz.clips import Clips
from support.browser import serving, watched_page
from support.stages import Pipeline
from support.streets import BrakesAtTheAlarm, street, streets

ROUTE = milemark.SimConfig(task="route")


def searched_by(driver):
    worlds = [milemark.WorldSpec(scene, np.array([0])) for scene in streets(6)]
    searched = Searcher(driver, ROUTE, SearchConfig(rollouts=96)).search(worlds)
    assert {own.outcome for own in searched} == {"success"}
    return searched


def test_a_driver_that_brakes_at_the_alarm_has_no_failure():
    searched = searched_by(BrakesAtTheAlarm())
    assert [(own.rollouts, own.found) for own in searched] == [(96, {})] * 6


@pytest.mark.parametrize(
    ("bug", "name"),
    [("cyclists", "cyclist/no_braking"), ("cut_ins", "cut_in/"), ("range", "/late")],
)
def test_a_planted_bug_is_the_largest_group(bug, name):
    found = [f.failure for own in searched_by(BrakesAtTheAlarm(bug)) for f in own.found.values()]
    largest = groups_of(found)[0]
    assert name in largest["group"]
    assert largest["failed"] >= 3
    if bug == "range":
        assert 5 < largest["median_braking_distance"] < 9


def test_a_crash_that_does_not_replay_is_thrown_out():
    class CarelessInCrowds(BrakesAtTheAlarm):
        def __call__(self, sim, obs):  # only the search's own worlds have all three spare agents
            is_crowded = len(sim.scenes[0].agents) > 2
            return sim.idm_actions(blind=True) if is_crowded else super().__call__(sim, obs)

    searched = searched_by(CarelessInCrowds())
    assert not any(own.found for own in searched)
    assert all(Reason.NOT_REPLAYED in own.crashes.values() for own in searched)


def search(folder, output, *more):
    words = ["search", str(folder / "logs"), "--policy", "blind", "--rollouts", "40"]
    result = CliRunner().invoke(app, [*words, "--output", str(folder / output), *more])
    if result.exception:
        raise result.exception
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    milemark.write([*streets(3), street("<b>crawl", 1.0)], folder / "logs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "AGENTS_PER_TASK", 1)
        patch.setenv("MILEMARK_WORKERS", "1")
        printed = json.loads(search(folder, "found", "--json").stdout)
    assert printed == json.loads((folder / "found/search.json").read_text())
    return folder


def summary_of(folder):
    return json.loads((folder / "found/search.json").read_text())


def test_the_counts_add_up(folder):
    summary = summary_of(folder)
    assert [summary[name] for name in ("egos", "passed", "searched", "failed")] == [4, 4, 3, 3]
    rollouts = summary["ledger"]["search"]["rollout"]
    assert rollouts["in"] == rollouts["kept"] + sum(rollouts["dropped"].values()) <= 3 * 40
    families = Counter(own["family"] for own in summary["results"])
    assert families == +Counter({name: own["failed"] for name, own in summary["families"].items()})
    assert rollouts["kept"] == families.total() == len(list((folder / "found/scenarios").iterdir()))
    assert len(families) >= 4


def box(agents, agent, step):
    cos, sin = np.cos(agents.heading[agent, step]), np.sin(agents.heading[agent, step])
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * agents.size[agent, :2] / 2
    return Polygon(corners @ [[cos, sin], [-sin, cos]] + agents.position[agent, step, :2])


def test_each_failure_adds_one_plausible_road_user_and_replays_from_its_file(folder, tmp_path):
    results = {own["id"]: own for own in summary_of(folder)["results"]}
    scenes = list(milemark.read(folder / "found/scenarios"))
    settings = milemark.EvaluateConfig(endurance_worlds=0)
    milemark.evaluate(scenes, "blind", settings=settings, rows=tmp_path / "rows")
    wanted = [("driver", "=", "blind"), ("mode", "=", "log_replay")]
    rows = {
        row["scene"]: row for row in pq.read_table(tmp_path / "rows", filters=wanted).to_pylist()
    }
    assert rows.keys() == results.keys()
    for scene in scenes:
        own, row, agents = results[scene.id], rows[scene.id], scene.agents
        assert (scene.derived_from, scene.ego, len(agents)) == (own["track"][:7], 0, 2)
        ending = (row["outcome"], row["step"], row["hit"], row["at_fault_collision"])
        assert ending == ("collision", own["contact_step"], f"agent {own['other']}", True)
        path = agents.position[1, agents.valid[1], :2].astype(float)
        assert agents.valid[1, : own["contact_step"] + 1].all()
        assert np.hypot(*np.diff(path, 2, axis=0).T).max() * 100 < 7
        ys = np.array([box(agents, 1, step).bounds[1::2] for step in range(len(path))])
        if agents.kind[1] == AgentKind.VEHICLE:
            assert -2.6 < ys.min() < ys.max() < 5.6
        elif agents.kind[1] == AgentKind.PEDESTRIAN:
            assert not -2.6 < path[0, 1] < 5.6


def test_a_search_that_was_stopped_resumes_with_the_same_output(folder, monkeypatch):
    monkeypatch.setattr(stage, "AGENTS_PER_TASK", 1)
    monkeypatch.setenv("MILEMARK_WORKERS", "1")
    calls, search_task = [], stage._search_task

    def stops_once(task, *rest, **options):
        calls.append(task[0].scene.id)
        if len(calls) == 3:
            raise RuntimeError("killed")
        return search_task(task, *rest, **options)

    monkeypatch.setattr(stage, "_search_task", stops_once)
    with pytest.raises(RuntimeError, match="killed"):
        search(folder, "again")
    assert "3 of those (75%) have an avoidable crash" in search(folder, "again").stdout
    assert calls == ["<b>crawl", "street0", "street1", "street1", "street2"]
    assert tree_hash(folder / "again") == tree_hash(folder / "found")


def test_workers_give_the_same_output(folder, monkeypatch):
    monkeypatch.setattr(stage, "AGENTS_PER_TASK", 1)
    monkeypatch.setenv("MILEMARK_WORKERS", "2")
    search(folder, "shared")
    assert tree_hash(folder / "shared") == tree_hash(folder / "found")


def test_it_refuses_a_used_folder_the_goal_task_and_a_driver_that_passes_nothing(folder):
    with pytest.raises(milemark.MilemarkError, match="--output needs a new folder"):
        search(folder, "found")
    with pytest.raises(milemark.MilemarkError, match="needs a driver of the route task"):
        milemark.search(streets(1), "pursuit")
    with pytest.raises(milemark.MilemarkError, match="passes none of these 1 agents"):
        milemark.search(streets(1), lambda obs: np.tile([0.0, 1.0], (len(obs.ego), 1)))


def test_a_planner_is_searched_from_python_and_so_is_a_failure():
    def coasts(obs):
        return np.zeros((len(obs.ego), 2))

    summary, failures = milemark.search(streets(1), coasts, rollouts=20)
    assert [scene.id for scene in failures] == [own["id"] for own in summary["results"]] != []
    walker = next(scene for scene in failures if scene.id.endswith("pedestrian"))
    assert milemark.search([walker, *streets(1)], coasts, rollouts=4).summary["passed"] == 1


def test_the_viewer_and_the_report_show_a_failure_beside_the_unedited_drive_and_the_escape(folder):
    with serving(folder / "found") as server, watched_page(server.url) as page:
        page.get_by_role("button", name="pedestrian: no braking").click()
        expect(page.locator("#rows tr")).to_have_count(3)
        page.locator("#rows tr").first.click()
        captions = page.locator(".caption")
        expect(captions.nth(0)).to_contain_text("edited: collision with the added pedestrian at")
        expect(captions.nth(1)).to_contain_text("unedited: success")
        expect(captions.nth(2)).to_contain_text("escape: brakes from")
    with watched_page((folder / "found/report.html").as_uri()) as page:
        expect(page.locator("body")).to_contain_text("passes 4 of the 4 agents")
        expect(page.locator(".panel:visible")).to_have_count(3)


def test_a_run_shows_a_found_failure_and_says_if_it_is_of_the_network_alone(tmp_path):
    milemark.write(streets(2), tmp_path / "logs")

    outputs = Pipeline(tmp_path / "w", [tmp_path / "logs"]).run("filter").workspace.outputs
    inputs = (outputs / "cache/scenes", outputs / "filter/selection.parquet")

    class SafeBehindItsShield(DriverSpec):
        def driver(self, device="cpu"):
            return BrakesAtTheAlarm(None if self.shield else "cyclists")

    subject = SafeBehindItsShield("blind", ROUTE, shield=True)
    summary = stage.search_sample(*inputs, subject, 1, tmp_path / "search")
    assert (summary["failed"], summary["none_behind_shield"]) == (1, True)
    (clip,) = Clips(tmp_path).sample(["found"], 5)
    assert clip["outcome"].startswith("without the shield: a cyclist")
    assert "without the shield, and none with it" in _found(tmp_path / "search")[0]
