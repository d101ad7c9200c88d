"""From logged timestamps to an even clock."""

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import NoteKind, noted
from milemark.readers.problems import MAX_STATES, check_limit, malformed
from milemark.scene import TIME_STEP, Scene
from milemark.scene.resample import interpolate

JITTER = 0.25  # of a step: a frame this near its place on the even clock is taken as it is
LONGEST_BRIDGE = 0.5  # seconds: steps within a longer gap are invalid, and not interpolated


def time_step(times: Array) -> float:
    """Return the median gap between timestamps. Within 3% of 0.1 s, it counts as 0.1 s."""
    if len(times) < 2:
        return TIME_STEP
    if not np.abs(times).max() <= 1e12:
        raise malformed("its timestamps are not finite times in seconds")
    gaps = np.sort(times[1:] - times[:-1])
    if gaps[0] < 1e-3:
        raise malformed(f"its timestamps do not rise: they are {gaps[0]:g} to {gaps[-1]:g} s apart")
    dt = float(gaps[(len(gaps) - 1) // 2])
    return TIME_STEP if abs(dt - TIME_STEP) < 0.03 * TIME_STEP else round(dt, 4)


def on_even_clock(scene: Scene, times: Array) -> Scene:
    """Return the scene with a step every `scene.dt`, given the times at which it was logged.

    Steps that have no timestamp follow the last that has, evenly.
    """
    gaps = times[1:] - times[:-1]
    if len(times) != scene.steps:
        detail = f"{len(times):,} timestamps for {scene.steps:,} steps"
        scene = scene.with_notes(
            noted(NoteKind.TIMESTAMP_COUNT, abs(len(times) - scene.steps), detail)
        )
        gaps = np.append(gaps, np.full(scene.steps, scene.dt))[: scene.steps - 1]
    strides = gaps / scene.dt
    uneven = np.abs(strides - 1) > JITTER
    if not uneven.any():
        return scene
    whole = np.maximum(np.rint(strides), 1)
    if np.abs(strides - whole).max() <= JITTER:  # frames were dropped, and the rest are in step
        strides = whole
    logged = np.concatenate([[0], np.cumsum(strides)])
    tracks = max(len(scene.agents), len(scene.signals), 1)
    check_limit(tracks * logged[-1] * max(1, scene.dt / TIME_STEP), MAX_STATES, "states")
    even = np.arange(int(logged[-1] + 1e-6) + 1)
    place = np.interp(even, logged, np.arange(scene.steps)).round(6)
    is_long = np.append(uneven & (gaps > LONGEST_BRIDGE + scene.dt * JITTER), False)
    known = (place % 1 == 0) | ~is_long[place.astype(int)]
    detail = f"timestamps are {gaps.min():.3g} to {gaps.max():.3g} s apart; read at {scene.dt:g} s"
    return interpolate(scene, place, known).with_notes(
        noted(NoteKind.UNEVEN_CLOCK, uneven.sum(), detail)
    )
