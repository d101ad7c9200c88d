"""Building a `RoadMap` from a list of polylines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from milemark.base.arrays import Array, starts
from milemark.scene import Link, MapKind, RoadMap


class Polyline(NamedTuple):
    """One feature of a map, for `build_scene`.

    Lanes refer to each other by `id`. An id that is not in the map is ignored.
    """

    kind: MapKind  #: What it is. A road edge has the road on its left.
    points: ArrayLike  #: [n, 2] or [n, 3], in source coordinates.
    id: int | None = None  #: The default is a negative number, which no format uses.
    subtype: int = 0  #: For a lane, its `LaneType`.
    speed_limit: float = 0.0  #: In m/s; 0 is unknown.
    successors: Sequence[int] = ()  #: The ids of the lanes that continue this one.
    left: Sequence[int] = ()  #: The ids of its left neighbours that run the same way.
    right: Sequence[int] = ()  #: The ids of its right neighbours that run the same way.
    on_route: bool = False  #: Whether it is a lane of the ego's route.
    controls: Sequence[int] = ()  #: For a sign, the ids of the lanes that it controls.


def with_height(points: ArrayLike) -> Array:
    """float64 [..., 3], with z = 0 if there was none."""
    array = np.asarray(points, np.float64)
    if array.shape[-1] == 3:
        return array
    return (
        np.concatenate([array, np.zeros_like(array[..., :1])], axis=-1)
        if array.size
        else np.zeros((0, 3))
    )


def road_map(lines: Sequence[Polyline]) -> RoadMap:
    lanes = {line.id: index for index, line in enumerate(lines) if line.kind == MapKind.LANE}
    links = {
        (index, lanes[other], link.value)
        for index, line in enumerate(lines)
        for link, others in (
            (Link.SUCCESSOR, line.successors),
            (Link.LEFT, line.left),
            (Link.RIGHT, line.right),
        )
        for other in others
        if other in lanes
    }
    sign_lanes = {
        (index, lanes[lane])
        for index, line in enumerate(lines)
        for lane in line.controls
        if lane in lanes
    }
    points = [with_height(line.points) for line in lines]
    return RoadMap(
        id=np.array(
            [-1 - i if line.id is None else line.id for i, line in enumerate(lines)], np.int64
        ),
        kind=np.array([line.kind for line in lines], int),
        subtype=np.array([line.subtype for line in lines], int),
        speed_limit=np.array([line.speed_limit for line in lines], float),
        start=starts([len(part) for part in points]),
        points=np.concatenate([np.zeros((0, 3)), *points]),
        links=np.array(sorted(links), np.int32),
        on_route=np.array([line.on_route for line in lines], bool),
        sign_lanes=np.array(sorted(sign_lanes), np.int32),
    )
