"""Small roads with lanes and lights, and cars that drive along them."""

import numpy as np
from shapely import LineString

from milemark import build_scene
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind, Signals
from support.logs import Mover


def straight(start, end):
    """Points half a metre apart."""
    return np.linspace(start, end, int(np.hypot(*np.subtract(end, start)) * 2) + 1)


def bend(start, heading, radius, degrees):
    """A circular arc, to the left if `degrees` is positive."""
    side = np.sign(degrees)
    angle = heading + np.radians(
        np.linspace(0, degrees, int(np.radians(abs(degrees)) * radius * 2))
    )
    outward = side * radius * np.column_stack([np.sin(angle), -np.cos(angle)])
    return start + outward - outward[0]


def lane(number, points, **links):
    return Polyline(MapKind.LANE, points, number, **{"subtype": 2, "speed_limit": 12.0} | links)


def edge(*points):
    return Polyline(MapKind.ROAD_EDGE, points)


def kerbs(way, left, right):
    """The road edges so many metres to each side of a line."""
    ahead = np.gradient(way, axis=0)
    aside = ahead[:, ::-1] * (-1, 1) / np.hypot(*ahead.T)[:, None]
    return [edge(*(way - right * aside)), edge(*(way + left * aside)[::-1])]


def along(points, start=0.0, speed=10.0, *, steps=61, aside=0.0, invalid=()):
    """A car that keeps `aside` metres to the left of a line. `speed` may be one for each step."""
    line, speeds = LineString(points), np.broadcast_to(speed, steps)
    arcs = start + 0.1 * np.concatenate([[0], np.cumsum(speeds[:-1] + speeds[1:]) / 2])
    behind, here, ahead = (
        np.array([line.interpolate(max(arc + shift, 0)).coords[0] for arc in arcs])
        for shift in (-0.5, 0, 0.5)
    )
    way = (ahead - behind) / np.hypot(*(ahead - behind).T)[:, None]
    return Mover(
        position=np.column_stack([here + aside * way[:, ::-1] * (-1, 1), np.full(steps, 0.75)]),
        heading=np.arctan2(way[:, 1], way[:, 0]),
        velocity=way * speeds[:, None],
        valid=~np.isin(np.arange(steps), list(invalid)),
        size=(4, 2, 1.5),
        kind=1,
    )


def road_scene(movers, polylines=(), lights=None, *, steps=1, **labels):
    """A flat scene. `lights` gives, by lane, the state or states [T] of a light at its start."""
    steps = len(movers[0].valid) if movers else steps
    lights = lights or {}
    starts = {line.id: line.points[0] for line in polylines}
    states = np.array([np.broadcast_to(state, steps) for state in lights.values()], np.uint8)
    states = states.reshape(len(lights), steps)
    stop_points = np.array([[*starts[number], 0] for number in lights], float).reshape(-1, 3)

    def column(name, *shape):
        return np.array([getattr(mover, name) for mover in movers]).reshape(len(movers), *shape)

    return build_scene(
        "road",
        position=column("position", steps, 3)[..., :2],
        heading=column("heading", steps),
        velocity=column("velocity", steps, 2),
        valid=column("valid", steps),
        size=column("size", 3),
        kind=column("kind").astype(int),
        polylines=polylines,
        signals=Signals(np.array([*lights], np.int64), stop_points, states, states > 0),
        **labels,
    )


# One lane, eastward, forks at the origin: on, left and right.
APPROACH, ONWARD = straight((-150, 0), (0, 0)), straight((0, 0), (400, 0))
LEFT_TURN = np.vstack([bend((0, 0), 0, 20, 90), straight((20, 20.5), (20, 300))])
RIGHT_TURN = np.vstack([bend((0, 0), 0, 15, -90), straight((15, -15.5), (15, -300))])
ON, LEFT, RIGHT = 2, 3, 4  # the lanes beyond the fork
FORK = (
    lane(1, APPROACH, successors=[ON, LEFT, RIGHT]),
    lane(ON, ONWARD),
    lane(LEFT, LEFT_TURN),
    lane(RIGHT, RIGHT_TURN),
)
WAYS = {number: np.vstack([APPROACH, FORK[number - 1].points[1:]]) for number in (ON, LEFT, RIGHT)}


def through_fork(way, before=30.0, speed=10.0, **options):
    """A car that starts so many metres before the fork, and takes the lane `way`."""
    return along(WAYS[way], 150 - before, speed, **options)
