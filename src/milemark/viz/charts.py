"""Laying out a training curve with its axes, for the report's SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 200, 100  # of the plot within its axes
TICKS = 4  # on an axis, at most


class Chart(NamedTuple):
    line: str  # the points of a polyline
    x_ticks: list[tuple[float, str]]  # place and label
    y_ticks: list[tuple[float, str]]
    last: float


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _axis(values: Sequence[float], length: float) -> tuple[list[float], list[tuple[float, str]]]:
    """Return the values' places on an axis that ends at round numbers, and its ticks."""
    low, high = min(values), max(values)
    span = high - low or abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(span / TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= TICKS)
    first = math.floor(low / step)
    count = max(math.ceil(high / step) - first, 1)
    places = [round((value / step - first) / count * length, 1) for value in values]
    return places, [(k / count * length, _short((first + k) * step)) for k in range(count + 1)]


def chart_of(points: Sequence[Sequence[float | None]]) -> Chart | None:
    """Return None if no point has a finite value."""
    known = [(x, y) for x, y in points if x is not None and y is not None and math.isfinite(y)]
    if not known:
        return None
    steps, values = zip(*known, strict=True)
    (_, *xs), x_ticks = _axis([0, *steps], WIDTH)
    ys, y_ticks = _axis(values, HEIGHT)
    line = " ".join(f"{x},{HEIGHT - y:.1f}" for x, y in zip(xs, ys, strict=True))
    return Chart(line, x_ticks, [(HEIGHT - y, label) for y, label in y_ticks], values[-1])
