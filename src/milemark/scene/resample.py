"""Bringing a scene to the time step of the cache and the simulator."""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import TIME_STEP, Scene, heading32, wrap_angle


def resample(scene: Scene) -> Scene:
    """Interpolate linearly. A new state is valid where the states that it lies between are."""
    if scene.dt == TIME_STEP:
        return scene
    steps = int((scene.steps - 1) * scene.dt / TIME_STEP + 1e-6) + 1
    place = np.round(np.arange(steps) * TIME_STEP / scene.dt, 6).clip(max=scene.steps - 1)
    before, after = np.floor(place).astype(int), np.ceil(place).astype(int)
    share = (place - before).astype(np.float32)
    agents, signals = scene.agents, scene.signals
    valid = agents.valid[:, before] & agents.valid[:, after]

    def blend(values: Array) -> Array:
        mixed = values[:, before] + (values[:, after] - values[:, before]) * share[:, None]
        return np.where(valid[..., None], mixed, np.float32(0))

    turn = wrap_angle(agents.heading[:, after] - agents.heading[:, before])
    return replace(
        scene,
        dt=TIME_STEP,
        agents=replace(
            agents,
            position=blend(agents.position),
            velocity=blend(agents.velocity),
            heading=heading32(np.where(valid, agents.heading[:, before] + turn * share, 0)),
            valid=valid,
        ),
        signals=replace(signals, state=signals.state[:, before], valid=signals.valid[:, before]),
    )
