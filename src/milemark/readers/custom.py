"""`build_scene`, with which the user's own readers make their scenes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from milemark.readers.assemble import RawTracks, assemble, no_lights
from milemark.readers.polylines import Polyline, road_map, with_height
from milemark.scene import TIME_STEP, AgentKind, Scene, Signals


def build_scene(
    scene_id: str,
    *,
    position: ArrayLike,
    heading: ArrayLike,
    velocity: ArrayLike,
    valid: ArrayLike,
    size: ArrayLike,
    kind: ArrayLike = AgentKind.VEHICLE,
    agent_ids: Sequence[object] | None = None,
    dt: float = TIME_STEP,
    ego: int | None = None,
    polylines: Sequence[Polyline] = (),
    signals: Signals | None = None,
    **labels: Any,
) -> Scene:
    """Build a checked `Scene` of A agents and T steps from arrays, as a reader of your own does.

    Args:
        scene_id: Its id. If it is empty, the scene is named by a hash of its content.
        position: The box centres [A, T, 2 or 3], in metres in source coordinates.
        heading: [A, T], in radians counter-clockwise from +x.
        velocity: [A, T, 2], in m/s in the world frame.
        valid: bool [A, T]. The other arrays may hold anything where it is False.
        size: Length, width and optionally height in metres, for all agents or for each.
        kind: An `AgentKind` for all agents or for each.
        agent_ids: A unique id for each agent. The default is its index.
        dt: Seconds between steps.
        ego: The index of the recording vehicle.
        polylines: The map, as `Polyline` objects.
        signals: The traffic lights, with their stop points in source coordinates.
        labels: Any of `recording`, `location`, `tags` and `assumed_sizes`, as in `Scene`.

    Example::

        scene = milemark.build_scene(
            "drive-1", position=xy, heading=yaw, velocity=v, valid=seen, size=(4.5, 1.9), ego=0
        )
    """
    mask = np.asarray(valid, bool)
    count, steps = mask.shape
    ids = [str(name) for name in (range(count) if agent_ids is None else agent_ids)]
    if len(ids) != count or not dt >= 0.001:
        raise ValueError(f"got {len(ids)} agent ids for {count} agents, and a dt of {dt} s")
    tracks = RawTracks(
        id=ids,
        kind=np.broadcast_to(kind, count),
        valid=mask,
        position=with_height(position).reshape(count, steps, 3)[mask],
        heading=np.asarray(heading, np.float64)[mask],
        velocity=np.asarray(velocity, np.float64)[mask].reshape(mask.sum(), 2),
        size=np.repeat(np.broadcast_to(with_height(size), (count, 3)), mask.sum(axis=1), axis=0),
    )
    if signals is not None and signals.state.shape != (len(signals), steps):
        raise ValueError(f"signals.state has the shape {signals.state.shape} for {steps} steps")
    with np.errstate(invalid="ignore", over="ignore"):
        scene = assemble(
            scene_id=scene_id,
            format_name="custom",
            dt=float(dt),
            ego=None if ego is None else int(ego),
            tracks=tracks,
            road=road_map(polylines),
            signals=no_lights(steps) if signals is None else signals,
            has_heights=all(
                np.shape(a)[-1] == 3 for a in (position, size, *(p.points for p in polylines))
            ),
        )
    return replace(scene, tags=tuple(labels.pop("tags", ())), **labels)
