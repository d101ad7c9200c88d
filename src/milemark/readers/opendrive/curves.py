"""OpenDRIVE's functions of s, the distance along a road: cubics, and the reference line."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Polynomial

from milemark.base.arrays import Array
from milemark.readers.problems import MAX_DISTANCE, malformed
from milemark.readers.xml_files import Element

FINE_STEP = 0.1  # metres between the samples of a curve that has no closed form
STUB = 0.5  # metres: a shorter first or last geometry that turns back is a flaw
KINK = 0.5  # the cosine of that turn


def attribute(element: Element, name: str, default: float | None = None) -> float:
    """Return an attribute as a finite number."""
    text = element.get(name)
    if text is None and default is not None:
        return default
    try:
        value = float(text or "")
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise malformed(f"the {name} of a <{element.tag}> is {text!r}, not a finite number")
    return value


def in_force(starts: Sequence[float] | Array, s: Array | float) -> Array:
    """Return which of some records, by their rising starts, holds at each s; -1 before them all."""
    return np.searchsorted(starts, np.add(s, 1e-9), "right") - 1


class Cubics:
    """A function made of records with coefficients a, b, c and d. It is 0 before the first."""

    def __init__(self, records: Sequence[Element], start: str = "s") -> None:
        rows = [[attribute(record, name, 0.0) for name in (start, *"abcd")] for record in records]
        self._rows = sorted(rows, key=lambda row: row[0])

    def __call__(self, s: Array) -> Array:
        if not self._rows:
            return np.zeros_like(s)
        if len(self._rows) == 1 and not any(self._rows[0][2:]):  # a constant, as most are
            return self._rows[0][1] * (s >= self._rows[0][0] - 1e-9)
        rows = np.array(self._rows)
        record = in_force(rows[:, 0], s)
        start, a, b, c, d = rows[record].T
        ds = s - start
        return np.where(record >= 0, a + ds * (b + ds * (c + ds * d)), 0)


def _integral(rate: Array, along: Array) -> Array:
    return np.concatenate([[0], np.cumsum((rate[1:] + rate[:-1]) / 2 * np.diff(along))])


def _cubic_curve(u: Polynomial, v: Polynomial, p: Array) -> tuple[Array, Array, Array]:
    """Return the distance along, the point u + iv and the heading at each parameter `p`."""
    tangent = u.deriv()(p) + 1j * v.deriv()(p)
    return _integral(np.abs(tangent), p), u(p) + 1j * v(p), np.unwrap(np.angle(tangent))


def _sampled(shape: Element, length: float) -> tuple[Array, Array, Array]:
    """Return a spiral or a cubic as `_cubic_curve` does, finely sampled."""
    fine = np.linspace(0, length, math.ceil(length / FINE_STEP) + 16)
    if shape.tag == "spiral":
        first = attribute(shape, "curvStart")
        change = (attribute(shape, "curvEnd") - first) / length
        heading = first * fine + change * fine**2 / 2
        return fine, _integral(np.exp(1j * heading), fine), heading
    if shape.tag == "poly3":  # u never exceeds the distance along, so these samples suffice
        v = Polynomial([attribute(shape, name) for name in "abcd"])
        return _cubic_curve(Polynomial([0, 1]), v, fine)
    u, v = (Polynomial([attribute(shape, name + axis) for name in "abcd"]) for axis in "UV")
    p = fine if shape.get("pRange") == "arcLength" else fine / length
    along, point, heading = _cubic_curve(u, v, p)
    return along * length / max(along[-1], 1e-9), point, heading


def _local_pose(geometry: Element, ds: Array) -> tuple[Array, Array]:
    """Return the point u + iv and the heading, `ds` along a geometry and in its own frame."""
    shapes = [e for e in geometry if e.tag in ("line", "arc", "spiral", "poly3", "paramPoly3")]
    if len(shapes) != 1:
        raise malformed("a <geometry> is not one line, arc, spiral, poly3 or paramPoly3")
    length = attribute(geometry, "length")
    if not 0 <= length <= MAX_DISTANCE:
        raise malformed(f"a <geometry> is {length:g} m long")
    if shapes[0].tag in ("line", "arc") or length == 0:
        turn = ds * attribute(shapes[0], "curvature", 0.0)
        return ds * np.sinc(turn / (2 * np.pi)) * np.exp(0.5j * turn), turn
    along, point, heading = _sampled(shapes[0], length)
    return np.interp(ds, along, point), np.interp(ds, along, heading)


def _is_kink(parts: list[Element], index: int) -> bool:
    """Return whether a geometry is a stub that turns back, which swings the lanes over."""
    if attribute(parts[index], "length") >= STUB:
        return False
    before, after = parts[max(index, 1) - 1], parts[max(index, 1)]
    _, turn = _local_pose(before, np.array([attribute(before, "length")]))
    return math.cos(attribute(after, "hdg") - attribute(before, "hdg") - turn[0]) < KINK


class ReferenceLine:
    """A road's line in plan, with its elevation and its banking."""

    def __init__(self, road: Element) -> None:
        parts = sorted(road.findall("planView/geometry"), key=lambda e: attribute(e, "s"))
        kinks = [parts[k] for k in (0, len(parts) - 1) if len(parts) > 1 and _is_kink(parts, k)]
        self.kinks = [attribute(part, "s") for part in kinks]  # which are left out
        self._parts = [part for part in parts if part not in kinks]
        if not self._parts:
            raise malformed("it has no geometry")
        self._starts = [attribute(part, "s") for part in self._parts]
        self._elevation = Cubics(road.findall("elevationProfile/elevation"))
        self._roll = Cubics(road.findall("lateralProfile/superelevation"))

    def frame(self, s: Array) -> tuple[Array, Array]:
        """Return the line's point [n, 3] at each s, and the unit vector to its left [n, 3]."""
        point = np.zeros(len(s), complex)
        way = np.zeros(len(s), complex)
        part_of = in_force(self._starts, s).clip(min=0)
        for index in set(part_of.tolist()):
            part = self._parts[index]
            here = part_of == index
            local, turn = _local_pose(part, s[here] - self._starts[index])
            rotation = np.exp(1j * attribute(part, "hdg"))
            point[here] = complex(attribute(part, "x"), attribute(part, "y")) + rotation * local
            way[here] = rotation * np.exp(1j * turn)
        roll = self._roll(s)
        left = np.column_stack([-way.imag * np.cos(roll), way.real * np.cos(roll), np.sin(roll)])
        return np.column_stack([point.real, point.imag, self._elevation(s)]), left
