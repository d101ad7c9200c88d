"""A synthetic town: curved roads that meet at a junction, or run on through a bend."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.custom import build_scene
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind, Scene

LANE_WIDTH = 3.6  # metres
PARKING_WIDTH = 2.8  # metres
MEDIAN_WIDTH = 0.2  # metres
MEDIAN_SETBACK = 6  # points from the junction, which leave room to turn
ARM_LENGTH = 110.0
SPACING = 1.0
# Waymo's subtypes of lines, lanes and edges
BROKEN_WHITE = 1
DOUBLE_YELLOW = 7
STREET = 2
BOUNDARY = 1
MEDIAN = 2


@dataclass
class Feature:
    """One polyline of the map. Lanes name each other by id."""

    id: int
    kind: MapKind
    points: Array  # [n, 2]
    subtype: int = 0
    speed_limit: float = 0.0
    exits: list[int] = field(default_factory=list)
    left: list[int] = field(default_factory=list)
    right: list[int] = field(default_factory=list)


class Arm(NamedTuple):
    """A road's centre line from the junction outward."""

    centre: Array  # [n, 2]
    heading: Array  # [n]

    def beside(self, offset: float) -> Array:
        """The parallel line `offset` metres to the left."""
        return self.centre + offset * unit(self.heading + np.pi / 2)


@dataclass
class Town:
    arms: list[Arm]
    half_width: float
    speed_limit: float
    features: list[Feature] = field(default_factory=list)

    @property
    def has_junction(self) -> bool:
        return len(self.arms) > 2

    def add(self, kind: MapKind, points: Array, subtype: int = 0) -> Feature:
        limit = self.speed_limit if kind is MapKind.LANE else 0.0
        self.features.append(Feature(len(self.features) + 1, kind, points, subtype, limit))
        return self.features[-1]


def unit(heading: Array) -> Array:
    return np.stack([np.cos(heading), np.sin(heading)], axis=-1)


def _arm(random: np.random.Generator, direction: float, setback: float) -> Arm:
    along = np.arange(0, ARM_LENGTH, SPACING)
    wave = np.sin(along * 2 * np.pi / random.uniform(120, 300))
    heading = direction + np.cumsum(random.uniform(-0.009, 0.009) * wave) * SPACING
    return Arm(unit(heading[0]) * setback + np.cumsum(unit(heading), axis=0) * SPACING, heading)


def _join(before: Array, after: Array) -> Array:
    """A smooth curve from the end of one polyline to the start of another."""
    start = before[-1]
    end = after[0]
    reach = np.linalg.norm(end - start)
    leave, enter = (way / np.linalg.norm(way) for way in (start - before[-2], after[1] - end))
    first = start + leave * 0.38 * reach
    second = end - enter * 0.38 * reach
    t = np.linspace(0, 1, int(reach / SPACING) + 4)[:, None]
    return (1 - t) ** 3 * start + 3 * t * (1 - t) * ((1 - t) * first + t * second) + t**3 * end


def _lanes(town: Town, arm: Arm, count: int, *, inbound: bool) -> list[Feature]:
    """From the centre line outward. Traffic keeps to the right."""
    side, way = (1, -1) if inbound else (-1, 1)
    lanes = [
        town.add(MapKind.LANE, arm.beside(side * (k + 0.5) * LANE_WIDTH)[::way], STREET)
        for k in range(count)
    ]
    for k in range(1, count):
        lanes[k - 1].right.append(lanes[k].id)
        lanes[k].left.append(lanes[k - 1].id)
        town.add(MapKind.ROAD_LINE, arm.beside(side * k * LANE_WIDTH), BROKEN_WHITE)
    return lanes


def _median(arm: Arm) -> Array:
    """The kerb around a strip that divides a road. No other kerb is right beside a lane."""
    left, right = (arm.beside(side * MEDIAN_WIDTH / 2)[MEDIAN_SETBACK:] for side in (1, -1))
    return np.concatenate([left, right[::-1], left[:1]])  # clockwise, with the road on its left


def _allowed(turn: int, lane: int, arms: int, lanes: int) -> bool:
    """Right turns leave from the outer lane and left turns from the inner, so none cross."""
    if arms > 2 and turn == 1:
        return lane == lanes - 1
    return lane == 0 if arms > 2 and turn == arms - 1 else True


def build_town(random: np.random.Generator) -> Town:
    count = int(random.choice([2, 3, 4, 4]))
    lanes = int(random.integers(1, 3))
    half_width = lanes * LANE_WIDTH + PARKING_WIDTH
    wobble = 0.35 if count == 2 else 0.15
    directions = random.uniform(0, 2 * np.pi) + np.arange(count) * 2 * np.pi / count
    setback = 25.0 if count == 2 else half_width + random.uniform(5, 8)
    arms = [_arm(random, way + random.uniform(-wobble, wobble), setback) for way in directions]
    town = Town(arms, half_width, float(random.choice([11.2, 13.4, 17.9 if count == 2 else 15.6])))
    inbound = [_lanes(town, arm, lanes, inbound=True) for arm in arms]
    outbound = [_lanes(town, arm, lanes, inbound=False) for arm in arms]
    for a, arm in enumerate(arms):
        if lanes > 1:
            town.add(MapKind.ROAD_EDGE, _median(arm), MEDIAN)
        else:
            town.add(MapKind.ROAD_LINE, arm.centre, DOUBLE_YELLOW)
        kerb_in = arm.beside(half_width)[::-1]
        kerb_out = arms[(a + 1) % count].beside(-half_width)
        kerb = np.concatenate([kerb_in, _join(kerb_in, kerb_out)[1:-1], kerb_out])
        town.add(MapKind.ROAD_EDGE, kerb, BOUNDARY)
        if town.has_junction:
            left = arm.beside(half_width)
            right = arm.beside(-half_width)
            depth = 3 * unit(arm.heading[0])
            town.add(
                MapKind.CROSSWALK, np.array([left[0], right[0], right[0] - depth, left[0] - depth])
            )
        for turn in range(1, count):
            for k in range(lanes):
                if _allowed(turn, k, count, lanes):
                    way_in = inbound[a][k]
                    way_out = outbound[(a + turn) % count][k]
                    crossing = town.add(MapKind.LANE, _join(way_in.points, way_out.points), STREET)
                    way_in.exits.append(crossing.id)
                    crossing.exits.append(way_out.id)
    return town


def town_scene(town: Town, name: str) -> Scene:
    """Return the town's map as a scene with nobody in it."""
    polylines = [
        Polyline(
            kind=feature.kind,
            points=feature.points,
            id=feature.id,
            subtype=feature.subtype,
            speed_limit=feature.speed_limit,
            successors=feature.exits,
            left=feature.left,
            right=feature.right,
        )
        for feature in town.features
    ]
    return build_scene(
        name,
        position=np.zeros((0, 1, 2)),
        heading=np.zeros((0, 1)),
        velocity=np.zeros((0, 1, 2)),
        valid=np.zeros((0, 1), bool),
        size=np.zeros((0, 2)),
        polylines=polylines,
    )
