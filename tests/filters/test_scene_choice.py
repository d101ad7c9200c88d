import pyarrow as pa
import pytest

from milemark import MilemarkError
from milemark.filters.config import SceneChoice
from milemark.filters.scenes import not_selected
from support.logs import street
from support.protos import write_records
from support.stages import Pipeline, count


def index(scenes=100):
    rows = [
        {
            "id": f"s{i}",
            "group": f"s{i}",
            "validation": False,
            "tags": ["turn"] * (i % 2) + ["rain"] * (i % 5 == 0),
        }
        | {
            "location": "boston" if i < 30 else "vegas",
            "ego_displacement": float(i),
            "lights": i // 90,
            "future_steps": 80,
        }
        for i in range(scenes)
    ]
    return pa.Table.from_pylist(rows)


@pytest.mark.parametrize(
    ("choice", "kept", "reason"),
    [
        ({"tags": ("turn", "rain")}, 60, "tag_not_chosen"),
        ({"locations": ("boston",)}, 30, "location_not_chosen"),
        ({"ids": ("s1", "s7", "nobody")}, 2, "id_not_chosen"),
        ({"min_ego_displacement": 75}, 25, "ego_too_still"),
        ({"lights": "with"}, 10, "lights_not_chosen"),
        ({"lights": "without"}, 90, "lights_not_chosen"),
        ({"count": 1}, 1, "not_sampled"),
        ({"share": 0.25, "count": 40}, 25, "not_sampled"),
    ],
)
def test_each_setting_selects_with_its_reason(choice, kept, reason):
    losses = not_selected(index(), SceneChoice(**choice))
    assert (100 - len(losses), {loss.reason for loss in losses.values()}) == (kept, {reason})


def test_a_count_is_taken_of_what_the_rules_leave_and_a_larger_one_holds_the_smaller():
    few, many = (
        set(range(100)) - not_selected(index(), SceneChoice(locations=("boston",), count=n)).keys()
        for n in (5, 20)
    )
    assert len(few) == 5
    assert few < many < set(range(30))
    assert few != set(range(5))


def test_a_name_that_matches_nothing_is_reported_and_selecting_nothing_is_an_error(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", street("first"), street("second"))
    run = Pipeline(tmp_path / "w", [logs], settings=["filter.scenes.ids=[first, secnd]"]).run(
        "filter"
    )
    assert run.counts["filter"]["scene"] == count(2, 1, {"id_not_chosen": 1})
    assert run.counts["filter"]["track"]["in"] == 4
    assert run.summaries["filter"].notes == [
        "No scene matches secnd in filter.scenes.ids. Did you mean second?"
    ]
    with pytest.raises(
        MilemarkError, match=r"(?s)kept 0 of 2 scenes.*No scene matches rain.*filter\.scenes\.tags"
    ):
        Pipeline(tmp_path / "x", [logs], settings=["filter.scenes.tags=[rain]"]).run("filter")
