"""Waymo Open Motion `tf.Example` records: fixed slots, with -1 in the unused ones."""

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.readers.assemble import RawTracks, assemble, light_table
from milemark.readers.prediction import with_prediction
from milemark.readers.problems import MAX_STATES, BadInput, check_limit, malformed, parsing
from milemark.readers.tf_features import example_features
from milemark.readers.wire import Messages
from milemark.scene import TIME_STEP, MapKind, RoadMap, Scene, Signals

FORMAT = "waymo-example"
# A map point's type -> kind and subtype. GPUDrive's `map_element_id` uses the same numbers.
POINT_TYPES = {
    first + subtype: (kind, subtype)
    for kind, first, subtypes in (
        (MapKind.LANE, 0, 4),
        (MapKind.ROAD_LINE, 5, 9),
        (MapKind.ROAD_EDGE, 14, 3),
        (MapKind.STOP_SIGN, 17, 1),
        (MapKind.CROSSWALK, 18, 1),
        (MapKind.SPEED_BUMP, 19, 1),
        (MapKind.DRIVEWAY, 20, 1),
    )
    for subtype in range(subtypes)
}
_PERIODS = ("past", "current", "future")


def is_example(record: Messages) -> bool:
    try:
        return b"state/current/valid" in record.singular(1).repeated(1).strings(1).values()
    except BadInput:
        return False


class _Example:
    def __init__(self, payload: bytes) -> None:
        self.features = example_features(Messages.root(payload))
        # Records of the test split may have no future.
        self.periods = _PERIODS[: 2 + (b"state/future/valid" in self.features)]

    def table(self, key: str, rows: int, columns: int = -1) -> Array:
        values = self.features.get(key.encode())
        if not isinstance(values, np.ndarray):
            raise malformed(f"it has no numbers under {key}")
        with parsing(key, ValueError):
            return values.reshape(rows, columns)

    def states(self, name: str, slots: int, steps: list[int]) -> Array:
        """[slots, T]. Agents are stored one after another, and lights step by step."""
        parts = (
            self.table(f"state/{p}/{name}", slots, n)
            for p, n in zip(self.periods, steps, strict=True)
        )
        return np.concatenate(list(parts), axis=1)

    def flags(self, name: str, used: Array) -> Array:
        """Return a value for each used slot; 0 if the record has no such key."""
        if f"state/{name}".encode() not in self.features:
            return np.zeros(used.sum(), int)
        return self.table(f"state/{name}", 1, len(used))[0, used]

    def lights(self, name: str, steps: list[int], slots: int) -> Array:
        keys = (f"traffic_light_state/{period}/{name}" for period in self.periods)
        return np.concatenate(
            [self.table(key, n, slots) for key, n in zip(keys, steps, strict=True)]
        )


def _tracks(example: _Example, ids: Array, steps: list[int]) -> tuple[RawTracks, Array]:
    """Return the tracks, and which slots they are in."""
    check_limit(len(ids) * sum(steps), MAX_STATES, "states")
    valid = example.states("valid", len(ids), steps) == 1
    used = valid.any(axis=1) | (ids >= 0)

    def columns(*names: str) -> Array:
        return np.stack(
            [example.states(name, len(ids), steps)[valid] for name in names], 1, dtype=np.float64
        )

    tracks = RawTracks(
        id=[f"{number:.0f}" for number in ids[used]],
        kind=example.table("state/type", 1, len(ids))[0, used],
        valid=valid[used],
        position=columns("x", "y", "z"),
        heading=columns("bbox_yaw")[:, 0],
        velocity=columns("velocity_x", "velocity_y"),
        size=columns("length", "width", "height"),
    )
    return tracks, used


def _road(example: _Example) -> RoadMap:
    valid = example.table("roadgraph_samples/valid", 1)[0] == 1
    ids, types = (example.table(f"roadgraph_samples/{n}", 1, len(valid))[0] for n in ("id", "type"))
    chosen = np.flatnonzero(valid & np.isin(types, list(POINT_TYPES)))
    chosen = chosen[np.argsort(ids[chosen], kind="stable")]
    lines, first, lengths = np.unique(ids[chosen], return_index=True, return_counts=True)
    kind, subtype = np.array([POINT_TYPES[t] for t in types[chosen[first]]], int).reshape(-1, 2).T
    return RoadMap(
        id=lines,
        kind=kind,
        subtype=subtype,
        speed_limit=np.zeros(len(lines)),
        start=starts(lengths),
        points=example.table("roadgraph_samples/xyz", len(valid), 3)[chosen].astype(np.float64),
        links=np.zeros((0, 3)),
        on_route=np.zeros(len(lines), bool),
    )


def _signals(example: _Example, steps: list[int]) -> Signals:
    """A slot is not a lane: it holds different lanes at different steps."""
    slots = example.table("traffic_light_state/current/valid", 1).size
    valid = example.lights("valid", steps, slots) == 1
    lane, state, *point = (
        example.lights(name, steps, slots)[valid] for name in ("id", "state", "x", "y", "z")
    )
    return light_table(
        lane, np.nonzero(valid)[0], state, np.stack(point, 1, dtype=np.float64), sum(steps)
    )


def decode(payload: bytes) -> Scene:
    example = _Example(payload)
    ids = example.table("state/id", 1)[0]
    steps = [
        example.table(f"state/{period}/valid", len(ids)).shape[1] for period in example.periods
    ]
    tracks, used = _tracks(example, ids, steps)
    ego = np.flatnonzero(example.table("state/is_sdc", 1, len(ids))[0, used] == 1)
    name = example.features.get(b"scenario/id")
    with parsing("its scenario/id is not UTF-8", UnicodeDecodeError):
        scene_id = name.decode() if isinstance(name, bytes) else ""
    scene = assemble(
        scene_id=scene_id,
        format_name=FORMAT,
        dt=TIME_STEP,
        ego=int(ego[0]) if len(ego) else None,
        tracks=tracks,
        road=_road(example),
        signals=_signals(example, steps),
        has_heights=True,
    )
    level = example.flags("difficulty_level", used)
    to_predict = np.flatnonzero(example.flags("tracks_to_predict", used) == 1).tolist()
    difficulty = {agent: int(level[agent]) for agent in to_predict}
    of_interest = scene.agents.id[example.flags("objects_of_interest", used) == 1].tolist()
    return with_prediction(scene, steps[0], difficulty, of_interest)
