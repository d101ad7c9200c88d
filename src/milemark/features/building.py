"""Running the chosen builders on a frame. The cache and the closed loop both come through here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError, SettingError
from milemark.base.plugins import describe, load_plugin
from milemark.features import builders
from milemark.features.builders import Arrays
from milemark.features.config import BUILT_IN, FeatureConfig
from milemark.features.frames import Frames, Routes
from milemark.features.tables import SceneTables
from milemark.scene import Scene


@dataclass(frozen=True)
class Frame:
    """The argument of a feature builder: a scene, seen by one agent at one step.

    In the agent's frame, +x is forward and +y is left.

    Example::

        def goal(frame):
            return frame.local(frame.scene.agents.goal()[frame.agent])
    """

    scene: Scene  #: The scene. In closed loop it ends at `step`.
    agent: int  #: The agent's index in `scene.agents`.
    step: int  #: The current step, at which the agent is valid.
    config: FeatureConfig  #: The features' sizes.

    @property
    def heading(self) -> float:
        """The agent's heading in the world frame, in radians."""
        return float(self.scene.agents.heading[self.agent, self.step])

    def rotate(self, vectors: Array) -> Array:
        """Rotate world `vectors` [..., 2] into the agent's frame."""
        cos = math.cos(self.heading)
        sin = math.sin(self.heading)
        x = vectors[..., 0]
        y = vectors[..., 1]
        return np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1)

    def local(self, points: Array) -> Array:
        """Transform scene `points` [..., 2 or 3] into x and y [..., 2] in the agent's frame."""
        return self.rotate(points[..., :2] - self.scene.agents.position[self.agent, self.step, :2])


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


def _row_by_row(
    builder: Callable[[Frame], Arrays], frames: Frames, frame_of: Callable[[int], Frame]
) -> Arrays:
    batch: Arrays = {}
    for row in frames.rows.tolist():
        for name, array in builder(frame_of(row)).items():
            if name not in batch:
                batch[name] = frames.zeros(*array.shape, dtype=array.dtype.type)
            if batch[name].shape[1:] != array.shape:
                raise FeatureError(
                    f"{name} has the shapes {batch[name].shape[1:]} and {array.shape}. In closed "
                    "loop, a builder must give every agent the same."
                )
            batch[name][row] = array
    return batch


class Builders:
    """Runs the named builders, and joins their arrays."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names
        self._users = {name: _guarded(name) for name in names if name not in BUILT_IN}
        self._tables: SceneTables | None = None  # of the latest scene

    def of_rows(self, frames: Frames, frame_of: Callable[[int], Frame]) -> Arrays:
        """Return arrays [N, ...]. A user's builder is given `frame_of(row)` for each row."""
        batch: Arrays = {}
        for name in self._names:
            if name in self._users:
                arrays = _row_by_row(self._users[name], frames, frame_of)
            else:
                arrays = getattr(builders, name)(frames)
            if taken := sorted(arrays.keys() & {*batch, *RESERVED}):
                raise SettingError(f"The builder {name} returns {taken[0]}, a name that is taken.")
            batch |= arrays
        return batch

    def __call__(self, frame: Frame, routes: Routes | None = None) -> Arrays:
        """Return one sample, from a log. The builder `route` needs the agent's `routes`."""
        known = self._tables
        if not (known and known.scenes[0] is frame.scene and known.config is frame.config):
            known = self._tables = SceneTables([frame.scene], frame.config)
        frames = Frames(
            known,
            frame.config,
            scene=np.zeros(1, np.int64),
            agent=np.array([frame.agent], np.int64),
            step=np.array([frame.step], np.int64),
            rows=np.zeros(1, np.int64),
            routes=routes,
        )
        return {
            name: array[0, ...] for name, array in self.of_rows(frames, lambda _: frame).items()
        }
