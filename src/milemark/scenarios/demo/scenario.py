"""Writing a synthetic scene as a Waymo `Scenario` message."""

from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.encoding import double, integer, message, varint
from milemark.readers.waymo_scenario import FEATURES, MPH
from milemark.readers.wire_kernels import BYTES, FIXED32, FIXED64, VARINT
from milemark.scenarios.demo.town import Feature, Town
from milemark.scenarios.demo.traffic import Track
from milemark.scene import TIME_STEP, MapKind

_FIELDS = {kind: (field, points, subtype) for field, (kind, points, subtype) in FEATURES.items()}
_WIRE_OF = {"<f8": FIXED64, "<f4": FIXED32, "u1": VARINT}


@dataclass
class SyntheticScene:
    id: str
    town: Town
    tracks: list[Track]
    ego: int
    lights: Array  # [arms, T]
    origin: Array  # [3]: where the town lies, kilometres out as real maps do
    grade: Array  # [2]: the ground's rise per metre in x and y

    def on_ground(self, xy: Array) -> Array:
        return np.column_stack([xy, xy @ self.grade]) + self.origin


def _rows(field: int, first: int, columns: list[tuple[str, Array]]) -> bytes:
    """A repeated message of fixed size, whose fields are these columns, numbered from `first`."""
    layout = [part for dtype, _ in columns for part in ("u1", dtype)]
    table = np.zeros(len(columns[0][1]), ",".join(["u1", "u1", *layout]))
    table["f0"], table["f1"] = field << 3 | BYTES, table.itemsize - 2
    for i, (dtype, values) in enumerate(columns):
        table[f"f{2 * i + 2}"], table[f"f{2 * i + 3}"] = (first + i) << 3 | _WIRE_OF[dtype], values
    return table.tobytes()


def _points(field: int, points: Array) -> bytes:
    return _rows(field, 1, [("<f8", column) for column in points.T])


def _track(scene: SyntheticScene, number: int, track: Track) -> bytes:
    centre = scene.on_ground(track.xy) + np.array([0, 0, track.size[2] / 2])
    floats = [*np.tile(track.size, (len(centre), 1)).T, track.heading, *track.velocity.T]
    columns = [("<f8", column) for column in centre.T] + [("<f4", column) for column in floats]
    columns = [(dtype, np.where(track.valid, column, -1)) for dtype, column in columns]
    states = _rows(3, 2, [*columns, ("u1", track.valid)])
    return message(2, integer(1, number), integer(2, track.kind), states)


def _feature(scene: SyntheticScene, feature: Feature) -> bytes:
    field, points_field, type_field = _FIELDS[feature.kind]
    parts = [_points(points_field, scene.on_ground(feature.points))]
    if type_field:
        parts.append(integer(type_field, feature.subtype))
    if feature.kind is MapKind.LANE:
        entries = [lane.id for lane in scene.town.features if feature.id in lane.exits]
        parts += [
            double(1, round(feature.speed_limit / MPH)),
            message(9, *map(varint, entries)),
            message(10, *map(varint, feature.exits)),
            *(message(11, integer(1, lane)) for lane in feature.left),
            *(message(12, integer(1, lane)) for lane in feature.right),
        ]
    return message(8, integer(1, feature.id), message(field, *parts))


def _lights(scene: SyntheticScene) -> list[bytes]:
    """One DynamicMapState for each step."""
    lights = [
        (
            route.arm,
            integer(1, route.crossing.id) + _points(3, scene.on_ground(route.crossing.points[:1])),
        )
        for route in scene.town.routes
        if scene.town.has_lights
    ]
    return [
        message(7, *(message(1, fixed, integer(2, states[arm])) for arm, fixed in lights))
        for states in scene.lights.T.tolist()
    ]


def encode_scenario(scene: SyntheticScene) -> bytes:
    steps = scene.lights.shape[1]
    return b"".join(
        [
            *(double(1, step * TIME_STEP) for step in range(steps)),
            *(_track(scene, i + 1, track) for i, track in enumerate(scene.tracks)),
            message(5, scene.id.encode()),
            integer(6, scene.ego),
            *_lights(scene),
            *(_feature(scene, feature) for feature in scene.town.features),
            integer(10, min(10, steps - 1)),
        ]
    )
