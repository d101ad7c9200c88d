"""Writing a synthetic scene as a Waymo `Scenario` message."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.units import MPH
from milemark.scenarios.demo.town import Feature, Town
from milemark.scenarios.demo.traffic import Track
from milemark.scenarios.demo.waymo_messages import WAYMO
from milemark.scene import TIME_STEP, MapKind, Signals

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
