import numpy as np
import pytest
from typer.testing import CliRunner

from milemark import MilemarkError
from milemark.base.tables import write_table
from milemark.cli.main import app
from milemark.metrics.comparison import Evaluation, compare, differences
from milemark.metrics.record import Record
from milemark.runner.sweeps import Trial, ranking
from support.evaluations import evaluation, failing, trials


def test_a_driver_differs_from_itself_by_zero_in_whatever_order_its_rows_are():
    a = failing(9)
    comparison = compare(a, a._replace(rows=a.rows[::-1]))
    tables = [*comparison["modes"].values(), *comparison["tags"].values()]
    found = [own for table in tables for own in table.values() if own["agents"]]
    assert {(own["difference"], own["verdict"]) for own in found} == {(0, "unclear")}
    assert all(own["interval"][0] < 0 < own["interval"][1] for own in found)
    assert comparison["changed"] == []


def test_intervals_cover_a_known_difference_95_times_in_100():
    """Scenes differ in size, and in how much the second driver gains there: 0.1 on average."""
    random, count = np.random.default_rng(0), 1000
    scenes = np.repeat(np.arange(100), random.integers(1, 12, 100))
    gain = random.choice([-0.1, 0.3], (100, count))[scenes]
    luck = random.random((len(scenes), count))
    first, second = (luck < 0.6).astype(float), (luck < 0.6 + gain).astype(float)
    found = differences(first, second, scenes, tuple(map(str, range(count))))
    covered = np.mean([own["interval"][0] <= 0.1 <= own["interval"][1] for own in found.values()])
    assert covered == pytest.approx(0.965, abs=0.025)


@pytest.mark.parametrize(("mended", "verdict"), [(1, "unclear"), (5, "unclear"), (6, "better")])
def test_it_takes_six_scenes_to_be_better(mended, verdict):
    figures = compare(failing(mended), failing(0))["modes"]["log_replay"]
    assert figures["success"]["difference"] == pytest.approx(mended / 120)
    assert (figures["success"]["verdict"], figures["at_fault_collision"]["verdict"]) == (
        verdict,
    ) * 2


def test_only_the_scenes_that_both_have_count_and_tags_and_tracks_show_where_it_changed():
    comparison = compare(failing(30), failing(8, first_scene=30))
    assert (comparison["scenes"], comparison["agents"], comparison["a"]["scenes"]) == (10, 30, 40)
    left, straight = (comparison["tags"][tag]["success"] for tag in ("left", "straight"))
    assert (left["a"], left["b"], left["verdict"], straight["difference"]) == (1, 0.2, "worse", 0)
    assert [own["track"] for own in comparison["changed"]] == [f"s{n}/0" for n in range(30, 38)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (failing(0, first_scene=40), "no agent .* in common"),
        (failing(0, goal=True), "goal task"),
        (failing(0, record=Record({"sim.start_step": 70})), r"sim\.start_step is 0 .* and 70"),
        (failing(0, record=Record({"sim.on_contact": "ignore"})), r"sim\.on_contact"),
    ],
)
def test_what_cannot_be_compared_is_refused(other, message):
    with pytest.raises(MilemarkError, match=message):
        compare(failing(0), other)


def test_rows_without_a_record_compare_with_a_note(tmp_path):
    write_table(tmp_path / "old", failing(9).rows)
    comparison = compare(Evaluation.read(tmp_path / "old"), failing(0, record=trials()))
    assert comparison["modes"]["log_replay"]["success"]["verdict"] == "better"
    assert (comparison["trials"], "older release" in comparison["notes"][0]) == ({}, True)


def test_one_crowded_scene_does_not_hide_a_gain_in_all_of_them():
    scenes = np.repeat(np.arange(10), [30, *[3] * 9])
    found = differences(np.zeros((57, 1)), np.ones((57, 1)), scenes, ("success",))
    assert found["success"]["verdict"] == "better"


def test_a_careful_driver_does_not_creep_beside_a_racer():
    racer, careful = (failing(0, record=own) for own in (trials(0, 12_000, 30), trials()))
    assert (
        compare(racer, careful)["trials"]["endurance.incidents_per_100_km"]["verdict"] == "better"
    )


def test_a_slice_is_compared_only_where_agents_drive_alone():
    comparison = compare(failing(0), failing(0, record=Record(slice={"evaluate.tracks": ["s0/0"]})))
    assert list(comparison["modes"]) == ["log_replay"]
    assert "evaluate.tracks" in comparison["notes"][0]


@pytest.mark.parametrize(
    ("a", "b", "said"),
    [
        (failing(1, of=3), failing(1, of=3), ""),
        (failing(2, of=3), failing(1, of=3), ""),
        (failing(1, of=3), failing(2, of=3), "newly failing in log replay: s1/0"),
        (evaluation([[True], [False]]), evaluation([[False], [True]]), "s0/0"),
        (evaluation([[False]] * 20 + [[True]]), evaluation([[True]] * 20 + [[False]]), ""),
        (failing(0), failing(0, score=0.9), "log_replay.score is 0.900 against 1.000"),
        (failing(0, record=trials()), failing(0, record=trials(hits=9)), "braking.hits is 0.300"),
    ],
)
def test_fail_if_worse_gives_an_exit_code_and_the_reason(tmp_path, a, b, said):
    words = ["compare", str(tmp_path / "a"), str(tmp_path / "b")]
    a.record.write(tmp_path / "a", a.rows)
    b.record.write(tmp_path / "b", b.rows)
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    result = CliRunner().invoke(app, [*words, "--fail-if-worse"], catch_exceptions=False)
    assert (result.exit_code, said in result.stderr) == (bool(said), True)


def test_a_sweep_ranks_a_trial_that_is_one_agent_behind_level_with_the_best():
    trials = [Trial([f"seed={n}"], "run", 1 - n / 120, None, failing(n)) for n in (20, 1, 0)]
    rows = ranking([Trial(["bad"], error="no"), *trials], "self_play.success", lowest_first=False)
    assert [(row["overrides"], row["rank"]) for row in rows] == [
        ("seed=0", 1),
        ("seed=1", 1),
        ("seed=20", 3),
        ("bad", None),
    ]
    assert "no clear difference" in rows[1]["against the first"]
