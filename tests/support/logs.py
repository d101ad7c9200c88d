"""Small hand-made logs."""

import json
import math
import zlib
from dataclasses import dataclass

import numpy as np

from milemark.readers import waymo_scenario
from support.protos import Scenario

KINDS = {1: "vehicle", 2: "pedestrian", 3: "cyclist"}


@dataclass
class Mover:
    position: np.ndarray  # [T, 3], the box's centre
    heading: np.ndarray
    velocity: np.ndarray
    valid: np.ndarray
    size: tuple
    kind: int


def car(
    x=0.0,
    y=0.0,
    heading=0.0,
    speed=10.0,
    *,
    steps=31,
    bottom=0.0,
    size=(4, 2, 1.5),
    kind=1,
    invalid=(),
):
    """Straight on at a constant speed."""
    velocity = speed * np.array([math.cos(heading), math.sin(heading)])
    xy = np.array([x, y]) + 0.1 * np.arange(steps)[:, None] * velocity
    valid = ~np.isin(np.arange(steps), list(invalid))
    position = np.column_stack([xy, np.full(steps, bottom + size[2] / 2)])
    return Mover(
        position, np.full(steps, heading), np.tile(velocity, (steps, 1)), valid, size, kind
    )


def _xyz(point):
    return dict(zip("xyz", map(float, [*point, 0.0]), strict=False))


def scenario(name, movers, *, edges=(), lanes=(), dt=0.1, fill=0.0):
    """A Scenario message. Agents are numbered from 1; `fill` is what invalid states hold."""
    steps = len(movers[0].valid) if movers else 31
    message = Scenario(id=name.encode(), times=[dt * t for t in range(steps)], ego=0)
    names = ["x", "y", "z", "length", "width", "height", "heading", "vx", "vy"]
    for number, mover in enumerate(movers, 1):
        track = message.tracks.add(id=number, kind=mover.kind)
        for t, valid in enumerate(mover.valid):
            values = [*mover.position[t], *mover.size, mover.heading[t], *mover.velocity[t]]
            state = {key: float(v) if valid else fill for key, v in zip(names, values, strict=True)}
            track.states.add(valid=bool(valid), **state)
    for field, lines in (("road_edge", edges), ("lane", lanes)):
        for line in lines:
            feature = {field: {"type": 1, "points": [_xyz(point) for point in line]}}
            message.features.add(id=100 + len(message.features), **feature)
    return message


def scene(movers, name="s", **options):
    return waymo_scenario.decode(scenario(name, movers, **options).SerializeToString())


def json_scene(name, movers, *, edges=(), dialect="D", fill=-10000.0):
    """The text of a GPUDrive scene in one of the dialects A to D."""

    def point(values, axes="xy" if dialect == "A" else "xyz"):
        return {axis: value for axis, value in _xyz(values).items() if axis in axes}

    objects = []
    for number, mover in enumerate(movers, 1):
        heading = np.degrees(mover.heading) if dialect in "AB" else mover.heading
        keep = mover.valid[:, None]
        item = {
            "position": [point(p) for p in np.where(keep, mover.position, fill)],
            "width": mover.size[1],
            "length": mover.size[0],
            "heading": np.where(mover.valid, heading, fill).tolist(),
            "velocity": [point(v, "xy") for v in np.where(keep, mover.velocity, fill)],
            "valid": mover.valid.tolist(),
            "goalPosition": point(mover.position[-1]),
            "type": KINDS[mover.kind],
        }
        item |= {"height": mover.size[2]} if dialect != "A" else {}
        objects.append(item | ({"id": number} if dialect in "CD" else {}))
    roads = [{"geometry": [point(p) for p in line], "type": "road_edge"} for line in edges]
    document = {"name": "x.json", "objects": objects, "roads": roads, "tl_states": {}}
    document |= {"scenario_id": name} if dialect != "A" else {}
    document |= {"metadata": {"sdc_track_index": 0}} if dialect == "D" else {}
    return json.dumps(document)


KERBS = ([(-50, -6), (150, -6)], [(150, 10), (-50, 10)])
LANES = ([(-50, 0), (150, 0)], [(-50, 4), (150, 4)])
UNSEEN_LANES = ([(-50, 0), (149, 0)], [(-50, 4), (149, 4)])  # to a policy trained on those


def street(name, steps=31, **options):
    """Two controlled cars, a parked one and a pedestrian. Each name has its own tracks."""
    draw = zlib.crc32(name.encode())
    speed, aside = 8 + draw % 97 / 20, draw % 89 / 100
    movers = [
        car(y=aside, speed=speed, steps=steps),
        car(5, 4 + aside, speed=speed - 2, steps=steps, invalid=[4, 5]),
        car(20, -4, speed=0, steps=steps, invalid=range(20, 25)),
        car(10, 12, speed=1, steps=steps, kind=2, size=(1, 1, 2), invalid=range(3)),
    ]
    return scenario(name, movers, edges=KERBS, **options)


def convoy(name, speed=10.0, steps=61, lanes=LANES):
    """A car follows another at 20 m, in the right one of two lanes."""
    movers = [car(x, speed=speed, steps=steps) for x in (0, 20)]
    return scenario(name, movers, edges=KERBS, lanes=lanes)
