"""The traffic lights of a ScenarioNet scene."""

from itertools import repeat
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.readers import pickles
from milemark.readers.assemble import no_lights
from milemark.readers.kinds import light_states
from milemark.readers.polylines import with_height
from milemark.readers.problems import MAX_STATES, check_limit, malformed
from milemark.readers.scenarionet.values import feature_id, text
from milemark.scene import MapKind, RoadMap, Signals, SignalState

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
