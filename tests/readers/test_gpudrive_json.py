import json

import numpy as np
import pytest

import milemark
from milemark.readers.config import ReadConfig
from milemark.readers.logs import scan as scan_files
from support.logs import KERBS, car, json_scene


def scan(tmp_path, content, name="scene.json", **settings):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    ((_, item),) = scan_files([path], ReadConfig(**settings))
    return item


@pytest.mark.parametrize("dialect", "ABCD")
@pytest.mark.parametrize("speed", [0, 10])
def test_each_dialect_gives_radians_whether_or_not_anything_moves(tmp_path, dialect, speed):
    movers = [car(heading=7.0, speed=speed, invalid=[3]), car(y=5, heading=-2.0, speed=speed)]
    log = scan(tmp_path, json_scene("abc", movers, edges=KERBS, dialect=dialect))
    assert log.agents.heading[:, 0] == pytest.approx([7 - 2 * np.pi, -2], abs=1e-6)
    assert log.agents.position[1, 0, :2] + log.origin[:2] == pytest.approx([0, 5])
    assert not log.agents.position[0, 3].any()
    assert log.has_heights == (dialect != "A")
    assert (log.id == "abc") == (dialect != "A")


def test_motion_overrules_the_dialect_and_the_setting_overrules_both(tmp_path):
    document = json.loads(json_scene("s", [car(heading=2.0)], dialect="C"))
    del document["objects"][0]["id"]
    text = json.dumps(document)
    assert scan(tmp_path, text).agents.heading[0, 0] == pytest.approx(2)
    assert scan(tmp_path, text, json_headings="degrees").agents.heading[0, 0] == pytest.approx(
        np.radians(2)
    )


def test_a_scene_without_an_id_is_named_by_its_valid_states_alone(tmp_path):
    def name(x=0, **options):
        return scan(tmp_path, json_scene("", [car(x, invalid=[2])], dialect="A", **options)).id

    assert name() == name(fill=float("nan")) == name(fill=1e20) != name(x=1)


def test_the_ego_is_named_or_else_is_a_last_object_of_waymos_size(tmp_path):
    movers = [car(), car(y=5, size=(5.286, 2.332, 2))]
    assert scan(tmp_path, json_scene("s", movers)).ego == 0
    assert scan(tmp_path, json_scene("s", movers, dialect="B")).ego == 1
    assert scan(tmp_path, json_scene("s", movers[::-1], dialect="B")).ego is None


def test_lights_are_placed_by_their_time_index(tmp_path):
    light = {
        "state": ["go", "arrow_stop"],
        "x": [1, 1],
        "y": [2, 2],
        "z": [0, 0],
        "time_index": [1, 3],
    }
    document = json.loads(json_scene("s", [car(steps=4)])) | {"tl_states": {"17": light}}
    signals = scan(tmp_path, json.dumps(document)).signals
    assert (signals.lane_id.tolist(), signals.state.tolist()) == ([17], [[0, 6, 0, 1]])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_editors_save_it_reads_the_same(tmp_path, encoding):
    text = json_scene("s", [car(heading=1)], edges=KERBS)
    saved = (
        json.dumps(json.loads(text), indent=2, sort_keys=True)
        .replace("\n", "\r\n")
        .encode(encoding)
    )
    clean, other = scan(tmp_path, text), scan(tmp_path, saved, "Scène 1.JSON")
    np.testing.assert_array_equal(clean.agents.position, other.agents.position)
    np.testing.assert_array_equal(clean.map.points, other.map.points)


@pytest.mark.parametrize("word", ["NaN", "null", "Infinity", "1e999"])
def test_a_non_finite_word_in_a_valid_state_costs_its_track(tmp_path, word):
    log = scan(tmp_path, json_scene("s", [car(), car(777, 5)]).replace("778.0", word))
    assert [(fault.agent, fault.reason) for fault in log.faults] == [(1, "non_finite")]


GOOD = json_scene("s", [car()], edges=KERBS)


@pytest.mark.parametrize(
    ("content", "reason", "detail"),
    [
        ("", "empty_file", "empty"),
        (GOOD[:5], "truncated", "cut off after 5 bytes"),
        (GOOD[:-1], "truncated", "cut off"),
        (GOOD.replace('"valid": [true,', '"valid": [true;'), "malformed", "not valid JSON"),
        (
            GOOD.replace('"valid": [true, ', '"valid": ['),
            "malformed",
            "31 values of position for 30 steps",
        ),
        (GOOD.replace('"length": 4', '"length": "4"'), "malformed", "objects[0].length"),
        (GOOD.replace('"roads"', '"streets"'), "malformed", "roads"),
        (GOOD.replace("road_edge", "kerb"), "malformed", "'kerb'"),
        ('{"a.json": [1, 2]}', "not_a_log", "without"),
        ('{"objects": ["cat"]}', "not_a_log", "without"),
        ("[1, 2]", "not_a_log", "without"),
        ('{\n// a comment\n"tabs": 4}', "not_a_log", "neither"),
        ("[" * 100_000, "not_a_log", "without"),
    ],
    ids=range(13),
)
def test_bad_and_unrelated_json_are_told_apart(tmp_path, content, reason, detail):
    problem = scan(tmp_path, content)
    assert problem.reason == reason
    assert detail in problem.detail


def test_hidden_folders_and_link_loops_are_passed_over(tmp_path):
    for folder in ("a", ".ipynb_checkpoints"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "s.json").write_text(GOOD)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "a" / "._s.json").write_bytes(b"\x00\x05\x16\x07")
    assert [scene.id for scene in milemark.read(tmp_path)] == ["s"]
