import shutil
import sys

import numpy as np
import pytest

from milemark.pipeline import filtering
from milemark.pipeline.cache import featurising, plan, reading
from milemark.readers.formats import Formats
from milemark.store.scenes import SceneStore
from support.logs import KERBS, car, scenario, street
from support.protos import write_records
from support.real_data import ROOT
from support.stages import Pipeline, contents, count, rewrite


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are decoded, with shards of at most three files."""
    names, original = [], Formats.open_scenes
    monkeypatch.setattr(
        Formats,
        "open_scenes",
        lambda self, log, *rest: names.append(log.path.name) or original(self, log, *rest),
    )
    monkeypatch.setattr(plan, "BUCKET_BYTES", 3.5 * street("00").ByteSize())
    return names


def corpus(folder, numbers, scenes=1):
    for number in numbers:
        write_records(
            folder / f"{number}.tfrecord", *(street(f"{number}{'x' * k}") for k in range(scenes))
        )
    return folder


def test_adding_a_file_reads_only_that_and_gives_a_fresh_runs_output(tmp_path, opened):
    run = Pipeline(tmp_path / "w", [corpus(tmp_path / "logs", range(20))]).run("cache")
    assert len(opened) == len(set(opened)) == 20
    for number in range(20, 24):
        opened.clear()
        corpus(tmp_path / "logs", [number])
        run.run("cache")
        assert opened == [f"{number}.tfrecord"]
    assert contents(run.outputs) == contents(
        Pipeline(tmp_path / "fresh", [tmp_path / "logs"]).run("cache").outputs
    )


@pytest.fixture
def worked_on(monkeypatch):
    """The ids of the scenes whose features are built, and of those that the filter judges."""

    def noted(module, name):
        ids, work = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda ref, *rest: ids.append(ref.id) or work(ref, *rest))
        return ids

    return noted(featurising, "_build_scene"), noted(filtering, "_judge")


def test_features_and_the_filter_run_for_added_logs_alone(tmp_path, opened, worked_on):
    run = Pipeline(tmp_path / "w", [corpus(tmp_path / "logs", range(8))]).run("filter")
    for ids in worked_on:
        assert len(ids) == 8
        ids.clear()
    corpus(tmp_path / "logs", [8, 9])
    run.run("filter")
    assert [sorted(ids) for ids in worked_on] == [["8", "9"]] * 2
    fresh = Pipeline(tmp_path / "fresh", [tmp_path / "logs"]).run("filter")
    assert contents(run.outputs) == contents(fresh.outputs)


def test_the_filter_judges_again_after_a_new_rule_a_new_log_or_damage(tmp_path, worked_on):
    logs, (_, judged) = corpus(tmp_path / "logs", range(3)), worked_on

    def judged_by(*settings):
        judged.clear()
        run = Pipeline(tmp_path / "w", [logs], settings=settings).run("filter")
        return len(judged), run

    assert judged_by()[0] == 3
    assert judged_by("filter.validation_share=0.5")[0] == 0
    write_records(logs / "0.tfrecord", scenario("0", [car(speed=7)]))
    assert judged_by()[0] == 1
    number, run = judged_by("filter.max_speed=50")
    assert number == 3
    (memo,) = run.workspace.memo("filter").iterdir()
    memo.write_bytes(memo.read_bytes()[:5000])
    assert judged_by()[0] == 3


def test_a_file_whose_earlier_shard_is_damaged_is_read_again(tmp_path, opened):
    run = Pipeline(tmp_path / "w", [corpus(tmp_path / "logs", [0])]).run("cache")
    for shard in run.workspace.work.glob("*.shard"):
        rewrite(shard, b"damaged")
    corpus(tmp_path / "logs", [1])
    assert run.run("cache").counts["cache"]["scene"] == count(2, 2)
    assert sorted(opened) == ["0.tfrecord", "0.tfrecord", "1.tfrecord"]


def test_an_interrupted_cache_goes_on_where_it_stopped(tmp_path, opened, monkeypatch):
    run, facts = Pipeline(tmp_path / "w", [corpus(tmp_path / "logs", range(20))]), reading.facts_of

    def interrupt(scene):
        if len(opened) == 15:
            raise KeyboardInterrupt
        return facts(scene)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reading, "facts_of", interrupt)
        run.run("cache")
    assert not (run.outputs / "cache").exists()
    opened.clear()
    assert run.run("cache").counts["cache"]["scene"] == count(20, 20)
    assert 6 <= len(opened) <= 8


def test_a_limit_decodes_only_its_scenes_and_counts_the_rest(tmp_path, opened):
    logs, held = corpus(tmp_path / "logs", range(6), scenes=3), corpus(tmp_path / "held", [9])
    counts = (
        Pipeline(tmp_path / "w", [logs], [held], ["cache.limit=4"]).run("cache").counts["cache"]
    )
    assert len(opened) == 3
    assert counts["file"] == count(7, 3, {"not_sampled": 4})
    assert counts["scene"] == count(7, 5, {"not_sampled": 2})


def test_scenes_that_share_a_moving_stretch_form_a_group_and_parked_cars_join_none(tmp_path):
    parked = car(0, 50, speed=0, steps=41)

    def window(name, start, y=0):
        return scenario(
            name, [car(start, y, steps=41), parked], edges=[[(start, -9), (start + 7, -9)]]
        )

    scenes = [
        window("c", 0),
        window("b", 20),
        window("d", 40),
        window("a", 0, y=0.3),
        window("e", 90),
    ]
    run = Pipeline(tmp_path / "w", [write_records(tmp_path / "a.tfrecord", *scenes)]).run("cache")
    assert SceneStore(run.outputs / "cache/scenes").index["group"].to_pylist() == [
        "a",
        "b",
        "b",
        "b",
        "e",
    ]


def test_a_scene_moved_4000_km_scores_the_same(tmp_path):
    scores = []
    for shift in (np.zeros(2), np.array([664_123.456, 3_999_876.543])):
        movers = [car(*shift), car(*(shift + np.array([5, 4])), heading=0.05, speed=7)]
        logs = write_records(
            tmp_path / f"{shift[0]}.tfrecord", scenario("s", movers, edges=np.array(KERBS) + shift)
        )
        scores.append(
            Pipeline(tmp_path / f"w{shift[0]}", [logs]).run().summaries["evaluate"].metrics
        )
    names = [n for n in scores[0] if n.count(".") == 2 and "shield" not in n]  # not the policy's
    baselines = [{name: s[name] for name in names} for s in scores]
    assert len(baselines[0]) > 30
    assert baselines[1] == pytest.approx(baselines[0], abs=2e-3)


def test_the_documented_reader_feeds_the_whole_pipeline(tmp_path, monkeypatch):
    (tmp_path / "logs").mkdir()
    rows = "".join(f"van,{step},{step},0,0,10\n" for step in range(30))
    (tmp_path / "logs/a.tracks.csv").write_text("agent,step,x,y,heading,speed\n" + rows)
    (tmp_path / "logs/b.tracks.csv").write_text("agent,step\nvan,0\n")
    run = Pipeline(tmp_path / "w", [tmp_path / "logs"], settings=["cache.readers=[csv_reader]"])
    shutil.copy(ROOT / "examples/csv_reader.py", tmp_path / "w")
    monkeypatch.chdir(tmp_path / "w")
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert run.run().counts["cache"]["scene"] == count(2, 1, failed={"malformed": 1})
    assert (
        "row 1 lacks the columns x, y, heading, speed" in run.summaries["cache"].failures[0].detail
    )
    assert "(csv_reader.py, line" in run.summaries["cache"].failures[0].detail
    assert run.summaries["evaluate"].metrics["expert.self_play.success"] == 1
