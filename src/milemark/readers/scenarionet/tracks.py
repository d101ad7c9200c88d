"""What changes in a ScenarioNet scene: its tracks and its traffic lights."""

from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers import pickles
from milemark.readers.assemble import RawTracks, no_lights, no_tracks
from milemark.readers.kinds import WAYMO_KINDS, agent_kinds, light_states
from milemark.readers.polylines import with_height
from milemark.readers.problems import MAX_STATES, check_limit, malformed
from milemark.readers.scenarionet.values import feature_id, text
from milemark.scene import AgentKind, MapKind, RoadMap, Scene, Signals, SignalState

_KINDS = WAYMO_KINDS | dict.fromkeys(
    ("traffic_cone", "traffic_barrier", "traffic_object"), AgentKind.OTHER
)


def _column(states: list[dict[str, Any]], name: str, steps: int) -> Array:
    """Return one field of all tracks as [A * T, columns]. It is stored as [T] or [T, columns]."""
    values = [state[name] for state in states]
    if together := pickles.joined(values):
        array, lengths = together
    else:
        parts = []
        for value in values:
            parts.append(pickles.as_array(value))
            check_limit(parts[-1].size * len(values), 3 * MAX_STATES, f"values of {name}")
        lengths = [len(part) for part in parts]
        array = np.concatenate([part.reshape(len(part), -1) for part in parts])
    if set(lengths) != {steps}:
        odd = next(length for length in lengths if length != steps)
        raise malformed(f"a track has {odd} values of {name} for {steps} steps")
    return array.reshape(len(array), -1)


def read_tracks(tracks: dict[Any, Any], timestamps: int) -> tuple[RawTracks, tuple[Note, ...]]:
    if not tracks:
        return no_tracks(timestamps), ()
    states = [track["state"] for track in tracks.values()]
    steps = len(pickles.as_array(states[0]["valid"]))
    check_limit(len(states) * steps, MAX_STATES, "states")
    valid = _column(states, "valid", steps).reshape(len(states), steps) > 0
    slots = np.flatnonzero(valid)

    def valid_rows(name: str) -> Array:
        return _column(states, name, steps).take(slots, axis=0)

    if "length" in states[0]:
        size = np.array([valid_rows(name)[:, 0] for name in ("length", "width", "height")]).T
    else:
        size = valid_rows("size")
    kind, notes = agent_kinds([text(track.get("type")) for track in tracks.values()], _KINDS)
    raw = RawTracks(
        id=[text(name) for name in tracks],
        kind=kind,
        valid=valid,
        position=with_height(valid_rows("position")).reshape(len(slots), 3),
        heading=valid_rows("heading")[:, 0],
        velocity=valid_rows("velocity")[:, :2].reshape(len(slots), 2),
        size=size.reshape(len(slots), 3),
    )
    return raw, notes


def without_false_stops(scene: Scene) -> Scene:
    """Return the scene with each track ending at the speed that it had a step before.

    The nuScenes converter takes speeds from the next position, and writes 0 where there is none.
    """
    valid, velocity = scene.agents.valid, scene.agents.velocity.copy()
    is_last = valid & ~np.pad(valid[:, 1:], ((0, 0), (0, 1)))
    agent, step = np.nonzero(is_last[:, 1:])
    is_false = ~velocity[agent, step + 1].any(axis=1) & velocity[agent, step].any(axis=1)
    agent, step = agent[is_false], step[is_false]
    velocity[agent, step + 1] = velocity[agent, step]
    detail = "a track's last speed was a stand-in of 0, and is that of the step before"
    notes = noted(NoteKind.DERIVED_MOTION, len(np.unique(agent)), detail)
    return replace(scene, agents=replace(scene.agents, velocity=velocity)).with_notes(notes)


def with_ego_lengthwise(scene: Scene) -> Scene:
    """Return the scene with an ego that is longer than wide. The nuScenes converter swaps them."""
    if scene.ego is None:
        return scene
    length, width, height = scene.agents.size[scene.ego]
    if length >= width or scene.agents.kind[scene.ego] != AgentKind.VEHICLE:
        return scene
    size = scene.agents.size.copy()
    size[scene.ego] = width, length, height
    notes = noted(NoteKind.SWAPPED_SIZE, 1, f"the ego was {length:.2f} m long, {width:.2f} m wide")
    return replace(scene, agents=replace(scene.agents, size=size)).with_notes(notes)


_ABSENT = 255
_UNREAD = 254
_STATES: dict[Any, int] = {  # the usual spellings, which need no closer look
    None: _ABSENT,
    **{state.value: state.value for state in SignalState},
    **{f"LANE_STATE_{state.name}": state.value for state in SignalState},
}


def _states(rows: list[Any], steps: int) -> tuple[Array, tuple[Note, ...]]:
    """Return [S, T]: a `SignalState` or `_ABSENT`, from each light's names or Waymo's numbers."""
    names: list[Any] = []
    for row in rows:
        own = row.load().ravel()[:steps].tolist() if isinstance(row, pickles.PickledArray) else row
        names += [*own[:steps], *[None] * (steps - len(own))]
    state = np.frombuffer(bytearray(map(_STATES.get, names, repeat(_UNREAD))), np.uint8)
    unread = np.flatnonzero(state == _UNREAD)
    state[unread], notes = light_states([text(names[place]) for place in unread.tolist()])
    return state.reshape(len(rows), steps), notes


def _stop_point(light: dict[str, Any]) -> Array:
    """Return [3]. Older files have a point for each step, zero while the light is unseen."""
    if "stop_point" in light:
        return with_height(pickles.as_array(light["stop_point"])).reshape(3)
    points = with_height(pickles.as_array(light["state"]["stop_point"]))
    return points[points.any(axis=1).argmax()].reshape(3)


def read_lights(
    lights: Any, road: RoadMap, steps: int, dataset: str
) -> tuple[Signals, tuple[Note, ...]]:
    if isinstance(lights, list):
        if any(any(frame) for frame in lights):
            raise malformed("its lights are a list of frames; convert it with a newer ScenarioNet")
        return no_lights(steps), ()
    check_limit(len(lights) * steps, MAX_STATES, "light states")
    by_lane = {feature_id(light.get("lane", name)): light for name, light in lights.items()}
    lanes = sorted(by_lane)
    state, notes = _states([by_lane[lane]["state"]["object_state"] for lane in lanes], steps)
    points = np.array([_stop_point(by_lane[lane]) for lane in lanes]).reshape(len(lanes), 3)
    if dataset == "nuplan":
        # Its converter draws a light 8 m into the junction. Traffic stops where the lane begins.
        for point, lane in zip(points, lanes, strict=True):
            for index in np.flatnonzero((road.id == lane) & (road.kind == MapKind.LANE)):
                point[:] = road.polyline(int(index))[0]
    valid = state != _ABSENT
    return Signals(np.array(lanes, np.int64), points, state * valid, valid), notes
