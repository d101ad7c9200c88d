"""`milemark.write`, its reader, and the scene cache keep all that a scene says."""

import gzip
import json
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest
import safetensors.numpy

import milemark
from milemark.filters.controlled import controlled_agents, named_without_clean_log, not_controlled
from milemark.ledger.reasons import Reason
from milemark.scenarios.augmentation import stretched
from milemark.scene import Cue, Mission, Script, SignalState, Trigger
from milemark.store.codec import decode_scene, encode_scene
from support.roads import FORK, ONWARD, along, road_scene

PATH = ONWARD[::100].astype(np.float32)
TRIGGERS = (
    Trigger(Cue.EGO_GAP, 12.5, offset=-3.5),
    Trigger(Cue.EGO_ARRIVAL, 2.0, (40.0, 1.0), speed=0.0, acceleration=4.0),
)


def logged():
    """Car 0 runs into car 1, and car 2 is far ahead."""
    cars = [along(ONWARD, 0.12345, 10.0), along(ONWARD, 30, 3.0), along(ONWARD, 150, 9.87654)]
    return road_scene(cars, FORK, {2: SignalState.GO}, ego=0, tags=["a"], location="here")


def authored():
    missions, scripts = (Mission(0, PATH, 50.0),), (Script(1, PATH, TRIGGERS),)
    return replace(logged(), missions=missions, scripts=scripts)


def failure():
    return replace(logged(), chosen=(np.int64(0),), derived_from="parent")


def assert_equal(found, expected):
    if is_dataclass(expected):
        for field in fields(expected):
            assert_equal(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple):
        assert isinstance(found, tuple)
        for pair in zip(found, expected, strict=True):
            assert_equal(*pair)
    else:
        np.testing.assert_array_equal(found, expected, strict=isinstance(expected, np.ndarray))


@pytest.mark.parametrize("make", [logged, authored, failure])
def test_a_written_scene_comes_back_bit_for_bit(make, tmp_path):
    (file,) = milemark.write([make()], tmp_path)
    file.rename(tmp_path / "renamed")
    assert_equal(*milemark.read(tmp_path), make())


@pytest.mark.parametrize("make", [authored, failure])
def test_the_cache_does_not_round_authored_or_derived_scenes(make):
    assert_equal(decode_scene(encode_scene(make()), "road"), make())


def test_any_id_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    ids = ["../up", "/root", "a/b", "a-b", "A-B", ".hidden", "..", "路", "x" * 200, "con: *?"]
    files = milemark.write([replace(logged(), id=name) for name in ids], tmp_path / "out")
    assert {file.parent for file in files} == {tmp_path / "out"}
    assert len({file.name.lower() for file in files}) == len(ids)
    assert sorted(scene.id for scene in milemark.read(tmp_path)) == sorted(ids)


@pytest.mark.parametrize(
    ("scenes", "message"),
    [
        ([logged(), logged()], "Two scenes have the id"),
        ([replace(logged(), chosen=(3,))], "chosen"),
        ([replace(logged(), ego="0")], "Expected `int | null`"),
        ([replace(logged(), missions=(Mission(0, PATH[:1], 5.0),))], "path has no length"),
        ([replace(logged(), scripts=(Script(0, PATH * np.nan),))], "script's path is not finite"),
        (["a"], "was given a str"),
    ],
)
def test_what_could_not_be_read_is_not_written(scenes, message, tmp_path):
    with pytest.raises(milemark.MilemarkError, match=message):
        milemark.write(scenes, tmp_path)


def rewritten(content, header=(), **changed):
    content = gzip.decompress(content)
    listed = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    text = json.dumps(json.loads(listed["__metadata__"]["milemark.scene"]) | dict(header))
    arrays = safetensors.numpy.load(content) | changed
    return safetensors.numpy.save(arrays, {"milemark.scene": text})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-40], "cut off"),
        (lambda content: b"", "empty"),
        (lambda content: b"text", "no whole scene"),
        (lambda content: rewritten(content, {"version": 2}), "format version 2"),
        (lambda content: rewritten(content, {"tags": [1]}), "Expected `str`"),
        (lambda content: rewritten(content, {"location": "\x1b"}), "control characters"),
        (lambda content: rewritten(content, kind=np.ones(2, np.uint8)), "agents.kind is"),
        (lambda c: rewritten(c, **{"map.links": np.int32([[0, 4, 0]])}), "a link's polyline"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(damage, message, tmp_path):
    (file,) = milemark.write(authored(), tmp_path)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(milemark.MilemarkError, match=f"{file.name}.*{message}"):
        list(milemark.read(tmp_path))


def test_only_the_agents_that_a_scene_names_are_controlled_though_their_logs_collide():
    assert controlled_agents(logged()).tolist() == [2]
    for scene, reason in ((failure(), Reason.LOG_COLLISION), (authored(), Reason.NO_LOG)):
        losses = not_controlled(scene)
        assert {agent: loss.reason for agent, loss in losses.items()} == dict.fromkeys(
            (1, 2), Reason.NOT_CHOSEN
        )
        assert named_without_clean_log(scene, np.arange(3) == 0)[0].reason is reason


def test_stretching_a_scene_stretches_its_missions_and_scripts():
    scene = stretched(authored(), 0.2, np.random.default_rng(0))
    factor = scene.map.speed_limit[0] / 12
    gap, arrival = scene.scripts[0].triggers
    assert factor != pytest.approx(1, abs=0.01)
    assert scene.missions[0].distance == pytest.approx(50 * factor)
    assert scene.scripts[0].path == pytest.approx(PATH * factor)
    assert (gap.threshold, gap.offset) == pytest.approx((12.5 * factor, -3.5 * factor))
    assert (arrival.threshold, arrival.point[0]) == pytest.approx((2, 40 * factor))
