import numpy as np
import pytest

from milemark import MilemarkError
from milemark.metrics.comparison import compare, differences
from milemark.runner.ranking import Trial, ranking
from support.evaluations import failing


def test_a_driver_differs_from_itself_by_zero_in_whatever_order_its_rows_are():
    a = failing(9)
    comparison = compare(a, a._replace(rows=a.rows[::-1]))
    tables = [*comparison["modes"].values(), *comparison["tags"].values()]
    found = [own for table in tables for own in table.values() if own["agents"]]
    assert {(own["difference"], *own["interval"], own["verdict"]) for own in found} == {
        (0, 0, 0, "unclear")
    }
    assert comparison["changed"] == []


def test_intervals_cover_a_known_difference_95_times_in_100():
    """Scenes differ in size, and in how much the second driver gains there: 0.1 on average."""
    random, trials = np.random.default_rng(0), 1000
    scenes = np.repeat(np.arange(100), random.integers(1, 12, 100))
    gain = random.choice([-0.1, 0.3], (100, trials))[scenes]
    luck = random.random((len(scenes), trials))
    first, second = (luck < 0.6).astype(float), (luck < 0.6 + gain).astype(float)
    found = differences(first, second, scenes, tuple(map(str, range(trials))))
    covered = np.mean([own["interval"][0] <= 0.1 <= own["interval"][1] for own in found.values()])
    assert covered == pytest.approx(0.95, abs=0.02)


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
    [(failing(0, first_scene=40), "no agent .* in common"), (failing(0, goal=True), "goal task")],
)
def test_what_cannot_be_compared_is_refused(other, message):
    with pytest.raises(MilemarkError, match=message):
        compare(failing(0), other)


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
