"""`Curve`: the line that a lane, a route or a road user follows."""

import math

import numpy as np
import shapely
from numpy.typing import ArrayLike

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.readers.polylines import with_height
from milemark.scene.lane_graph import unit

SPACING = 1.0  # metres between the points of a bend, at most
SAME_POINT = 1e-3  # metres


class ScenarioError(MilemarkError, ValueError):
    """A scenario was described in a way that cannot be played."""


def require(name: str, value: float, low: float, high: float) -> float:
    """Return an argument as a float, if it is a number from `low` to `high`."""
    if not (isinstance(value, int | float | np.number) and low <= value <= high):
        raise ScenarioError(f"{name} is {value!r}, but must be a number from {low:g} to {high:g}.")
    return float(value)


def _tangents(chords: Array, lengths: Array) -> Array:
    """Return the direction at each point. It is exact on straights and on evenly drawn arcs."""
    # The longer chord at a point weighs more, so that a straight stays straight up to a bend.
    weighted = np.pad(chords * lengths[:, None], ((1, 1), (0, 0)))
    tangents = unit(weighted[:-1] + weighted[1:])
    for end, inner in ((0, 1), (-1, -2)) if len(chords) > 1 else ():
        if lengths[end] < 4 * SPACING and math.isclose(lengths[end], lengths[inner], rel_tol=0.01):
            chord = tangents[end]  # an arc's tangents at the two ends of a chord mirror each other
            tangents[end] = 2 * (chord @ tangents[inner]) * chord - tangents[inner]
    return tangents


class Curve:
    """A polyline that a lane, a route or a road user follows. Past its ends it is straight.

    A position on it is given in Frenet coordinates: `at` metres from its start, and `offset` metres
    to its left. The attribute `length` is in metres. Methods return new curves.

    Args:
        points: [n, 2 or 3], in metres in the map's source coordinates.

    Example::

        milemark.Curve([(0, 0), (50, 0)]).bend(radius=30, degrees=90).straight(50)
    """

    def __init__(self, points: ArrayLike) -> None:
        given = np.asarray(points, np.float64)
        if given.ndim != 2 or given.shape[1] not in (2, 3) or not np.isfinite(given).all():
            raise ScenarioError("A curve needs finite points, [n, 2] or [n, 3].")
        moves = np.hypot(*np.diff(given[:, :2], axis=0, prepend=np.inf).T)
        self.points = with_height(given[moves > SAME_POINT])
        if len(self.points) < 2:
            raise ScenarioError("A curve needs at least two different points.")
        chords = np.diff(self.points[:, :2], axis=0)
        lengths = np.hypot(*chords.T)
        self.arcs = np.concatenate([[0], lengths.cumsum()])
        self.length = float(self.arcs[-1])
        self._tangents = _tangents(chords, lengths)

    def __repr__(self) -> str:
        (x0, y0), (x1, y1) = self.points[[0, -1], :2]
        return f"Curve({self.length:.1f} m from ({x0:.1f}, {y0:.1f}) to ({x1:.1f}, {y1:.1f}))"

    def direction(self, at: ArrayLike) -> Array:
        """Return the unit tangents [..., 2] at the arc lengths `at`."""
        at = np.asarray(at, np.float64)
        return unit(np.stack([np.interp(at, self.arcs, axis) for axis in self._tangents.T], -1))

    def heading(self, at: float) -> float:
        """Return the heading in radians at the arc length `at`."""
        x, y = self.direction(at)
        return math.atan2(y, x)

    def point(self, at: ArrayLike, offset: ArrayLike = 0.0) -> Array:
        """Return the x, y and z [..., 3] of the positions given by `at` and `offset`."""
        at = np.asarray(at, np.float64)
        points = np.stack([np.interp(at, self.arcs, axis) for axis in self.points.T], axis=-1)
        ahead = self.direction(at)
        beyond = (at - at.clip(0, self.length))[..., None]
        left = ahead[..., ::-1] * (-1, 1)
        points[..., :2] += beyond * ahead + np.asarray(offset, np.float64)[..., None] * left
        return points

    def locate(self, points: ArrayLike) -> tuple[Array, Array]:
        """Project `points` [..., 2 or 3] onto the curve, and return their `at` and `offset`."""
        xy = np.asarray(points, np.float64)[..., :2]
        at = shapely.line_locate_point(self._shape(), shapely.points(xy))
        away, ahead = xy - self.point(at)[..., :2], self.direction(at)
        left = away[..., 1] * ahead[..., 0] - away[..., 0] * ahead[..., 1]
        return at + (away * ahead).sum(axis=-1), left

    def _shape(self) -> shapely.LineString:
        return shapely.LineString(self.points[:, :2])

    def meets(self, other: "Curve") -> float:
        """Return the arc length at which this curve first crosses or joins the `other`."""
        shared = self._shape().intersection(other._shape().buffer(0.05))
        if shared.is_empty:
            raise ScenarioError(f"{self} never meets {other}.")
        return float(self.locate(shapely.get_coordinates(shared))[0].min())

    def part(self, start: float, stop: float | None = None) -> "Curve":
        """Return the part from the arc length `start` to `stop`, or to the end."""
        stop = self.length if stop is None else stop
        inner = self.arcs[(self.arcs > start) & (self.arcs < stop)]
        return Curve(self.point([start, *inner, stop]))

    def shifted(self, offset: float) -> "Curve":
        """Return the parallel curve, `offset` metres to the left."""
        return Curve(self.point(self.arcs, offset))

    def reversed(self) -> "Curve":
        """Return the same curve in the opposite direction."""
        return Curve(self.points[::-1])

    def across(self, at: float, start: float, stop: float) -> "Curve":
        """Return a perpendicular line at the arc length `at`, from the offset `start` to `stop`."""
        return Curve(self.point([at, at], [start, stop]))

    def changing_lane(self, at: float, offset: float, over: float = 40.0) -> "Curve":
        """Return the curve with a smooth move of `offset` m left, from `at` for `over` metres."""
        require("over", over, 1, 10_000)
        arcs = np.union1d(self.arcs, np.linspace(at, at + over, math.ceil(over / SPACING) + 1))
        share = np.clip((arcs - at) / over, 0, 1)
        return Curve(self.point(arcs, offset * share * share * (3 - 2 * share)))

    def then(self, other: "Curve") -> "Curve":
        """Return this curve, followed by the `other`."""
        return Curve(np.vstack([self.points, other.points]))

    def straight(self, metres: float) -> "Curve":
        """Return this curve, continued straight on for so many `metres`."""
        end = self.point(self.length + require("metres", metres, 0, 100_000))
        return Curve(np.vstack([self.points, end]))

    def bend(self, radius: float, degrees: float) -> "Curve":
        """Return this curve, continued by an arc of `radius` m. Positive `degrees` turn left."""
        return self.then(arc(self.points[-1], self.heading(self.length), radius, degrees))


def arc(start: ArrayLike, heading: float, radius: float, degrees: float) -> Curve:
    """Return a circular arc, to the left if `degrees` is positive."""
    turn = math.radians(require("degrees", degrees, -360, 360))
    length = require("radius", radius, 1, 100_000) * abs(turn)
    if length < 4 * SAME_POINT:
        raise ScenarioError(f"A bend of {degrees} degrees has no length.")
    angles = heading + np.linspace(0, turn, math.ceil(length / SPACING) + 2)
    outward = np.column_stack([np.sin(angles), -np.cos(angles), np.zeros(len(angles))])
    return Curve(with_height(start) + math.copysign(radius, turn) * (outward - outward[0]))
