"""ScenarioNet's pickled scenario descriptions, which hold converted Waymo, nuScenes and nuPlan."""

import posixpath
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from milemark.ledger.reasons import Reason
from milemark.readers import pickles
from milemark.readers.assemble import assemble
from milemark.readers.boxes import with_ego_centred, with_objects_still
from milemark.readers.clock import on_even_clock, time_step
from milemark.readers.listing import LogFile
from milemark.readers.nuplan.files import drive_of
from milemark.readers.prediction import with_prediction
from milemark.readers.problems import BadInput, malformed, parsing
from milemark.readers.protocol import Reader
from milemark.readers.scenarionet.road import read_road
from milemark.readers.scenarionet.tracks import (
    read_lights,
    read_tracks,
    with_ego_lengthwise,
    without_false_stops,
)
from milemark.readers.scenarionet.values import text
from milemark.scene import AgentKind, Scene

FORMAT = "scenarionet"
_LOGGED_AT_REAR_AXLE = ("nuscenes", "av2")
_MAPPING = "dataset_mapping.pkl"
_SUMMARY = "dataset_summary.pkl"
_INDEX_FILES = (_MAPPING, _SUMMARY)
_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def _recording(scene_id: str, dataset: str, metadata: dict[str, Any]) -> str:
    """Name the log that the scene was cut from. Converters move each window's origin."""
    if dataset == "nuplan":
        return drive_of(text(metadata.get("log_name", "")))
    match = re.match(r"scene-\d+", scene_id)
    return f"nuscenes/{match[0]}" if match else ""


def _with_metadata(scene: Scene, dataset: str, metadata: dict[str, Any]) -> Scene:
    index = {name: agent for agent, name in enumerate(scene.agents.id.tolist())}
    difficulty = {
        index[text(name)]: int(entry.get("difficulty", 0))
        for name, entry in (metadata.get("tracks_to_predict") or {}).items()
        if text(name) in index
    }
    current = metadata.get("current_time_index")
    scene = with_prediction(
        scene,
        None if current is None else int(current),
        difficulty,
        map(text, metadata.get("objects_of_interest") or ()),
    )
    tag = metadata.get("scenario_type")
    return replace(
        scene,
        recording=_recording(scene.id, dataset, metadata),
        location=text(metadata.get("map") or ""),
        tags=(text(tag),) if tag else (),
    )


def _scene(description: dict[str, Any]) -> Scene:
    metadata = description.get("metadata", description)  # the oldest files keep it at the top
    dataset = text(metadata.get("dataset", "waymo")).lower().replace("argoverse2", "av2")
    times = pickles.as_array(metadata.get("ts", ())).astype(np.float64).ravel()
    tracks, track_notes = read_tracks(description["tracks"], max(len(times), 1))
    road, road_notes, map_has_z = read_road(description["map_features"] or {}, dataset)
    steps = tracks.valid.shape[1]
    lights = description.get("dynamic_map_states") or {}
    signals, light_notes = read_lights(lights, road, steps, dataset)
    # In the oldest files, the so-called index is the ego's id.
    ego = text(metadata.get("sdc_id", metadata.get("sdc_track_index")))
    scene = assemble(
        scene_id=text(description.get("id", "")),
        format_name=FORMAT,
        dt=time_step(times),
        ego=tracks.id.index(ego) if ego in tracks.id else None,
        tracks=tracks,
        road=road,
        signals=signals,
        has_heights=map_has_z and bool(tracks.position[:, 2].any()),
    )
    scene = _with_metadata(
        scene.with_notes(track_notes + road_notes + light_notes), dataset, metadata
    )
    if dataset == "nuscenes":
        scene = without_false_stops(scene)
    if dataset == "av2":  # its converter gives each kind of agent one size
        scene = replace(scene, assumed_sizes=True)
    if dataset in _LOGGED_AT_REAR_AXLE:
        scene = with_ego_centred(scene)
    if dataset == "nuplan":
        scene = with_objects_still(scene, scene.agents.kind == AgentKind.OTHER)
    return on_even_clock(with_ego_lengthwise(scene), times)


def decode(content: bytes) -> Scene:
    description = pickles.load(content)
    if not isinstance(description, dict) or not {"tracks", "map_features"} <= description.keys():
        raise malformed("it is a pickle, but not of a dict with 'tracks' and 'map_features'")
    with parsing("it is not a sound ScenarioNet scene", *_SHAPE_ERRORS):
        return _scene(description)


def _described_mapping(log: LogFile) -> str:
    """Return what a data set's index of folders is, and where it says that the scenes lie."""
    try:
        mapping = pickles.load(log.content())
    except BadInput:
        mapping = None
    folders = Counter(map(text, mapping.values())) if isinstance(mapping, dict) else Counter()
    outside = sorted(name for name in folders if posixpath.normpath(name).startswith(("..", "/")))
    if not outside:
        return "ScenarioNet's index of a data set's folders, and no scene"
    shown = ", ".join(name[:200] for name in outside[:3]) + (", ..." if len(outside) > 3 else "")
    count = sum(folders[name] for name in outside)
    return (
        f"ScenarioNet's index of scenes that lie elsewhere ({count:,}), in {shown}; give those "
        "folders as sources"
    )


class ScenarioNetReader(Reader):
    name = FORMAT
    suffixes = (".pkl",)

    def promises(self, file_name: str) -> bool:
        return super().promises(file_name) and file_name not in _INDEX_FILES

    def name_key(self, file_name: str) -> str:
        return file_name if file_name in _INDEX_FILES else super().name_key(file_name)

    def recognises(self, log: LogFile) -> bool:
        if log.path.name == _MAPPING:
            raise BadInput(Reason.NOT_A_LOG, _described_mapping(log))
        if log.path.name == _SUMMARY:
            detail = f"ScenarioNet's summary, not in a log format; {_MAPPING} says where scenes lie"
            raise BadInput(Reason.NOT_A_LOG, detail)
        return super().recognises(log)

    def read(self, log: LogFile) -> Scene:
        return decode(log.content())
