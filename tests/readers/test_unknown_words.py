"""A word that a format does not have is read if its meaning is plain, and else noted by name."""

import json
import pickle

import numpy as np
import pytest

import milemark
from milemark.readers import gpudrive_json, scenarionet
from milemark.scene import SignalState
from support.logs import car, json_scene
from support.towns import write_town

WORDS = ["red", " Green", "AMBER", "TRAFFIC_LIGHT_RED", "LANE_STATE_ARROW_GO", "unknown", "purple"]
MEANT = ["STOP", "GO", "CAUTION", "STOP", "ARROW_GO", "UNKNOWN", "UNKNOWN"]


def from_json():
    document = json.loads(json_scene("s", [car(steps=7)]))
    document["tl_states"] = {"3": {"state": WORDS, "x": [5] * 7, "y": [0] * 7}}
    return gpudrive_json.decode(json.dumps(document).encode(), "auto")


def from_scenarionet():
    light = {"stop_point": np.zeros(3), "state": {"object_state": WORDS}}
    content = {"tracks": {}, "map_features": {}, "dynamic_map_states": {"3": light}}
    return scenarionet.decode(pickle.dumps(content | {"metadata": {"ts": np.arange(7) / 10}}))


def noted(scene, kind):
    return [(note.amount, note.detail) for note in scene.notes if note.kind == kind]


@pytest.mark.parametrize("read", [from_json, from_scenarionet])
def test_a_lights_colour_is_read_in_any_spelling_and_any_other_word_is_noted(read):
    scene = read()
    assert [SignalState(state).name for state in scene.signals.state[0]] == MEANT
    assert noted(scene, "unknown_light_state") == [(1, "'purple'")]


def test_an_opendrive_lane_of_an_unknown_type_is_noted(tmp_path):
    path = write_town(tmp_path / "town.xodr")
    text = path.read_text().replace("driving", "tarmac", 1).replace("driving", "sidewalk", 1)
    path.write_text(text)
    (scene,) = milemark.read(path)
    assert noted(scene, "unknown_map_type") == [(1, "'tarmac'")]
