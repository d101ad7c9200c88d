"""GPUDrive and Nocturne JSON scenes, in all four dialects. Nothing in a file names its dialect."""

import codecs
import json
import re
from itertools import chain, compress
from typing import Any, TypeVar

import msgspec
import numpy as np

from milemark.base.arrays import Array, starts
from milemark.ledger.notes import Note
from milemark.ledger.reasons import Reason
from milemark.readers.assemble import RawTracks, assemble, light_table
from milemark.readers.config import HeadingUnit
from milemark.readers.kinds import WAYMO_KINDS, agent_kinds, light_states, plain
from milemark.readers.listing import Listing, LogFile
from milemark.readers.prediction import with_prediction
from milemark.readers.problems import (
    JSON_MARKS,
    MAX_SCENE_BYTES,
    MAX_STATES,
    BadInput,
    check_limit,
    malformed,
)
from milemark.readers.protocol import Reader
from milemark.readers.waymo_example import POINT_TYPES
from milemark.scene import (
    TIME_STEP,
    MapKind,
    RoadMap,
    Scene,
    Signals,
    wrap_angle,
)

FORMAT = "gpudrive-json"
EGO_SIZE = (5.286, 2.332)  # Waymo's own car, which is the last object where nothing names it
CURRENT_STEP = 10  # as in the Waymo records that these files are made from
_MAP_KINDS = {kind.name.lower(): kind for kind in MapKind}
_SCENE_START = re.compile(rb'\W*"(name|scenario_id|objects|roads|tl_states|metadata)"\s*:')
_SCENE_KEY = re.compile(rb'"(goalPosition|tl_states|scenario_id|roads|heading)"\s*:')

Shape = TypeVar("Shape")
Number = float | None  # null is how some writers spell NaN
_NO_HEIGHT = -1.2345e300  # of a point without z: a number, so that NumPy can look for it quickly


class _Point(msgspec.Struct, gc=False):
    x: Number
    y: Number
    z: Number = _NO_HEIGHT


class _Object(msgspec.Struct, gc=False):
    type: str
    position: list[_Point]
    velocity: list[_Point]
    heading: list[Number]
    valid: list[bool | int]
    length: Number
    width: Number
    height: Number = 0.0
    id: int | str | None = None


class _Road(msgspec.Struct, gc=False):
    type: str
    geometry: list[_Point]
    id: int | None = None
    map_element_id: int = -1


class _Light(msgspec.Struct):
    state: list[str]
    x: list[Number]
    y: list[Number]
    z: list[Number] | None = None
    time_index: list[int] | None = None


class _Prediction(msgspec.Struct):
    track_index: int
    difficulty: int = 0


class _Metadata(msgspec.Struct):
    sdc_track_index: int | None = None
    tracks_to_predict: list[_Prediction | int] | None = None
    objects_of_interest: list[int | str] | None = None


class _File(msgspec.Struct):
    objects: list[_Object]
    roads: list[_Road]
    scenario_id: str | None = None
    tl_states: dict[str, _Light] | None = None
    metadata: _Metadata | None = None


class _Outline(msgspec.Struct):
    objects: msgspec.Raw
    roads: msgspec.Raw


def _parse(content: bytes, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Python writes NaN and Infinity as bare words, which only its own, slower parser reads.
        document: Any = json.loads(content)
        if shape is _Outline and isinstance(document, dict):
            document = dict.fromkeys(document, msgspec.Raw())
        return msgspec.convert(document, shape)


def check_is_scene(content: bytes) -> None:
    """Raise unless this is whole JSON with a scene's outline."""
    try:
        _parse(content, _Outline)
    except (msgspec.ValidationError, RecursionError) as error:
        if b'"goalPosition"' in content:
            raise malformed(f"it looks like a scene, but: {error}") from error
        raise BadInput(Reason.NOT_A_LOG, "JSON without 'objects' and 'roads'") from error
    except ValueError as error:
        text = content.strip()
        if text.count(b"{") > text.count(b"}") and b"{" in text[:4]:
            raise BadInput(
                Reason.TRUNCATED, f"the JSON is cut off after {len(content):,} bytes"
            ) from error
        if _SCENE_KEY.search(content):
            raise malformed(f"it is not valid JSON: {error}") from error
        raise BadInput(Reason.NOT_A_LOG, "neither valid JSON nor like a scene") from error


def _coordinates(points: list[_Point]) -> tuple[Array, bool]:
    """[N, 3], and whether all of them have a z."""
    x = np.fromiter([point.x for point in points], np.float64, len(points))
    y = np.fromiter([point.y for point in points], np.float64, len(points))
    z = np.fromiter([point.z for point in points], np.float64, len(points))
    has_z = _NO_HEIGHT not in z
    return np.array([x, y, z if has_z else np.zeros_like(z)]).T, has_z


def _in_degrees(heading: Array, velocity: Array, has_ids: bool) -> bool:
    """Take the unit under which moving agents face the way they go; in doubt, go by dialect."""
    usable = np.isfinite(heading) & np.isfinite(velocity).all(axis=1)
    moving = usable & (np.hypot(velocity[:, 0], velocity[:, 1]) > 2.0)
    if moving.any():
        course = np.arctan2(velocity[moving, 1], velocity[moving, 0])
        as_radians, as_degrees = (
            np.median(np.abs(wrap_angle(reading - course)))
            for reading in (heading[moving], np.radians(heading[moving]))
        )
        if abs(as_radians - as_degrees) > 0.1:
            return bool(as_degrees < as_radians)
    return not has_ids


def _tracks(
    objects: list[_Object], kind: Array, steps: int, unit: HeadingUnit
) -> tuple[RawTracks, bool]:
    check_limit(len(objects) * steps, MAX_STATES, "states")
    for index, item in enumerate(objects):
        for field in ("valid", "position", "heading", "velocity"):
            if (length := len(getattr(item, field))) != steps:
                raise malformed(f"object {index} has {length} values of {field} for {steps} steps")

    def valid_values(field: str) -> list[Any]:
        return list(chain(*(compress(getattr(item, field), item.valid) for item in objects)))

    valid = np.array([item.valid for item in objects], bool).reshape(len(objects), steps)
    position, has_z = _coordinates(valid_values("position"))
    velocity = _coordinates(valid_values("velocity"))[0][:, :2]
    heading = np.array(valid_values("heading"), np.float64)
    has_ids = any(item.id is not None for item in objects)
    if unit == "degrees" or (unit == "auto" and _in_degrees(heading, velocity, has_ids)):
        heading = np.radians(heading)
    size = np.array([(item.length, item.width, item.height) for item in objects], np.float64)
    tracks = RawTracks(
        id=[str(index if item.id is None else item.id) for index, item in enumerate(objects)],
        kind=kind,
        valid=valid,
        position=position,
        heading=heading,
        velocity=velocity,
        size=np.repeat(size.reshape(-1, 3), valid.sum(axis=1), axis=0),
    )
    return tracks, has_z


def _road(roads: list[_Road]) -> tuple[RoadMap, bool]:
    for road in roads:
        if plain(road.type) not in _MAP_KINDS:
            raise malformed(f"a road has the type {road.type!r}; known are {', '.join(_MAP_KINDS)}")
    points, has_z = _coordinates([point for road in roads for point in road.geometry])
    road_map = RoadMap(
        id=np.array([i if road.id is None else road.id for i, road in enumerate(roads)], np.int64),
        kind=np.array([_MAP_KINDS[plain(road.type)] for road in roads], int),
        subtype=np.array([POINT_TYPES.get(road.map_element_id, (0, 0))[1] for road in roads], int),
        speed_limit=np.zeros(len(roads)),
        start=starts([len(road.geometry) for road in roads]),
        points=points,
        links=np.zeros((0, 3)),
        on_route=np.zeros(len(roads), bool),
    )
    return road_map, has_z


def _signals(lights: dict[str, _Light], steps: int) -> tuple[Signals, tuple[Note, ...]]:
    numbers: list[tuple[int, int]] = []
    points: list[tuple[Number, Number, Number]] = []
    for lane, light in lights.items():
        times = range(len(light.state)) if light.time_index is None else light.time_index
        heights = light.z or [0.0] * len(light.x)
        if len({*map(len, (light.state, times, light.x, light.y, heights))}) > 1:
            raise malformed(f"the lists of traffic light {lane!r} differ in length")
        if not re.fullmatch(r"-?[0-9]{1,19}", lane):
            raise malformed(f"a traffic light's lane id, {lane!r}, is not a number")
        numbers += [(int(lane), step) for step in times]
        points += zip(light.x, light.y, heights, strict=True)
    lane_id, step = np.array(numbers, np.int64).reshape(-1, 2).T
    state, notes = light_states([name for light in lights.values() for name in light.state])
    point = np.array(points, np.float64).reshape(-1, 3)
    return light_table(lane_id, step, state, point, steps), notes


def _ego(file: _File) -> int | None:
    if file.metadata and file.metadata.sdc_track_index is not None:
        return file.metadata.sdc_track_index
    for last in file.objects[-1:]:
        if np.allclose((last.length or 0, last.width or 0), EGO_SIZE, atol=1e-3):
            return len(file.objects) - 1
    return None


def decode(content: bytes, headings: HeadingUnit) -> Scene:
    try:
        file = _parse(content, _File)
        lights = file.tl_states or {}
        # The objects give the length of the scene; without any, the lights do.
        light_steps = [
            max(light.time_index or [len(light.state) - 1]) + 1 for light in lights.values()
        ]
        steps = len(file.objects[0].valid) if file.objects else max([1, *light_steps])
        kind, notes = agent_kinds([item.type for item in file.objects], WAYMO_KINDS)
        tracks, agents_have_z = _tracks(file.objects, kind, steps, headings)
        road, map_has_z = _road(file.roads)
        signals, light_notes = _signals(lights, steps)
    except UnicodeDecodeError as error:
        raise malformed(f"its text is not UTF-8: {error}") from error
    except (msgspec.ValidationError, OverflowError) as error:
        raise malformed(str(error)) from error
    scene = assemble(
        scene_id=file.scenario_id or "",
        format_name=FORMAT,
        dt=TIME_STEP,
        ego=_ego(file),
        tracks=tracks,
        road=road,
        signals=signals,
        has_heights=agents_have_z and map_has_z,
    )
    metadata = file.metadata or _Metadata()
    entries = (
        _Prediction(e) if isinstance(e, int) else e for e in metadata.tracks_to_predict or ()
    )
    difficulty = {entry.track_index: entry.difficulty for entry in entries}
    of_interest = map(str, metadata.objects_of_interest or ())
    return with_prediction(
        scene.with_notes(notes + light_notes), CURRENT_STEP, difficulty, of_interest
    )


class JsonReader(Reader):
    name = FORMAT
    suffixes = (".json",)

    def __init__(self, headings: HeadingUnit) -> None:
        self._headings = headings

    def recognises(self, log: LogFile) -> bool:
        if not self.promises(log.path.name):
            return False
        return log.path.stat().st_size <= MAX_SCENE_BYTES or bool(_SCENE_START.match(log.head))

    def list_scenes(self, log: LogFile) -> Listing:
        check_is_scene(log.markup(JSON_MARKS))
        return super().list_scenes(log)

    def read(self, log: LogFile) -> Scene:
        return decode(log.markup(JSON_MARKS), self._headings)
