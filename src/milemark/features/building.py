"""Running the chosen builders on a frame. The cache and the closed loop both come through here."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from milemark.base.errors import MilemarkError, SettingError
from milemark.base.plugins import describe, load_plugin
from milemark.features import builders
from milemark.features.builders import Arrays
from milemark.features.config import BUILT_IN
from milemark.features.frame import Frame

RESERVED = ("scene_id", "step")  # what a dataset adds to each sample


class FeatureError(MilemarkError):
    """A builder of the user's own raised, or returned something that cannot be stored."""


def _checked(name: str, result: Any) -> Arrays:
    """Return a builder's result as finite arrays by name, with floats as float32.

    A bare array takes its function's name.
    """
    named = result if isinstance(result, Mapping) else {name.rpartition(":")[2]: result}
    arrays = {}
    for key, value in named.items():
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or not isinstance(key, str):
            raise TypeError(f"{key!r} is not a name with an array of numbers")
        with np.errstate(over="ignore"):
            arrays[key] = array.astype(
                np.float32 if array.dtype.kind == "f" else array.dtype, order="C"
            )
        if not np.isfinite(arrays[key]).all():
            raise ValueError(f"{key} is not finite")
    return arrays


def _guarded(name: str) -> Callable[[Frame], Arrays]:
    """Load a builder of the user's own, wrapped so that its faults raise FeatureError."""
    function = load_plugin(name, "cache.features")
    if not callable(function):
        raise SettingError(f"cache.features names {name}, which is not a function.")

    def build(frame: Frame) -> Arrays:
        try:
            return _checked(name, function(frame))
        except Exception as error:
            raise FeatureError(f"{name} at step {frame.step}: {describe(error)}") from error

    return build


class Builders:
    """Runs the named builders on a frame, and joins their arrays into one sample."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._builders = {n: getattr(builders, n) if n in BUILT_IN else _guarded(n) for n in names}

    def __call__(self, frame: Frame) -> Arrays:
        sample: Arrays = {}
        for name, builder in self._builders.items():
            arrays = builder(frame)
            if taken := sorted(arrays.keys() & {*sample, *RESERVED}):
                raise SettingError(f"The builder {name} returns {taken[0]}, a name that is taken.")
            sample |= arrays
        return sample
