"""Checks of a road map that share no code with the readers or the simulator."""

import numpy as np
import shapely

from milemark.scene import MapKind


def lanes(road):
    return np.flatnonzero(road.kind == MapKind.LANE).tolist()


def clear_share(road, length=4.7, width=2.0):
    """The share of the lanes' length on which a centred car touches no edge of its level."""
    edges = [road.polyline(i) for i in np.flatnonzero(road.kind == MapKind.ROAD_EDGE)]
    segments = np.concatenate([np.stack([edge[:-1], edge[1:]], axis=1) for edge in edges])
    start = np.concatenate([road.polyline(lane)[:-1] for lane in lanes(road)])
    span = np.concatenate([np.diff(road.polyline(lane), axis=0) for lane in lanes(road)])
    centre = start + span / 2
    metres = np.hypot(span[:, 0], span[:, 1])
    way = np.exp(1j * np.arctan2(span[:, 1], span[:, 0]))
    box = np.array([1, -1, -1, 1]) * length / 2 + 1j * np.array([1, 1, -1, -1]) * width / 2
    corners = (centre[:, 0] + 1j * centre[:, 1])[:, None] + way[:, None] * box
    cars = shapely.polygons(np.stack([corners.real, corners.imag], axis=-1))
    car, edge = shapely.STRtree(shapely.linestrings(segments[..., :2])).query(cars, "intersects")
    touching = np.unique(car[np.abs(centre[car, 2] - segments[edge, 0, 2]) < 2])
    return 1 - metres[touching].sum() / metres.sum()


def connected_share(road, links):
    """The share of lanes in the largest set whose members all reach each other by `links`."""
    reach = np.eye(len(lanes(road)), dtype=np.float32)
    place = np.cumsum(road.kind == MapKind.LANE) - 1
    reach[place[links[:, 0]], place[links[:, 1]]] = 1
    for _ in range(len(reach).bit_length()):
        reach = np.minimum(reach @ reach, 1)
    return (reach * reach.T).mean(axis=1).max()
