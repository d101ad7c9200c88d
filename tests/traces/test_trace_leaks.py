"""Traces keep the promises that driving logs do. Records here come from the protobuf runtime."""

import json
import shutil

import numpy as np
import pytest

from milemark import MilemarkError
from milemark.ledger.accounting import BalanceError
from milemark.tf.episodes import export_episodes
from milemark.traces import reading
from milemark.traces.decoding import decode
from milemark.traces.step_counts import count_steps
from support.frozen import frozen_files
from support.fuzz import mutants
from support.protos import SequenceExample, record, write_records
from support.real_data import SHARED
from support.stages import Pipeline, count

LLVM_TRACES = SHARED.parent / "more-data" / "llvm-traces"


def trace(**columns):
    message = SequenceExample()
    for key, column in columns.items():
        steps = message.lists.entries.add(key=key.encode()).value.steps
        for value in column:
            lists = steps.add()
            (lists.floats if isinstance(value, float) else lists.integers).value.append(value)
    return message


def episode(number):
    return trace(x=[number, number + 1], action=[0, 1], reward=[1.0, 1.0])


def episode_written_again(number):
    """Its keys are in another order, and it has another reward."""
    return trace(reward=[0.5, 0.5], action=[0, 1], x=[number, number + 1])


def pipeline(tmp_path, sources, validation=None, settings=()):
    write_records(tmp_path / "logs/a.tfrecord", *sources)
    held = [] if validation is None else [write_records(tmp_path / "v.tfrecord", *validation)]
    return Pipeline(tmp_path / "w", [tmp_path / "logs"], held, settings, kind="traces")


def held_out(run):
    return json.loads((run.outputs / "evaluate/scores.json").read_text())["held_out"]


@pytest.mark.parametrize("copy", [episode, episode_written_again])
def test_a_record_that_is_also_in_a_validation_source_is_not_trained_on(tmp_path, copy):
    run = pipeline(tmp_path, map(episode, range(5)), map(copy, range(3, 7))).run()
    assert run.counts["filter"]["episode"] == count(9, 7, {"overlaps_validation": 2})
    assert run.counts["train"]["episode"]["kept"] == 3
    assert held_out(run) is True


def test_the_same_records_on_both_sides_leave_nothing_to_train_on(tmp_path):
    run = pipeline(tmp_path, map(episode, range(5)), map(episode, range(5)))
    with pytest.raises(MilemarkError, match=r"(?s)no episode to train on.*5 overlaps_validation"):
        run.run()


def test_copies_of_an_episode_stay_on_one_side_of_a_split_by_share(tmp_path):
    records = [*map(episode, range(30)), *map(episode_written_again, range(30))]
    run = pipeline(tmp_path, records).run("train")
    held = [row.reason == "held_out" for row in sorted(run.rows("train", "episode"), key=number)]
    assert held[:30] == held[30:]
    assert 0 < sum(held) < 60


def number(row):
    return int(row.id.rpartition("#")[2])


def test_held_out_follows_what_the_policy_file_was_trained_on(tmp_path):
    first = pipeline(tmp_path / "1", [episode(0)], [episode(1)]).run("train")
    swapped = pipeline(tmp_path / "2", [episode(1)], [episode(0)]).run("train")
    policy = swapped.outputs / "train/policy.safetensors"
    policy.unlink()
    shutil.copyfile(first.outputs / "train/policy.safetensors", policy)
    swapped.run_stage("evaluate")
    assert held_out(swapped) is False


@pytest.mark.parametrize("content", [b"", record(b"\x12\x7f")], ids=["empty", "malformed"])
def test_validation_sources_without_a_record_are_an_error(tmp_path, content):
    run = pipeline(tmp_path, map(episode, range(20)), [])
    (tmp_path / "v.tfrecord").write_bytes(content)
    with pytest.raises(MilemarkError, match="validation sources hold no usable episode"):
        run.run()


def test_the_setting_that_empties_one_side_is_named(tmp_path):
    short = trace(x=[9], action=[0], reward=[1.0])
    run = pipeline(tmp_path, [episode(0)], [short], ["filter.min_steps=2"])
    with pytest.raises(MilemarkError, match=r"(?s)no episode to score on.*filter.min_steps=1"):
        run.run()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.symlink_to("gone"),
        lambda path: path.touch(),
        lambda path: path.write_bytes(b"not a record at all"),
    ],
    ids=["cannot be opened", "empty", "damaged throughout"],
)
def test_fifty_bad_files_of_fifty_one_stop_the_cache_however_large_the_good_one(tmp_path, spoil):
    run = pipeline(tmp_path, map(episode, range(600)))
    for name in range(50):
        spoil(tmp_path / f"logs/{name}.tfrecord")
    with pytest.raises(MilemarkError, match=r"50 of 51 files.*cache.max_failed_share is 0.1"):
        run.run("cache")


def test_a_decoder_that_loses_half_the_steps_fails_the_balance(tmp_path, monkeypatch):
    def lossy(payloads):
        decoded = decode(payloads)
        groups = [
            group._replace(columns={key: column[::2] for key, column in group.columns.items()})
            for group in decoded.groups
        ]
        return decoded._replace(steps=decoded.steps // 2, groups=groups)

    monkeypatch.setattr(reading, "decode", lossy)
    with pytest.raises(BalanceError, match="20 steps came in, but it kept 10"):
        pipeline(tmp_path, map(episode, range(10))).run("cache")


def test_the_steps_of_a_record_with_a_malformed_value_are_counted_as_failed(tmp_path):
    damaged = episode(5).SerializeToString().replace(b"\x1a\x02\x08\x06", b"\x1a\x02\x08\x86")
    run = pipeline(tmp_path, [episode(0), damaged]).run("cache")
    assert run.counts["cache"]["step"] == count(4, 2, failed={"malformed": 2})


def test_no_record_that_decodes_can_upset_the_balance():
    replaced = trace(x=[1, 2, 3], y=[1]).SerializeToString() + trace(x=[7, 8]).SerializeToString()
    assert count_steps([replaced, b"", b"\x12"]).tolist() == [2, 0, 0]
    payloads = list(mutants(replaced, 3000))
    decoded = decode(payloads)
    sound = ~decoded.malformed
    assert len(set(decoded.steps[sound])) > 2
    np.testing.assert_array_equal(count_steps(payloads)[sound], decoded.steps[sound])


def test_hindsight_is_no_input_unless_it_is_asked_for(tmp_path):
    keys = ("x", "label", "policy_label", "horizon", "action", "inlining_decision")
    records = [trace(**dict.fromkeys(keys, (0, 1)))]

    def inputs(*settings):
        run = pipeline(tmp_path, records, settings=settings).run("filter")
        return list(json.loads((run.outputs / "filter/schema.json").read_text())["inputs"])

    assert inputs() == inputs("traces.ignore=[other]") == ["x"]
    assert inputs("traces.hindsight=[label, policy_label, action]") == ["horizon", "x"]


def test_a_selection_is_not_exported_with_episodes_that_were_cached_after_it(tmp_path):
    pipeline(tmp_path, map(episode, range(5))).run("filter")
    run = pipeline(tmp_path, map(episode, range(5, 10))).run("cache")
    with pytest.raises(MilemarkError, match="older than the output of cache"):
        export_episodes(run.workspace.root, "train", tmp_path / "out")


def test_the_released_selection_is_migrated_and_a_new_filter_splits_alike(tmp_path):
    released = frozen_files("traces", tmp_path)
    account = json.loads((released / "outputs/evaluate/account.json").read_text())
    kept = account["counts"]["episode"]["kept"]
    assert export_episodes(released, "validation", tmp_path / "old") == kept
    run = Pipeline(tmp_path / "w", [released / ".milemark/demo"], kind="traces").run("filter")
    export_episodes(run.workspace.root, "validation", tmp_path / "new")
    old, new = (sorted((tmp_path / name).iterdir()) for name in ("old", "new"))
    assert [file.read_bytes() for file in new] == [file.read_bytes() for file in old]


@pytest.mark.skipif(not LLVM_TRACES.exists(), reason=f"no real traces in {LLVM_TRACES}")
@pytest.mark.parametrize(
    ("name", "action", "episodes", "steps", "short", "non_finite"),
    [
        ("inlining", "auto", 38, 1986, 3, 0),
        ("regalloc", "auto", 84, 3959, 8, 3351),
        ("priority", "priority", 763, 23010, 48, 5164),
    ],
)
def test_llvms_traces_count_as_their_makers_measured(
    tmp_path, name, action, episodes, steps, short, non_finite
):
    settings = [f"traces.action={action}", "filter.min_steps=3"]
    source = LLVM_TRACES / f"llvm19-{name}.tfrecord.gz"
    run = Pipeline(tmp_path, [source], settings=settings, kind="traces").run()
    assert run.counts["cache"]["step"] == count(steps, steps)
    assert run.counts["filter"]["episode"] == count(
        episodes, episodes - short, {"too_short": short}
    )
    validity = run.summaries["cache"].validity
    assert sum(n for key, n in validity.items() if key.endswith("non_finite")) == non_finite
    assert held_out(run) is True
