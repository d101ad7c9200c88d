"""The traffic lights of a ScenarioNet scene."""

from itertools import repeat
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.readers import pickles
from milemark.readers.assemble import no_lights
from milemark.readers.polylines import with_height
from milemark.readers.problems import MAX_STATES, check_limit, malformed
from milemark.readers.scenarionet.values import feature_id
from milemark.scene import MapKind, RoadMap, Signals, SignalState

_ABSENT = 255
_STATES: dict[Any, int] = {
    None: _ABSENT,
    **{state.value: state.value for state in SignalState},
    **{f"LANE_STATE_{state.name}": state.value for state in SignalState},
    "TRAFFIC_LIGHT_RED": SignalState.STOP,
    "TRAFFIC_LIGHT_YELLOW": SignalState.CAUTION,
    "TRAFFIC_LIGHT_GREEN": SignalState.GO,
}


def _states(names: Any, steps: int) -> bytes:
    """Return a `SignalState` or `_ABSENT` for each step, from names or Waymo's numbers."""
    if isinstance(names, pickles.PickledArray):
        names = names.load().ravel()[:steps].tolist()
    codes = bytes(map(_STATES.get, names[:steps], repeat(0)))
    return codes.ljust(steps, bytes([_ABSENT]))


def _stop_point(light: dict[str, Any]) -> Array:
    """Return [3]. Older files have a point for each step, zero while the light is unseen."""
    if "stop_point" in light:
        return with_height(pickles.as_array(light["stop_point"])).reshape(3)
    points = with_height(pickles.as_array(light["state"]["stop_point"]))
    return points[points.any(axis=1).argmax()].reshape(3)


def read_lights(lights: Any, road: RoadMap, steps: int, dataset: str) -> Signals:
    if isinstance(lights, list):
        if any(any(frame) for frame in lights):
            raise malformed("its lights are a list of frames; convert it with a newer ScenarioNet")
        return no_lights(steps)
    check_limit(len(lights) * steps, MAX_STATES, "light states")
    by_lane = {feature_id(light.get("lane", name)): light for name, light in lights.items()}
    lanes = sorted(by_lane)
    codes = b"".join([_states(by_lane[lane]["state"]["object_state"], steps) for lane in lanes])
    state = np.frombuffer(codes, np.uint8).reshape(len(lanes), steps)
    points = np.array([_stop_point(by_lane[lane]) for lane in lanes]).reshape(len(lanes), 3)
    if dataset == "nuplan":
        # Its converter draws a light 8 m into the junction. Traffic stops where the lane begins.
        for point, lane in zip(points, lanes, strict=True):
            for index in np.flatnonzero((road.id == lane) & (road.kind == MapKind.LANE)):
                point[:] = road.polyline(int(index))[0]
    valid = state != _ABSENT
    return Signals(np.array(lanes, np.int64), points, state * valid, valid)
