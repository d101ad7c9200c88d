"""Our protobuf decoding against the protobuf runtime, on other encodings and on damaged ones."""

import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from milemark.readers import waymo_example, waymo_scenario
from milemark.readers.problems import BadInput
from milemark.readers.tf_features import example_features
from milemark.readers.wire import Messages
from milemark.store.codec import encode_scene
from support.fuzz import mutants, reencode
from support.logs import KERBS, car, scenario
from support.protos import Example, Scenario


def rich_scenario():
    message = scenario(
        "fuzz",
        [car(steps=3, invalid=[1]), car(y=9, steps=3, kind=2)],
        edges=KERBS,
        lanes=[[(0, 0), (9, 1)]] * 2,
    )
    message.tracks[1].id = -7
    message.features[2].lane.MergeFrom(
        type(message.features[2].lane)(mph=25, exits=[103, 2**40], left=[{"id": 103}])
    )
    message.features.add(id=300, stop_sign={"position": {"x": 1, "y": 2}})
    for state in (4, 6):
        message.frames.add().lights.add(lane=102, state=state, stop_point={"x": 3, "y": 4})
    return message


def rich_example():
    """Two agents, the second an unused slot; one past and one future step; one light slot."""
    floats, integers = {"state/id": [5, -1], "state/type": [1, -1]}, {"state/is_sdc": [1, -1]}
    for step, period in enumerate(("past", "current", "future")):
        values = {
            "x": step,
            "y": -1,
            "z": 0,
            "bbox_yaw": 7,
            "velocity_x": 10,
            "velocity_y": 0,
            "length": 4,
            "width": 2,
            "height": 1,
        }
        floats |= {f"state/{period}/{name}": [value, -1] for name, value in values.items()}
        floats |= {f"traffic_light_state/{period}/{axis}": [1] for axis in "xyz"}
        integers[f"state/{period}/valid"] = [1, -1]
        integers |= {
            f"traffic_light_state/{period}/{k}": [v]
            for k, v in (("id", 8 + step // 2), ("state", 4), ("valid", 1))
        }
    floats["roadgraph_samples/xyz"] = [0, 3, 0, 9, 3, 0, -1, -1, -1]
    integers |= {
        f"roadgraph_samples/{k}": [v, v, -1] for k, v in (("id", 4), ("type", 15), ("valid", 1))
    }
    lists = {"floats": floats, "integers": integers, "text": {"scenario/id": [b"fuzz"]}}
    entries = [
        {"key": k.encode(), "value": {kind: {"value": v}}}
        for kind, part in lists.items()
        for k, v in part.items()
    ]
    return Example(features={"entries": entries})


def outcome(decode, payload):
    try:
        with np.errstate(all="ignore"):
            scene = decode(payload)
    except BadInput as bad:
        return bad.reason
    return scene.id, encode_scene(scene)


FORMATS = [(rich_scenario(), waymo_scenario.decode), (rich_example(), waymo_example.decode)]


@pytest.mark.parametrize(("message", "decode"), FORMATS, ids=["scenario", "example"])
def test_any_legal_encoding_reads_the_same(message, decode):
    expected, random = outcome(decode, message.SerializeToString()), np.random.default_rng(0)
    assert expected[0] == "fuzz"
    for _ in range(60):
        payload = reencode(message, random)
        parsed = type(message).FromString(payload)
        parsed.DiscardUnknownFields()
        assert parsed == message
        assert outcome(decode, payload) == expected


@pytest.mark.parametrize(("message", "decode"), FORMATS, ids=["scenario", "example"])
def test_damaged_bytes_are_refused_or_read_as_the_runtime_reads_them(message, decode):
    read = 0
    for payload in mutants(message.SerializeToString(), 1200):
        ours = outcome(decode, payload)
        with suppress(DecodeError):  # we may accept damage in parts that we skip
            parsed = type(message).FromString(payload)
            parsed.DiscardUnknownFields()
            assert ours == outcome(decode, parsed.SerializeToString()), payload.hex()
            read += isinstance(ours, tuple)
    assert read > 40


def test_no_damage_makes_a_kernel_leave_its_arrays(tmp_path):
    """The test above again, compiled afresh with Numba's bounds checks on."""
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "XDG_CACHE_HOME": str(tmp_path)}
    words = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "damaged_bytes",
    ]
    done = subprocess.run(words, env=checked, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_example_values_are_the_runtimes():
    message = rich_example()
    ours = example_features(Messages.root(message.SerializeToString()))
    for entry in message.features.entries:
        values = getattr(entry.value, entry.value.WhichOneof("which")).value
        assert list(ours[entry.key]) == list(values[0] if entry.key == b"scenario/id" else values)


def test_an_example_drops_unused_slots_and_keeps_minus_one_as_a_coordinate():
    scene = waymo_example.decode(rich_example().SerializeToString())
    assert (scene.agents.id.tolist(), scene.ego, len(scene.map.points)) == (["5"], 0, 2)
    assert (scene.agents.position[0] + scene.origin).tolist() == [
        [0, -1, 0],
        [1, -1, 0],
        [2, -1, 0],
    ]
    assert scene.signals.valid.tolist() == [[True, True, False], [False, False, True]]


def test_counts_beyond_the_limits_are_refused_before_memory_is_taken():
    many_tracks = Scenario(times=np.arange(3000) / 10).SerializeToString() + b"\x12\x00" * 1000
    for payload in (
        many_tracks,
        Scenario(times=[0]).SerializeToString() + b"\x12\x00" * 10_000_001,
    ):
        assert outcome(waymo_scenario.decode, payload) == "too_large"
