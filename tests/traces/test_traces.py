"""Traces, against TensorFlow's own writer and parser."""

import json
import sys

import numpy as np
import pytest
import tensorflow as tf
import torch
from google.protobuf.message import DecodeError

import milemark as mm
from milemark.tf.episodes import export_episodes
from milemark.tf.export import export_model
from milemark.traces.decoding import decode
from milemark.traces.demo import inlining_trace
from support.commands import ledger, milemark, query
from support.fuzz import mutants, reencode
from support.logs import car, scene, street
from support.protos import SequenceExample, write_records
from support.real_data import SHARED
from support.stages import GOAL, Pipeline, count

pytestmark = pytest.mark.xdist_group("traces")
LLVM_TRACES = SHARED.with_name("more-data") / "llvm-traces"


def trace(**columns):
    message = tf.train.SequenceExample()
    for key, column in columns.items():
        steps = message.feature_lists.feature_list[key]
        for values in column:
            feature, values = steps.feature.add(), np.ravel(values)
            lists = {"f": feature.float_list, "i": feature.int64_list, "S": feature.bytes_list}
            lists[values.dtype.kind].value.extend(values.tolist())
    return message


def write(path, traces, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for message in traces:
            writer.write(message.SerializeToString())
    return path


def run(tmp_path, traces, *settings, until=None, compression=None):
    logs = write(tmp_path / "a.tfrecord", traces, compression)
    return Pipeline(tmp_path / "w", [logs], settings=settings, kind="traces").run(until)


def simple(steps, number=0):
    return trace(x=np.arange(steps) + number, action=np.arange(steps) % 2, reward=np.ones(steps))


EXTREME = {
    "x": np.array([-(2**63), 2**63 - 1, -1]),
    "v": np.array([[np.inf, -0.0], [1e-42, np.nan], [3.4e38, 0.1]], np.float32),
    "action": np.array([0, 1, 0]),
}


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_what_tensorflow_writes_is_read_and_exported_value_for_value(tmp_path, compression):
    pipeline = run(tmp_path, [trace(**EXTREME, name=[b"a"] * 3)], compression=compression)
    assert "Not read: name" in pipeline.summaries["filter"].notes[0]
    assert pipeline.summaries["cache"].validity["v.non_finite"] == 2
    assert pipeline.summaries["train"].validity["inputs.non_finite"] == 0
    assert export_episodes(tmp_path / "w", "all", tmp_path / "out") == 1
    (record,) = tf.data.TFRecordDataset([str(path) for path in (tmp_path / "out").iterdir()])
    spec = {key: tf.io.FixedLenSequenceFeature(a.shape[1:], a.dtype) for key, a in EXTREME.items()}
    context, parsed = tf.io.parse_single_sequence_example(
        record, {"id": tf.io.FixedLenFeature([], tf.string)}, spec
    )
    assert context["id"] == b"a.tfrecord#0"
    assert {key: parsed[key].numpy().tobytes() for key in EXTREME} == {
        key: a.tobytes() for key, a in EXTREME.items()
    }


def values_of(payload):
    decoded = decode([b"", payload, b"\x12"])
    assert decoded.malformed[[0, 2]].tolist() == [False, True]
    columns = {
        key: column.tobytes() for group in decoded.groups for key, column in group.columns.items()
    }
    return (
        "malformed"
        if decoded.malformed[1]
        else (int(decoded.steps[1]), 1 in decoded.ragged, columns)
    )


def test_any_legal_encoding_reads_the_same_and_damage_reads_as_the_runtime_reads_it():
    payload = trace(**EXTREME | {"v": np.ones((3, 2))}).SerializeToString(deterministic=True)
    random, compared = np.random.default_rng(0), 0
    assert all(
        values_of(reencode(SequenceExample.FromString(payload), random)) == values_of(payload)
        for _ in range(50)
    )
    for damaged in mutants(payload, 1500):
        ours = values_of(damaged)
        try:
            parsed = SequenceExample.FromString(damaged)
        except DecodeError:
            continue
        parsed.DiscardUnknownFields()
        assert ours == values_of(parsed.SerializeToString()), damaged.hex()
        compared += 1
    assert compared > 100


def test_each_rule_counts_its_episodes_and_steps_in_equal_steps_served_plus_steps_dropped(tmp_path):
    traces = [
        *(simple(steps, steps) for steps in (1, 2, 3, 9)),
        tf.train.SequenceExample(),
        trace(x=[1, 2], action=[0, 1], reward=[1.0]),
        trace(x=[[1], [2, 3]], action=[0, 1], reward=[1.0, 1.0]),
        trace(action=[0, 1, 1], reward=[1.0] * 3),
        trace(x=[1, 2, 3, 4], action=[0] * 4, reward=[1.0, np.inf, 1.0, 1.0]),
        trace(x=[1, 2], action=[0, -1], reward=[1.0, 1.0]),
    ]
    counts = run(tmp_path, traces, "filter.min_steps=2", until="filter").counts["filter"]
    lost = {"ragged": 2, "missing_key": 1, "non_finite_reward": 1, "bad_action": 1, "too_short": 1}
    assert counts["episode"] == count(10, 3, lost | {"empty_record": 1})
    assert counts["step"] == count(
        28, 14, lost | {"ragged": 4, "missing_key": 3, "non_finite_reward": 4, "bad_action": 2}
    )
    windows = list(mm.tf.dataset(tmp_path / "w", "all", window=4).as_numpy_iterator())
    served = [(w["episode"], w["steps"]["x"].tolist(), int(w["mask"].sum())) for w in windows]
    assert served == [
        (b"a.tfrecord#1", [2, 3, 0, 0], 2),
        (b"a.tfrecord#2", [3, 4, 5, 0], 3),
        (b"a.tfrecord#3", [9, 10, 11, 12], 4),
        (b"a.tfrecord#3", [13, 14, 15, 16], 4),
        (b"a.tfrecord#3", [17, 0, 0, 0], 1),
    ]


def test_short_trajectories_train_by_default_and_min_steps_3_fails_and_says_why(tmp_path):
    logs = write(tmp_path / "a.tfrecord", [simple(1 + i % 2, i) for i in range(40)])
    milemark("init", "w", "--template", "traces", cwd=tmp_path)
    assert (
        "accuracy"
        in milemark("run", logs, "--set", "train.cloning.updates=5", cwd=tmp_path / "w").stdout
    )
    assert ledger(tmp_path / "w")["filter"]["step"] == count(60, 60)
    lengths = query(
        tmp_path / "w",
        "select step, value from metrics where key = 'episodes_by_length'",
        "mlflow.db",
    )
    assert sorted(lengths) == [(1, 20), (2, 20)]
    assert (
        "40 episodes" in milemark("export", "episodes", tmp_path / "out", cwd=tmp_path / "w").stdout
    )
    done = milemark("run", "--set", "filter.min_steps=3", cwd=tmp_path / "w", ok=False)
    assert "The longest has 2 steps and filter.min_steps is 3" in done.stderr
    with pytest.raises(mm.MilemarkError, match="milemark run --until filter"):
        mm.tf.dataset(tmp_path / "w")


def assert_saved_model_agrees(pipeline, features):
    file, folder = pipeline.outputs / "train/policy.safetensors", pipeline.workspace.root / "model"
    export_model(file, folder)
    served = tf.saved_model.load(folder).signatures["serving_default"](**features)
    policy, tensors = mm.load_policy(file), {key: torch.tensor(a) for key, a in features.items()}
    np.testing.assert_allclose(served["action"], policy.act(tensors), atol=1e-5)
    if "logits" in served:
        np.testing.assert_allclose(
            served["logits"], policy.outputs(policy.flatten(tensors)), atol=1e-5, rtol=1e-5
        )


def llvms_decisions(folder, features, decision):
    """Decide each step as LLVM's development mode does, from the two files that it loads."""
    (spec,) = json.loads((folder / "output_spec.json").read_text())
    assert spec["logging_name"] == decision
    interpreter = tf.lite.Interpreter(str(folder / "model.tflite"))
    interpreter.allocate_tensors()
    inputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_input_details()}
    outputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_output_details()}
    assert inputs.keys() == {f"action_{key}:0" for key in features}
    wanted = spec["tensor_spec"]
    assert wanted["shape"] == [1]
    decisions = []
    for step in zip(*features.values(), strict=True):
        for key, value in zip(features, step, strict=True):
            interpreter.set_tensor(inputs[f"action_{key}:0"], np.array([value]))
        interpreter.invoke()
        raw = interpreter.get_tensor(outputs[f"{wanted['name']}:{wanted['port']}"]).tobytes()
        decisions.append(
            np.frombuffer(raw, {"int64_t": "i8", "float": "f4"}[wanted["type"]]).item()
        )
    return decisions


def assert_llvm_agrees(pipeline, features, decision):
    assert_saved_model_agrees(pipeline, features)
    folder = pipeline.workspace.root / "model"
    assert list(tf.saved_model.load(folder).signatures["action"].structured_outputs) == [decision]
    policy = mm.load_policy(pipeline.outputs / "train/policy.safetensors")
    expected = policy.act({key: torch.tensor(a) for key, a in features.items()}).flatten()
    assert len(expected.unique()) > 1
    np.testing.assert_allclose(llvms_decisions(folder, features, decision), expected, atol=1e-4)


def test_inlining_traces_need_no_settings_and_their_rule_is_learned(tmp_path):
    random = np.random.default_rng(0)
    pipeline = run(
        tmp_path,
        [trace(**inlining_trace(random, 20)) for _ in range(1200)],
        "train.cloning.updates=1200",
    )
    scores = pipeline.summaries["evaluate"].metrics
    assert scores["baseline_accuracy"] < 0.7 < 0.95 <= scores["accuracy"]
    features = inlining_trace(random, 50)
    del features["reward"], features["inlining_decision"]
    assert_llvm_agrees(pipeline, features, "inlining_decision")


def eviction(random, steps=10):
    """The first allowed candidate is evicted. One is always infinitely dense."""
    mask = (random.random((steps, 33)) < 0.5).astype(np.int64)
    density = np.where(np.arange(33) == 7, np.inf, random.random((steps, 33))).astype(np.float32)
    return {"mask": mask, "use_def_density": density}, {
        "index_to_evict": mask.argmax(axis=1),
        "reward": np.zeros(steps),
    }


def test_register_allocation_traces_need_no_settings_and_the_mask_binds(tmp_path):
    random = np.random.default_rng(0)
    pipeline = run(
        tmp_path,
        [trace(**a, **b) for a, b in (eviction(random) for _ in range(100))],
        "train.cloning.updates=100",
    )
    assert json.loads((pipeline.outputs / "filter/schema.json").read_text())["classes"] == 33
    # Taking the most frequent action that is allowed is this very rule.
    assert pipeline.summaries["evaluate"].metrics["baseline_accuracy"] > 0.97
    features, _ = eviction(random, 200)
    features["mask"][:, :20] = 0
    features["mask"][:, 32] = 1
    actions = mm.load_policy(pipeline.outputs / "train/policy.safetensors")(
        {k: torch.tensor(v) for k, v in features.items()}
    )
    assert features["mask"][np.arange(200), actions].all()
    assert_llvm_agrees(pipeline, features, "index_to_evict")


def test_priority_traces_need_no_settings(tmp_path):
    sizes = np.random.default_rng(0).integers(1, 9, (40, 4))
    weight = np.array([0.5, np.inf, np.nan, 2], np.float32)
    traces = [trace(li_size=size, weight=weight, priority=size / 4) for size in sizes]
    pipeline = run(tmp_path, traces, "train.cloning.updates=100")
    scores = pipeline.summaries["evaluate"].metrics
    assert scores["error"] < scores["baseline_error"] / 5
    assert_llvm_agrees(pipeline, {"li_size": sizes[0], "weight": weight}, "priority")


@pytest.mark.skipif(not LLVM_TRACES.exists(), reason=f"no real traces in {LLVM_TRACES}")
@pytest.mark.parametrize(
    ("advisor", "episodes", "steps", "short", "non_finite"),
    [
        ("inlining", 38, 1986, 3, 0),
        ("regalloc", 84, 3959, 8, 3351),
        ("priority", 763, 23010, 48, 5164),
    ],
)
def test_llvms_traces_count_right(tmp_path, advisor, episodes, steps, short, non_finite):
    file = LLVM_TRACES / f"llvm19-{advisor}.tfrecord.gz"
    pipeline = Pipeline(tmp_path, [file], settings=["filter.min_steps=3"], kind="traces")
    counts = pipeline.run("filter").counts
    assert counts["cache"]["step"] == count(steps, steps)
    assert counts["filter"]["episode"] == count(episodes, episodes - short, {"too_short": short})
    validity = pipeline.summaries["cache"].validity
    assert sum(n for name, n in validity.items() if name.endswith(".non_finite")) == non_finite


def test_an_action_that_never_varies_is_pointed_out(tmp_path):
    traces = [trace(x=[i, 1], action=[0, 0]) for i in range(3)]
    assert (
        "action is 0 in every step"
        in run(tmp_path, traces, until="filter").summaries["filter"].notes[1]
    )


def test_continuous_actions_under_other_keys(tmp_path):
    states = np.random.default_rng(0).uniform(-1, 1, (100, 10, 2)).astype(np.float32)
    traces = [trace(state=s, torque=3 + s[:, :1] * [1, -2], gain=np.ones(10)) for s in states]
    with pytest.raises(mm.MilemarkError, match=r"gain, state, torque.*traces\.action=KEY"):
        run(tmp_path, traces)
    pipeline = run(
        tmp_path, traces, "traces.action=torque", "traces.reward=gain", "train.cloning.updates=300"
    )
    scores = pipeline.summaries["evaluate"].metrics
    assert scores["baseline_error"] == pytest.approx(0.75, abs=0.1)
    assert scores["error"] < 0.05
    assert_saved_model_agrees(pipeline, {"state": states[0]})


def test_simulator_episodes_and_a_driving_policy_export_too(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", street("a"))
    pipeline = Pipeline(tmp_path / "w", [logs], settings=[GOAL]).run("train")
    steps = pipeline.counts["rollout"]["step"]["kept"]
    assert (
        sum(int(w["mask"].sum()) for w in mm.tf.dataset(tmp_path / "w").as_numpy_iterator())
        == steps
    )
    with pytest.raises(mm.MilemarkError, match="no stored episode"):
        mm.tf.dataset(tmp_path / "w", "validation")
    export_episodes(tmp_path / "w", "all", tmp_path / "out")
    records = tf.data.TFRecordDataset([str(path) for path in (tmp_path / "out").iterdir()])
    lists = [
        tf.train.SequenceExample.FromString(r.numpy()).feature_lists.feature_list for r in records
    ]
    assert sum(len(episode["action"].feature) for episode in lists) == steps
    obs = mm.Simulator([scene([car(), car(9, 3)])]).reset()
    inputs = {name: getattr(obs, name).numpy() for name in ("ego", "rays", "conflicts")}
    assert_saved_model_agrees(pipeline, inputs)


def test_without_tensorflow_the_install_command_is_given(tmp_path, monkeypatch):
    run(tmp_path, [simple(2)], until="filter")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(mm.MilemarkError, match=r"pip install .*\[tensorflow\]"):
        mm.tf.dataset(tmp_path / "w")
