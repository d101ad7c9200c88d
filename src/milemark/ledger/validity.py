"""Validity statistics: per field, the share of slots that hold data, and that data's range."""

import math
from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array


@dataclass(frozen=True)
class FieldStats:
    """Statistics of one field. They merge by addition."""

    slots: int = 0
    valid: int = 0
    non_finite: int = 0
    low: float | None = None
    high: float | None = None

    def __add__(self, other: "FieldStats") -> "FieldStats":
        return FieldStats(
            self.slots + other.slots,
            self.valid + other.valid,
            self.non_finite + other.non_finite,
            min((low for low in (self.low, other.low) if low is not None), default=None),
            max((high for high in (self.high, other.high) if high is not None), default=None),
        )


Validity = dict[str, FieldStats]


def measure(values: Array, valid: Array | None = None) -> FieldStats:
    """Statistics of `values` where `valid`, a mask over its leading axes, is true."""
    data = values
    if valid is not None:  # as values[valid], which is several times slower
        data = values.reshape(valid.size, *values.shape[valid.ndim :]).compress(
            valid.ravel(), axis=0
        )
    if not data.size:
        return FieldStats(values.size)
    low = float(data.min())
    high = float(data.max())
    if math.isfinite(low) and math.isfinite(high):
        return FieldStats(values.size, data.size, 0, low, high)
    finite = measure(data[np.isfinite(data)])
    return FieldStats(values.size, data.size, data.size - finite.valid, finite.low, finite.high)


def merge(total: Validity, more: Validity) -> None:
    for field, stats in more.items():
        total[field] = total.get(field, FieldStats()) + stats


def flatten(validity: Validity) -> dict[str, float]:
    """The figures that are logged, by metric name. A field without data has no range."""
    figures: dict[str, float] = {}
    for field, stats in validity.items():
        figures[f"{field}.non_finite"] = stats.non_finite
        if stats.slots:
            figures[f"{field}.valid_share"] = stats.valid / stats.slots
        if stats.low is not None and stats.high is not None:
            figures |= {f"{field}.min": stats.low, f"{field}.max": stats.high}
    return figures
