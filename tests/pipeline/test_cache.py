import os
import shutil

import pytest

from milemark import MilemarkError
from milemark.pipeline import filtering, rollout, scene_memo, scoring
from milemark.pipeline.cache import reading, stage
from milemark.store.scenes import SceneStore
from milemark.store.selection import read_selection
from support.logs import car, json_scene, scenario, street
from support.protos import record, write_records
from support.stages import Pipeline, contents, count


def test_a_duplicate_is_the_same_id_and_tracks_in_any_format_and_the_validation_copy_stays(
    tmp_path,
):
    write_records(tmp_path / "t/a.tfrecord", scenario("same", [car(0.004)]), street("other"))
    (tmp_path / "v").mkdir()
    (tmp_path / "v/b.json").write_text(json_scene("same", [car(0.011)]))
    run = Pipeline(tmp_path / "w", [tmp_path / "t"], [tmp_path / "v"]).run("cache")
    fates = {
        row.parent: (row.reason, row.detail)
        for row in run.rows("cache", "scene")
        if row.id == "same"
    }
    assert fates["b.json"][0] is None
    assert fates["a.tfrecord"] == ("duplicate", "record 0 of a.tfrecord repeats record 0 of b.json")


def test_the_same_id_with_other_tracks_is_kept_under_a_suffix(tmp_path):
    versions = [
        scenario("x", [car(0)]),
        scenario("x", [car(0.02)]),
        scenario("x", [car(invalid=[3])]),
    ]
    logs = write_records(tmp_path / "a.tfrecord", *versions, versions[1], street("y"))
    run = Pipeline(tmp_path / "w", [logs]).run("filter")
    assert run.counts["cache"]["scene"] == count(5, 4, {"duplicate": 1})
    *same, _ = read_selection(run.outputs / "filter/selection.parquet")
    assert [row.scene[:2] for row in same] == ["x", "x~", "x~"]


def test_a_training_scene_of_a_validation_recording_is_not_trained_on(tmp_path):
    reuses_the_id = street("y")
    reuses_the_id.id = b"x"
    train = write_records(tmp_path / "t.tfrecord", scenario("moved", [car(1)]), reuses_the_id)
    validation = write_records(tmp_path / "v.tfrecord", scenario("x", [car(0)]))
    run = Pipeline(tmp_path / "w", [train], [validation]).run("rollout")
    assert run.counts["filter"]["scene"] == count(3, 2, {"overlaps_validation": 1})
    (taught,) = {row.parent for row in run.rows("rollout", "track") if not row.reason}
    assert taught.startswith("x~")


def test_a_validation_folder_inside_the_source_counts_once_and_equal_names_stay_apart(tmp_path):
    for folder, name in (("a", "a"), ("a/held", "b"), ("c", "c")):
        write_records(tmp_path / folder / "log.tfrecord", street(name))
    run = Pipeline(tmp_path / "w", [tmp_path / "a", tmp_path / "c"], [tmp_path / "a/held"]).run(
        "filter"
    )
    assert (
        len({row.id for row in run.rows("survey", "file")})
        == run.counts["survey"]["file"]["in"]
        == 3
    )
    splits = {
        row.scene: row.split for row in read_selection(run.outputs / "filter/selection.parquet")
    }
    assert splits == {"a": "train", "b": "validation", "c": "train"}


@pytest.mark.parametrize(
    ("validation", "complaint"),
    [
        (b"just text", "validation sources hold no usable scene"),
        (record(scenario("v", [car(speed=0)])), "validation sources hold no controlled agent"),
        (record(street("a")), "no track to train on"),
    ],
    ids=["no scene", "nobody drives", "it is the training data"],
)
def test_a_side_that_ends_up_empty_is_an_error(tmp_path, validation, complaint):
    (tmp_path / "v").write_bytes(validation)
    run = Pipeline(
        tmp_path / "w", [write_records(tmp_path / "a.tfrecord", street("a"))], [tmp_path / "v"]
    )
    with pytest.raises(MilemarkError, match=complaint):
        run.run()


@pytest.mark.parametrize(
    ("good", "bad", "passes"), [(1, 1, True), (18, 2, True), (17, 2, False), (0, 1, False)]
)
def test_too_many_failures_stop_the_cache(tmp_path, good, bad, passes):
    write_records(tmp_path / "logs/a.tfrecord", *(street(str(i)) for i in range(good)), b"\xff")
    for number in range(bad - 1):
        (tmp_path / f"logs/{number}.json").touch()
    run = Pipeline(tmp_path / "w", [tmp_path / "logs"])
    if passes:
        assert run.run("cache").counts["cache"]["scene"]["kept"] == good
    else:
        with pytest.raises(
            MilemarkError, match=r"(?s)(cache.max_failed_share is 0.1|no usable scene).*a\.tfrecord"
        ):
            run.run("cache")


def test_unrelated_special_and_unreadable_files_are_counted(tmp_path):
    logs = write_records(tmp_path / "logs/a.tfrecord", street("a")).parent
    for name in (
        "valid_files.json",
        "README.md",
        ".DS_Store",
        "a.tfrecord.md5",
        os.fsdecode(b"caf\xe9.txt"),
    ):
        (logs / name).write_text("{}")
    (logs / ".gitkeep").touch()
    os.mkfifo(logs / "pipe")
    (logs / "gone.json").symlink_to("nowhere")
    counts = Pipeline(tmp_path / "w", [logs]).run("cache").counts
    assert counts["survey"]["file"] == count(9, 7, {"not_a_log": 1}, {"unreadable": 1})
    assert counts["cache"]["file"] == count(7, 1, {"not_a_log": 6})


def test_a_file_that_changes_after_the_survey_is_not_cached_under_its_old_hash(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", street("a"))
    run = Pipeline(tmp_path / "w", [logs]).run("survey")
    before = logs.stat()
    write_records(logs, street("b"))
    os.utime(logs, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(MilemarkError, match="changed"):
        run.run_stage("cache")
    assert [ref.id for ref in SceneStore(run.run("cache").outputs / "cache/scenes")] == ["b"]


def test_sampling_limits_count_the_rest(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", *(street(f"t{i}") for i in range(3)))
    held = write_records(tmp_path / "b.tfrecord", *(street(f"v{i}") for i in range(3)))
    limits = ["rollout.max_episodes=7", "evaluate.max_scenes=2"]
    counts = Pipeline(tmp_path / "w", [logs], [held], limits).run().counts
    assert counts["rollout"]["track"] == count(12, 3, {"held_out": 6, "not_sampled": 3})
    assert counts["rollout"]["episode"] == count(6, 6)
    assert counts["evaluate"]["scene"] == count(6, 2, {"training_split": 3, "not_sampled": 1})


def test_outputs_do_not_depend_on_the_workers_or_on_where_the_logs_live(
    tmp_path, monkeypatch, demo_folder
):
    for module, name, value in [
        (stage, "BYTES_PER_WORKER", 1),
        (reading, "PART_BYTES", 500_000),
        (filtering, "SCENES_PER_WORKER", 1),
        (scene_memo, "SCENES_PER_TASK", 3),
        (rollout, "EPISODES_PER_WORKER", 1),
        (rollout, "SCENES_PER_SHARD", 4),
        (scoring, "SCENES_PER_WORKER", 1),
        (scoring, "SCENES_PER_TASK", 1),
    ]:
        monkeypatch.setattr(module, name, value)
    moved = shutil.copytree(demo_folder, tmp_path / "données d'été")
    outputs = []
    for workers, logs in (("1", demo_folder), ("2", moved)):
        monkeypatch.setenv("MILEMARK_WORKERS", workers)
        outputs.append(contents(Pipeline(tmp_path / workers, [logs]).run().outputs))
    assert outputs[0] == outputs[1]
