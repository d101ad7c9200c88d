"""Scenes and roads are known by their content: in duplicates, in split groups and by a policy."""

from dataclasses import replace

import numpy as np
import pytest

import milemark
from milemark.learn.policy_file import TrainingGroups
from milemark.pipeline.cache.identity import lane_shapes, track_shapes
from milemark.pipeline.held_out import (
    has_seen_roads,
    remembered_keys,
    remembered_roads,
    was_trained_on,
)
from milemark.readers import waymo_scenario
from milemark.scenarios.demo.town import build_town, town_scene
from milemark.store.codec import decode_scene, encode_scene
from milemark.store.scenes import SceneStore
from milemark.store.selection import read_selection
from support.logs import KERBS, LANES, car, scene, street
from support.roads import lane, road_scene, straight
from support.stages import Pipeline, count
from support.towns import write_town

MOVES = {"renamed": (0, 0), "shifted": (1, 0), "turned": (-70.3, 2.1)}


def log(name, **changes):
    return replace(waymo_scenario.decode(street(name).SerializeToString()), **changes)


def town(seed):
    return town_scene(build_town(np.random.default_rng(seed)), f"town{seed}")


def moved(original, shift, turn):
    """A rigid copy under another name, rounded as the cache does."""
    cos, sin = np.cos(turn), np.sin(turn)
    rotation = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], np.float32)
    agents = replace(original.agents, position=original.agents.position @ rotation)
    road = replace(original.map, points=original.map.points @ rotation)
    origin = original.origin + np.array([shift, 0, 0])
    copy = replace(original, agents=agents, map=road, origin=origin)
    return decode_scene(encode_scene(copy), f"{original.id}-copy")


def memory(*scenes):
    """What a policy keeps of these scenes in the largest corpus."""
    keys = [remembered_keys(own, 1) for own in scenes]
    return TrainingGroups.of(keys, [remembered_roads(own, 8) for own in scenes])


def groups_of(folder, scenes):
    milemark.write(scenes, folder / "logs")
    run = Pipeline(folder / "w", [folder / "logs"], settings=["cache.features=[]"]).run("cache")
    index = SceneStore(run.outputs / "cache/scenes").index
    return dict(zip(index["id"].to_pylist(), index["group"].to_pylist(), strict=True))


def test_two_towns_of_one_name_are_both_kept_and_a_copy_of_one_is_dropped(tmp_path):
    (tmp_path / "maps").mkdir()
    for folder, length in (("a", 200), ("b", 300), ("c", 200)):
        write_town(tmp_path / "maps" / folder / "map.xodr", length)
    run = Pipeline(tmp_path / "w", [tmp_path / "maps"]).run("filter")
    assert run.counts["cache"]["scene"] == count(3, 2, {"duplicate": 1})
    rows = read_selection(run.outputs / "filter/selection.parquet")
    assert {row.split for row in rows} == {"train", "validation"}


def test_the_same_id_and_tracks_on_another_map_are_no_duplicate(tmp_path):
    for number, lanes in enumerate((LANES, LANES[:1])):
        milemark.write([scene([car()], edges=KERBS, lanes=lanes)], tmp_path / f"logs/{number}")
    run = Pipeline(tmp_path / "w", [tmp_path / "logs"]).run("cache")
    assert run.counts["cache"]["scene"] == count(2, 2)


def test_groups_follow_content_and_descent_and_are_named_after_an_original(tmp_path):
    scenes = [
        *(log("m"), moved(log("m"), *MOVES["turned"]), log("other")),
        *(town(0), moved(town(0), *MOVES["turned"]), town(1)),
        log("child", derived_from="m"),
        log("a-grandchild", derived_from="child"),
        log("orphan1", derived_from="parent"),
        log("orphan2", derived_from="parent"),
    ]
    assert groups_of(tmp_path, scenes) == {
        **dict.fromkeys(["m", "m-copy", "child", "a-grandchild"], "m"),
        **dict.fromkeys(["town0", "town0-copy"], "town0"),
        **dict.fromkeys(["orphan1", "orphan2"], "parent"),
        "other": "other",
        "town1": "town1",
    }


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize(
    "original",
    [
        log("a"),
        scene([car(speed=7.77)], edges=KERBS),
        scene([car(speed=0), car(9.3, 4, speed=0)], edges=KERBS),
        town(0),
    ],
    ids=["street", "lone car", "nobody moves", "bare map"],
)
def test_a_policy_knows_a_training_scene_under_any_name_and_anywhere(original, move):
    assert was_trained_on(moved(original, *MOVES[move]), memory(original))


def test_an_unseen_scene_or_map_that_reuses_an_id_is_held_out():
    groups = memory(log("a"), town(0))
    assert not was_trained_on(log("b", id="a"), groups)
    assert not was_trained_on(replace(town(1), id="town0"), groups)


def test_a_derived_scene_its_original_and_its_siblings_count_as_one():
    original, derived = log("a"), log("b", derived_from="a")
    assert was_trained_on(derived, memory(original))
    assert was_trained_on(derived, memory(replace(original, id="a~0123abcd")))
    assert was_trained_on(original, memory(derived))
    assert was_trained_on(log("c", derived_from="a"), memory(derived))
    assert not was_trained_on(log("c", derived_from="d"), memory(original, derived))


def test_another_cut_of_a_training_road_is_seen_though_its_log_is_held_out():
    ends = np.cumsum(np.random.default_rng(0).uniform(25, 60, 30))
    lanes = [lane(n, straight((ends[n], 0), (ends[n + 1], 0))) for n in range(29)]
    groups = memory(road_scene([car(40)], lanes[:14]))
    overlapping, beyond = (
        moved(road_scene([car(500, speed=6)], lanes[first:]), *MOVES["turned"]) for first in (3, 14)
    )
    assert has_seen_roads(overlapping, groups)
    assert not was_trained_on(overlapping, groups)
    assert not has_seen_roads(beyond, groups)


def test_the_demos_towns_look_alike_but_share_no_road():
    groups = memory(*map(town, range(20)))
    assert not any(has_seen_roads(town(seed), groups) for seed in range(20, 40))


def test_the_shape_keys_that_policy_files_hold_never_change():
    """With other keys, every stored policy would call its training scenes held out."""
    movers = [car(steps=6), *(car(7 * n, 4, speed=0, steps=6) for n in range(1, 4))]
    own = scene(movers, lanes=LANES)
    assert track_shapes(own).keys.tolist() == [-2752486194880271414]
    assert lane_shapes(own).keys.tolist() == [2522403687644375966, 2522403687644375966]
