import os
import pickle
from collections import defaultdict

import numpy as np
import pytest

import milemark
from milemark.readers.problems import BadInput
from milemark.readers.scenarionet import decode
from milemark.scene import AgentKind, Link, MapKind, SignalState
from milemark.scene.stop_lines import stop_lines
from support.fuzz import mutants

STEPS = 12


def track(y, kind="VEHICLE", length=4.5, width=2.0):
    x = 1000.0 + np.arange(STEPS)
    state = {
        "position": np.column_stack([x, np.full(STEPS, y), np.ones(STEPS)]).astype(np.float32),
        "heading": np.zeros(STEPS),
        "velocity": np.tile([10.0, 0.0], (STEPS, 1)),
        "valid": np.arange(STEPS) != 3,
        "length": np.full(STEPS, length),
        "width": np.full(STEPS, width),
        "height": np.full(STEPS, 1.5),
    }
    return {"type": kind, "state": state}


def line(kind, *points, **more):
    return {"type": kind, "polyline": np.array(points, np.float32), **more}


def description():
    street = "LANE_SURFACE_STREET"
    return {
        "id": "abc",
        "tracks": {"7": track(4, "TRAFFIC_CONE"), "9": track(0)},
        "map_features": {
            "1": line(street, (990, 0, 0), (1020, 0, 0), exit_lanes=[2, 99], speed_limit_mph=25.0),
            "2": line(street, (1020, 0, 0), (1040, 0, 0), left_neighbor=[{"feature_id": "3"}]),
            "3": line("LANE_BIKE_LANE", (1020, 3, 0), (1040, 3, 0), entry_lanes=["1"]),
            "4": line("ROAD_EDGE_MEDIAN", (990, -3, 0), (1040, -3, 0)),
            "5": {"type": "STOP_SIGN", "position": np.float32([1019, -4, 0]), "lane": [3]},
        },
        "dynamic_map_states": {
            "2": {
                "lane": 2,
                "stop_point": np.float32([1020, 0, 0]),
                "state": {"object_state": [None, "LANE_STATE_ARROW_GO"] + ["LANE_STATE_STOP"] * 10},
            }
        },
        "metadata": {
            "dataset": "waymo",
            "ts": np.arange(STEPS) / 10,
            "sdc_id": "9",
            "current_time_index": np.int64(10),
            "tracks_to_predict": {"9": {"difficulty": 2}},
            "objects_of_interest": ["7"],
            "number_summary": {"counter": defaultdict(int, a=1), "types": {"VEHICLE"}},
        },
    }


def links(scene):
    return {(scene.map.id[a], scene.map.id[b], link) for a, b, link in scene.map.links}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_tracks_map_lights_and_metadata_are_read_in_every_protocol(protocol):
    scene = decode(pickle.dumps(description(), protocol))
    assert (scene.id, scene.ego, scene.dt, scene.has_heights) == ("abc", 1, 0.1, True)
    assert scene.agents.kind.tolist() == [AgentKind.OTHER, AgentKind.VEHICLE]
    assert (scene.agents.position[0, 5] + scene.origin).tolist() == [1005, 4, 1]
    assert scene.agents.valid.sum(axis=1).tolist() == [11, 11]
    assert links(scene) == {(1, 2, Link.SUCCESSOR), (1, 3, Link.SUCCESSOR), (2, 3, Link.LEFT)}
    assert scene.map.subtype.tolist() == [2, 2, 3, 2, 0]
    assert scene.map.speed_limit == pytest.approx([11.176, 0, 0, 0, 0])
    assert scene.signals.state[0, :3].tolist() == [0, SignalState.ARROW_GO, SignalState.STOP]
    assert scene.signals.valid[0, :2].tolist() == [False, True]
    assert stop_lines(scene).lane.tolist() == [1, 2]
    assert (scene.current_time_index, scene.tracks_to_predict, scene.difficulty) == (10, (1,), (2,))
    assert (scene.objects_of_interest, scene.notes) == ((0,), ())


def test_the_oldest_layout_is_read():
    old = description()
    old |= {"ts": old.pop("metadata")["ts"].tolist(), "sdc_track_index": 9}
    for state in (item["state"] for item in old["tracks"].values()):
        state["size"] = np.array([state.pop(name) for name in ("length", "width", "height")]).T
        state["valid"] = state["valid"][:, None].astype(float)
    features = old["map_features"] = {int(k): v for k, v in old["map_features"].items()}
    features[1]["exit"] = features[1].pop("exit_lanes")
    features[6] = {"polygon": np.zeros((4, 3))}
    features[6]["type"] = features[6]
    seen = np.arange(STEPS) > 4
    per_step = {"stop_point": np.outer(seen, [1020, 0, 0]), "object_state": seen * 6}
    old["dynamic_map_states"] = {"2": {"state": per_step}}
    scene = decode(pickle.dumps(old))
    assert (scene.ego, scene.agents.size[1].tolist()) == (1, [4.5, 2, 1.5])
    assert (1, 2, Link.SUCCESSOR) in links(scene)
    assert (scene.signals.stop_point + scene.origin).tolist() == [[1020, 0, 0]]
    assert scene.signals.state[0, 5] == SignalState.GO
    assert [(note.kind, note.amount) for note in scene.notes] == [("unknown_map_type", 1)]


def test_nuscenes_gets_its_ego_size_edges_and_recording_and_no_false_limit_or_height():
    window = description() | {"id": "scene-0103_a_b", "dynamic_map_states": {}}
    window["metadata"] |= {"dataset": "nuscenes", "map": "boston-seaport"}
    window["tracks"]["9"] = track(0, length=1.73, width=4.08)
    clockwise = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)])
    window["map_features"] = {
        "a-1": line("LANE_SURFACE_UNSTRUCTURE", (0, 9, 1.5), (0, 20, 1.5), speed_limit_kmh=100),
        "boundary_0": line("ROAD_LINE_SOLID_SINGLE_WHITE", *clockwise * 50),
        "boundary_1": line("ROAD_LINE_SOLID_SINGLE_WHITE", *clockwise[::-1] * 5),
    }
    scene = decode(pickle.dumps(window))
    assert scene.agents.size[1, :2] == pytest.approx([4.08, 1.73])
    assert scene.agents.position[:, 0, 0] + scene.origin[0] == pytest.approx([1000, 1001.3])
    assert (scene.recording, scene.location) == ("nuscenes/scene-0103", "boston-seaport")
    assert not (
        scene.has_heights or scene.map.has_speed_limit.any() or scene.map.points[:, 2].any()
    )
    assert scene.map.kind.tolist() == [MapKind.LANE, MapKind.ROAD_EDGE, MapKind.ROAD_EDGE]
    outer, island = (scene.map.polyline(i)[:, :2] + scene.origin[:2] for i in (1, 2))
    assert outer.tolist() == (clockwise[::-1] * 50).tolist()
    assert island.tolist() == (clockwise * 5).tolist()


def test_converted_nuplan_is_grouped_by_drive_and_its_lights_stand_where_their_lanes_begin():
    window = description()
    window["metadata"] |= {
        "dataset": "nuplan",
        "log_name": "2021.05.12.22.00.38_veh-35_01008_01518",
    }
    light = window["dynamic_map_states"]["2"]
    light |= {"stop_point": [1028.0, 0.0], "state": {"object_state": ["TRAFFIC_LIGHT_RED"] * STEPS}}
    scene = decode(pickle.dumps(window))
    assert scene.recording == "2021.05.12.22.00.38_veh-35"
    assert (scene.signals.stop_point + scene.origin).tolist() == [[1020, 0, 0]]
    assert set(scene.signals.state[0]) == {SignalState.STOP}


def converted(dataset, features):
    window = description() | {"dynamic_map_states": {}, "map_features": features}
    window["metadata"]["dataset"] = dataset
    return window


def test_a_nuscenes_track_does_not_stop_dead_where_it_ends():
    window = converted("nuscenes", {})
    window["tracks"]["9"]["state"]["velocity"][[2, 7, -1]] = 0  # step 3 is absent
    scene = decode(pickle.dumps(window))
    assert scene.agents.velocity[1, :, 0].tolist() == [10, 10, 10, 0, 10, 10, 10, 0, 10, 10, 10, 10]
    assert ("derived_motion", 1) in [note[:2] for note in scene.notes]


def test_converted_nuplan_has_its_limits_and_route_and_only_adjacent_neighbours(tmp_path):
    features = {
        name: line(
            "LANE_SURFACE_STREET",
            (990, y),
            (1040, y),
            left_neighbor=[other for other in "123" if other != name],
            speed_limit_mps=11.5,
            is_sdc_route=name == "2",
        )
        for name, y in (("1", 0), ("2", -3.5), ("3", -7))
    }
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(converted("nuplan", features)))
    (scene,) = milemark.read(tmp_path)
    assert scene.map.speed_limit.tolist() == [11.5] * 3
    assert scene.map.on_route.tolist() == [False, True, False]
    assert {(a, b) for a, b, link in links(scene) if link == Link.LEFT} == {(2, 1), (3, 2)}


def test_converted_argoverse2_has_whole_outlines_no_limit_and_assumed_sizes():
    clockwise = [(0, 0), (0, 9), (4, 9), (4, 30), (8, 30), (8, 9), (20, 9), (20, 0), (0, 0)]
    island = [(1, 1), (3, 1), (3, 3), (1, 1)]
    pieces = [clockwise[:2], clockwise[2:4], clockwise[4:8], clockwise[8:], island[:2], island[2:]]
    features = {f"boundary_{k}": line("UNKNOWN_LINE", *piece) for k, piece in enumerate(pieces)}
    features["1"] = line("LANE_SURFACE_STREET", (0, 5), (20, 5), speed_limit_mph=85.0)
    scene = decode(pickle.dumps(converted("av2", features)))
    edges = [(scene.map.polyline(i) + scene.origin)[::-1, :2].tolist() for i in (0, 1)]
    assert edges == [np.array(ring).tolist() for ring in (clockwise, island)]
    assert (len(scene.map), scene.map.speed_limit[2], scene.assumed_sizes) == (3, 0, True)
    assert ("stand_in_limit", 1) in [note[:2] for note in scene.notes]


def test_a_transposed_array_is_read_as_numpy_2_4_pickles_it():
    window = description()
    state = window["tracks"]["9"]["state"]
    stored = np.ascontiguousarray(state["position"].T)
    arguments = stored.tobytes(), stored.dtype, stored.shape, "K", (1, 0)
    state["position"] = Calls(stored.__reduce_ex__(5)[0], *arguments)
    scene = decode(pickle.dumps(window, 5))
    assert (scene.agents.position[1, 5] + scene.origin).tolist() == [1005, 0, 1]


def test_a_folder_of_only_an_index_says_where_its_scenes_lie(tmp_path):
    mapping = {"a.pkl": "../all/all_0", "b.pkl": "../all/all_0", "c.pkl": "../all/all_1"}
    (tmp_path / "dataset_mapping.pkl").write_bytes(pickle.dumps(mapping))
    with pytest.raises(milemark.MilemarkError, match=r"\(3\), in ../all/all_0, ../all/all_1;"):
        list(milemark.read(tmp_path))


class Calls:
    """Unpickling this calls a function."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_hostile_pickle_runs_nothing_and_fails_by_what_it_names(tmp_path):
    marker = tmp_path / "marker"
    content = pickle.dumps(description() | {"extra": Calls(os.mkdir, str(marker))})
    with pytest.raises(BadInput, match=r"names 'posix\.mkdir'"):
        decode(content)
    assert not marker.exists()
    pickle.loads(content)  # an ordinary unpickler does run it
    assert marker.exists()


@pytest.mark.parametrize(
    "valid",
    [
        Calls(np.ndarray, (10**12,), "u1"),
        np.array([None] * STEPS, object),
        np.ones(STEPS + 1),
        "yes",
    ],
    ids=["an array from nothing", "objects", "too long", "text"],
)
def test_an_array_that_is_not_plain_numbers_of_the_right_length_fails_the_scene(valid):
    spoiled = description()
    spoiled["tracks"]["9"]["state"]["valid"] = valid
    with pytest.raises(BadInput, match="malformed"):
        decode(pickle.dumps(spoiled))


def test_a_cut_off_pickle_is_truncated():
    with pytest.raises(BadInput, match="truncated"):
        decode(pickle.dumps(description())[:-500])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"Nr\xff\xff\xff\x7f", "malformed"),
        (b"\x8e" + (2**40).to_bytes(8, "little"), "truncated"),
        (b"})" + b"\x85" * 500_000 + b"Ns", "too_large"),
        (b"})" + b"2\x86" * 60 + b"Ns", "too_large"),
        (b"})" + b"\x85Nb" * 500_000 + b"Ns", "too_large"),
    ],
    ids=["a vast memo", "a vast string", "a deep key", "a doubling key", "a disguised deep key"],
)
def test_a_pickle_that_would_exhaust_the_unpickler_never_reaches_it(body, reason):
    with pytest.raises(BadInput, match=reason):
        decode(b"\x80\x04" + body + b".")


def test_a_damaged_pickle_is_read_or_refused():
    outcomes = set()
    for content in mutants(pickle.dumps(description()), 600):
        try:
            with np.errstate(all="ignore"):
                outcomes.add(decode(content).format)
        except BadInput as bad:
            outcomes.add(bad.reason)
    assert {"scenarionet", "malformed", "truncated"} <= outcomes
