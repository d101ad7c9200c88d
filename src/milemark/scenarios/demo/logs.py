"""The demo corpus: synthetic scenes, with a few awkward ones that show the ledger at work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.readers.encoding import Field, message_classes
from milemark.readers.tfrecord import frame
from milemark.readers.units import MPH
from milemark.scenarios.demo.config import DemoConfig
from milemark.scenarios.demo.town import Feature, Town, build_town
from milemark.scenarios.demo.traffic import Track, record_towns
from milemark.scene import TIME_STEP, AgentKind, MapKind, Signals

WAYMO = message_classes(
    "waymo",
    {
        "Point": {"x": Field(1, "double"), "y": Field(2, "double"), "z": Field(3, "double")},
        "State": {
            "x": Field(2, "double"),
            "y": Field(3, "double"),
            "z": Field(4, "double"),
            "length": Field(5, "float"),
            "width": Field(6, "float"),
            "height": Field(7, "float"),
            "heading": Field(8, "float"),
            "vx": Field(9, "float"),
            "vy": Field(10, "float"),
            "valid": Field(11, "bool"),
        },
        "Track": {
            "id": Field(1, "int32"),
            "kind": Field(2, "int32"),
            "states": Field(3, "State", repeated=True),
        },
        "Light": {
            "lane": Field(1, "int64"),
            "state": Field(2, "int32"),
            "stop_point": Field(3, "Point"),
        },
        "Lights": {"lights": Field(1, "Light", repeated=True)},
        "Neighbour": {"id": Field(1, "int64")},
        "Lane": {
            "speed_limit_mph": Field(1, "double"),
            "subtype": Field(2, "int32"),
            "points": Field(8, "Point", repeated=True),
            "entries": Field(9, "int64", repeated=True, packed=True),
            "exits": Field(10, "int64", repeated=True, packed=True),
            "left": Field(11, "Neighbour", repeated=True),
            "right": Field(12, "Neighbour", repeated=True),
        },
        "Line": {"subtype": Field(1, "int32"), "points": Field(2, "Point", repeated=True)},
        "Sign": {"points": Field(2, "Point", repeated=True)},  # there is always one
        "Area": {"points": Field(1, "Point", repeated=True)},
        # Besides its id, a feature has the one field that is named after its `MapKind`.
        "MapFeature": {
            "id": Field(1, "int64"),
            "lane": Field(3, "Lane"),
            "road_line": Field(4, "Line"),
            "road_edge": Field(5, "Line"),
            "stop_sign": Field(7, "Sign"),
            "crosswalk": Field(8, "Area"),
            "speed_bump": Field(9, "Area"),
            "driveway": Field(10, "Area"),
        },
        "Scenario": {
            "timestamps": Field(1, "double", repeated=True),
            "tracks": Field(2, "Track", repeated=True),
            "id": Field(5, "string"),
            "ego": Field(6, "int32"),
            "lights_by_step": Field(7, "Lights", repeated=True),
            "map_features": Field(8, "MapFeature", repeated=True),
            "current_step": Field(10, "int32"),
        },
    },
)


INVALID = -1  # what Waymo's invalid states hold
CURRENT_STEP = 10  # the last of the history, in Waymo's tasks


@dataclass
class SyntheticScene:
    id: str
    town: Town
    tracks: list[Track]
    ego: int
    lights: Signals  # with stop points in the town's frame
    origin: Array  # [3]: where the town lies, kilometres out as real maps do
    grade: Array  # [2]: the ground's rise per metre in x and y

    def on_ground(self, xy: Array) -> Array:
        return np.column_stack([xy, xy @ self.grade]) + self.origin


def _add_track(message: Any, scene: SyntheticScene, number: int, track: Track) -> None:
    centre = scene.on_ground(track.xy) + np.array([0, 0, track.size[2] / 2])
    size = np.tile(track.size, (len(centre), 1))
    table = np.column_stack([centre, size, track.heading, track.velocity])
    table[~track.valid] = INVALID
    states = message.tracks.add(id=number, kind=track.kind).states
    for row, valid in zip(table.tolist(), track.valid.tolist(), strict=True):
        x, y, z, length, width, height, heading, vx, vy = row
        states.add(
            x=x,
            y=y,
            z=z,
            length=length,
            width=width,
            height=height,
            heading=heading,
            vx=vx,
            vy=vy,
            valid=valid,
        )


def _add_feature(message: Any, scene: SyntheticScene, feature: Feature) -> None:
    body = getattr(message.map_features.add(id=feature.id), feature.kind.name.lower())
    add_point = body.points.add
    for x, y, z in scene.on_ground(feature.points).tolist():
        add_point(x=x, y=y, z=z)
    if feature.kind in (MapKind.LANE, MapKind.ROAD_LINE, MapKind.ROAD_EDGE):
        body.subtype = feature.subtype
    if feature.kind is MapKind.LANE:
        body.speed_limit_mph = round(feature.speed_limit / MPH)
        body.entries.extend(lane.id for lane in scene.town.features if feature.id in lane.exits)
        body.exits.extend(feature.exits)
        body.left.extend(WAYMO.Neighbour(id=lane) for lane in feature.left)
        body.right.extend(WAYMO.Neighbour(id=lane) for lane in feature.right)


def _lights(scene: SyntheticScene, states: tuple[int, ...]) -> Any:
    """Return the lights of a step at which they have these states."""
    message = WAYMO.Lights()
    lanes = scene.lights.lane_id.tolist()
    stop_points = scene.on_ground(scene.lights.stop_point[:, :2]).tolist()
    for lane, state, (x, y, z) in zip(lanes, states, stop_points, strict=True):
        message.lights.add(lane=lane, state=state, stop_point=WAYMO.Point(x=x, y=y, z=z))
    return message


def encode_scenario(scene: SyntheticScene) -> bytes:
    states_by_step = list(map(tuple, scene.lights.state.T.tolist()))
    lights = {states: _lights(scene, states) for states in set(states_by_step)}
    steps = len(states_by_step)
    message = WAYMO.Scenario(
        id=scene.id,
        ego=scene.ego,
        timestamps=[step * TIME_STEP for step in range(steps)],
        current_step=min(CURRENT_STEP, steps - 1),
        lights_by_step=[lights[states] for states in states_by_step],
    )
    for number, track in enumerate(scene.tracks, 1):
        _add_track(message, scene, number, track)
    for feature in scene.town.features:
        _add_feature(message, scene, feature)
    return message.SerializeToString()


SCENES_PER_FILE = 40
EGO_TRAVEL = 20.0  # metres: the least from the ego's first place to its last
README = """These logs are synthetic: Milemark generated them, and no vehicle recorded them.
This file is no log, so the ledger counts it as dropped.
"""


def _travel(track: Track) -> float:
    """Return the metres from start to end of a car that is there throughout, or else 0."""
    if track.kind is not AgentKind.VEHICLE or not track.valid.all():
        return 0.0
    return float(np.linalg.norm(track.xy[-1] - track.xy[0]))


def synthetic_scenes(names: Sequence[str], seed: int) -> list[SyntheticScene]:
    """Return a scene for each name. A town in which no car can be the ego is drawn again."""
    randoms = {name: np.random.default_rng(seed_of("demo", seed, name)) for name in names}
    scenes: dict[str, SyntheticScene] = {}
    while missing := [name for name in names if name not in scenes]:
        towns = [build_town(randoms[name]) for name in missing]
        logs = record_towns(towns, [randoms[name] for name in missing])
        for name, town, log in zip(missing, towns, logs, strict=True):
            travelled = [_travel(track) for track in log.tracks]
            if max(travelled, default=0) > EGO_TRAVEL:
                scenes[name] = SyntheticScene(
                    id=f"synthetic-{name}",
                    town=town,
                    tracks=log.tracks,
                    ego=int(np.argmax(travelled)),
                    lights=log.lights,
                    origin=randoms[name].uniform([-8000, -8000, 0], [8000, 8000, 200]),
                    grade=randoms[name].uniform(-0.03, 0.03, 2),
                )
    return [scenes[name] for name in names]


def _awkward_records(seed: int) -> list[bytes]:
    scenes = synthetic_scenes(["ego-only", "nan", "gap", "jump", "damaged", "0000"], seed)
    alone, nan, gap, jump, damaged, _duplicate = scenes
    alone.tracks = [alone.tracks[alone.ego]]
    alone.ego = 0
    nan.tracks[nan.ego].xy[40, 0] = np.nan
    gap.tracks[gap.ego].valid[30:50] = False
    jump.tracks[jump.ego].heading[45] += np.pi  # a detector that flips a box for one frame
    records = {scene.id: frame(encode_scenario(scene)) for scene in scenes}
    records[damaged.id] = records[damaged.id].replace(b"damaged", b"DAMAGED")
    return list(records.values())


def write_demo(folder: Path, config: DemoConfig) -> None:
    folder.mkdir(parents=True)
    (folder / "README.txt").write_text(README)
    (folder / "awkward.tfrecord").write_bytes(b"".join(_awkward_records(config.seed)))
    firsts = range(0, config.scenes, SCENES_PER_FILE)
    for number, first in enumerate(firsts):
        stop = min(first + SCENES_PER_FILE, config.scenes)
        scenes = synthetic_scenes([f"{scene:04d}" for scene in range(first, stop)], config.seed)
        with (folder / f"synthetic.tfrecord-{number:05d}-of-{len(firsts):05d}").open("wb") as file:
            file.writelines(frame(encode_scenario(scene)) for scene in scenes)
