"""Bringing a scene to another clock, such as that of the cache and the simulator."""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import TIME_STEP, Scene, heading32, wrap_angle


def resample(scene: Scene) -> Scene:
    """Return the scene at 0.1 s a step."""
    if scene.dt == TIME_STEP:
        return scene
    steps = int((scene.steps - 1) * scene.dt / TIME_STEP + 1e-6) + 1
    place = np.round(np.arange(steps) * TIME_STEP / scene.dt, 6).clip(max=scene.steps - 1)
    return replace(interpolate(scene, place), dt=TIME_STEP)


def interpolate(scene: Scene, place: Array, known: Array | bool = True) -> Scene:
    """Return a scene with a step at each `place` [T], a rising and fractional step of this one.

    A new state is valid where the states that it lies between are, and `known` [T] is true.
    """
    before = np.floor(place).astype(int)
    after = np.ceil(place).astype(int)
    share = (place - before).astype(np.float32)
    agents = scene.agents
    valid = agents.valid[:, before] & agents.valid[:, after] & known

    def blend(values: Array) -> Array:
        mixed = values[:, before] + (values[:, after] - values[:, before]) * share[:, None]
        return np.where(valid[..., None], mixed, np.float32(0))

    turn = wrap_angle(agents.heading[:, after] - agents.heading[:, before])
    lit = scene.signals.valid[:, before] & known
    current = scene.current_time_index
    if current is not None:
        current = int(np.searchsorted(place, current, "right")) - 1
    return replace(
        scene,
        agents=replace(
            agents,
            position=blend(agents.position),
            velocity=blend(agents.velocity),
            heading=heading32(np.where(valid, agents.heading[:, before] + turn * share, 0)),
            valid=valid,
        ),
        signals=replace(scene.signals, state=scene.signals.state[:, before] * lit, valid=lit),
        current_time_index=current,
    )
