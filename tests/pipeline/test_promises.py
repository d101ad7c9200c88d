"""Counts add up. Nothing hangs or succeeds on nothing. Padding is never data."""

import json
from collections import Counter

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milemark import MilemarkError
from milemark.base.files import remove_tree
from milemark.ledger.accounting import BalanceError, audit
from milemark.store.episodes import Episodes, EpisodeStore, EpisodeWriter, encode_episodes
from support.logs import KERBS, car, json_scene, scenario, street
from support.protos import record, write_records
from support.stages import GOAL, Pipeline, contents, count, rewrite


@pytest.mark.parametrize("task", ["sim.task=route", GOAL])
def test_a_scene_with_only_the_ego_is_cached_and_driven(tmp_path, task):
    logs = write_records(tmp_path / "ego.tfrecord", scenario("alone", [car(speed=9)]))
    run = Pipeline(tmp_path / "w", [logs], settings=[task, "rollout.noise=0"]).run()
    assert run.counts["cache"]["scene"] == run.counts["evaluate"]["track"] == count(1, 1)
    # It arrives at tick 28 and its log ends at 30: ten decisions, in each of two episodes.
    assert run.counts["rollout"]["step"] == run.counts["train"]["step"] == count(20, 20)
    scores = json.loads((run.outputs / "evaluate/scores.json").read_text())
    assert (scores["held_out"], scores["baselines"]["expert"]["self_play"]["success"]) == (False, 1)


RECORDS = st.lists(
    st.sampled_from(["good", "no agents", "duplicate", "corrupt", "garbage"]),
    min_size=1,
    max_size=4,
)
OTHERS = st.sampled_from(["json", "cut json", "empty", "text", "same file"])


def write_mix(folder, files):
    """Returns what the cache should count, worked out while writing."""
    scenes, file_fates, tracks = Counter(kept=1), Counter(kept=1), 4
    first = write_records(folder / "first.tfrecord", street("first"))
    for number, file in enumerate(files):
        if isinstance(file, tuple):
            kinds, cut = file
            content = b""
            for place, kind in enumerate(kinds):
                good = record(street(f"{number}-{place}"))
                part, fate = {
                    "good": (good, "kept"),
                    "no agents": (record(scenario(f"{number}-{place}", [])), "kept"),
                    "duplicate": (record(street("first", fill=7.0)), "duplicate"),
                    "corrupt": (good[:99] + b"?!" + good[101:], "bad_checksum"),
                    "garbage": (record(b"\x12\x7f"), "malformed"),
                }[kind]
                content, tracks = content + part, tracks + 4 * (kind == "good")
                scenes[fate] += 1
            (folder / f"{number}.tfrecord").write_bytes(content + good[:cut])
            scenes["truncated"] += bool(cut)
            file_fates["kept"] += 1
            continue
        text = json_scene(f"j{number}", [car(speed=3 + number)], edges=KERBS).encode()
        suffix, content, file_fate, scene_fate = {
            "json": ("json", text, "kept", "kept"),
            "cut json": ("json", text[:900], "truncated", None),
            "empty": ("tfrecord", b"", "empty_file", None),
            "text": ("txt", b"notes", "not_a_log", None),
            "same file": ("tfrecord", first.read_bytes(), "kept", "duplicate"),
        }[file]
        (folder / f"{number}.{suffix}").write_bytes(content)
        file_fates[file_fate] += 1
        scenes[scene_fate] += scene_fate is not None
        tracks += file == "json"
    return +file_fates, +scenes, tracks


def fates(unit):
    return +Counter({"kept": unit["kept"]} | unit["dropped"] | unit["failed"])


@settings(max_examples=20)
@given(files=st.lists(st.tuples(RECORDS, st.sampled_from([0, 0, 5, 300])) | OTHERS, max_size=6))
def test_counts_add_up_for_any_mix_of_good_empty_duplicate_and_broken_input(
    tmp_path_factory, files
):
    folder = tmp_path_factory.mktemp("mix")
    file_fates, scene_fates, tracks = write_mix(folder / "logs", files)
    run = Pipeline(folder / "w", [folder / "logs"], settings=["cache.max_failed_share=1"]).run()
    counts = run.counts
    assert (fates(counts["cache"]["file"]), fates(counts["cache"]["scene"])) == (
        file_fates,
        scene_fates,
    )
    assert counts["filter"]["track"]["in"] == tracks
    for stage, units in counts.items():
        for unit, balance in units.items():
            assert balance["in"] == fates(balance).total()
            if unit != "step":
                assert Counter(row.reason or "kept" for row in run.rows(stage, unit)) == fates(
                    balance
                )
    for unit, before, after in [
        ("file", "survey", "cache"),
        ("scene", "cache", "filter"),
        ("track", "filter", "rollout"),
        ("episode", "rollout", "train"),
        ("step", "rollout", "train"),
        ("scene", "filter", "evaluate"),
    ]:
        assert counts[after][unit]["in"] == counts[before][unit]["kept"]


def drop_row(name):
    def take(folder):
        table = pq.read_table(folder / name)
        (folder / name).unlink()
        pq.write_table(table.slice(1), folder / name)

    return take


def drop_steps(whole_episode):
    def take(folder):
        store = EpisodeStore(folder / "episodes")
        (shard,) = store.shards()
        steps = shard.steps.copy()
        lost = steps[0] if whole_episode else 1
        steps[0] -= lost
        rest = Episodes(
            shard.ids[whole_episode:],
            steps[whole_episode:],
            {k: v[lost:] for k, v in shard.columns.items()},
        )
        remove_tree(folder / "episodes")
        writer = EpisodeWriter(folder / "episodes", store.about)
        writer.add(encode_episodes(rest))
        writer.close()

    return take


@pytest.mark.parametrize(
    ("stage", "take", "next_stage"),
    [
        ("survey", drop_row("files.parquet"), "cache"),
        ("cache", drop_row("scenes/index.parquet"), "filter"),
        ("cache", drop_row("features/index.parquet"), None),
        ("filter", drop_row("selection.parquet"), "rollout"),
        ("rollout", drop_steps(True), "train"),
        ("rollout", drop_steps(False), "train"),
        ("train", drop_row("learned_from.parquet"), None),
        ("evaluate", drop_row("agents.parquet"), None),
    ],
)
def test_the_check_fails_when_an_item_is_taken_out_of_an_output(tmp_path, stage, take, next_stage):
    for name in "abcd":
        write_records(tmp_path / "logs" / f"{name}.tfrecord", street(name))
    run = Pipeline(tmp_path / "w", [tmp_path / "logs"]).run(stage)
    folder = run.outputs / stage
    take(folder)
    with pytest.raises(BalanceError):
        audit(
            stage, run.counts[stage], folder / "ledger.parquet", run.script(stage)["reopen"](folder)
        )
    if next_stage:
        with pytest.raises(BalanceError, match=f"counts of {next_stage} do not add up"):
            run.run_stage(next_stage)
        assert not (run.outputs / next_stage).exists()


@pytest.mark.parametrize("speed", [30, 1], ids=["controlled", "too slow to be controlled"])
def test_with_every_track_too_short_the_run_names_the_setting_and_the_longest(tmp_path, speed):
    logs = write_records(tmp_path / "a.tfrecord", scenario("a", [car(speed=speed, steps=2)]))
    run = Pipeline(tmp_path / "w", [logs])
    with pytest.raises(
        MilemarkError, match=r"(?s)kept 0 of 1 tracks.*has 2 steps and filter.min_steps is 3"
    ):
        run.run()
    assert not (run.outputs / "filter").exists()
    assert len(run.rows("filter", "track")) == 1


def test_a_track_of_exactly_min_steps_is_kept_and_shorter_ones_are_still_evaluated(tmp_path):
    movers = [car(invalid=range(20, 31)), car(y=9, invalid=range(19, 31))]
    logs = write_records(tmp_path / "a.tfrecord", scenario("a", movers))
    run = Pipeline(tmp_path / "w", [logs], settings=["filter.min_steps=20"]).run()
    assert run.counts["filter"]["track"] == count(2, 1, {"too_short": 1})
    assert run.counts["evaluate"]["track"] == count(2, 2)


def test_what_invalid_states_hold_changes_no_observation_score_or_count(tmp_path):
    results = []
    for fill in (0.0, 1e20, float("nan"), -10000.0):
        logs = tmp_path / f"logs{fill}"
        write_records(logs / "a.tfrecord", street("a", fill=fill), street("b", fill=fill))
        movers = [car(invalid=[5, 6]), car(9, 4, speed=0, invalid=range(9))]
        (logs / "c.json").write_text(json_scene("", movers, edges=KERBS, dialect="A", fill=fill))
        run = Pipeline(tmp_path / f"w{fill}", [logs]).run()
        parts = ("rollout/episodes/", "train/policy", "evaluate/agents", "evaluate/scores")
        files = {
            name: data for name, data in contents(run.outputs).items() if name.startswith(parts)
        }
        results.append((files, run.counts, run.summaries["cache"].validity))
    assert len(results[0][0]) == 5
    assert results[1:] == [results[0]] * 3


def test_a_damaged_episode_shard_stops_training(tmp_path):
    run = Pipeline(tmp_path / "w", [write_records(tmp_path / "a.tfrecord", street("a"))]).run(
        "rollout"
    )
    (shard,) = (run.outputs / "rollout/episodes").glob("*.shard")
    rewrite(shard, shard.read_bytes()[:-1])
    with pytest.raises(MilemarkError, match=f"{shard.name} is missing or damaged"):
        run.run_stage("train")
