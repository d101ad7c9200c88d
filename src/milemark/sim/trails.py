"""What happened in a world, as a `Scene`, so that features, scores and pictures can read it."""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.scene import Scene, heading32


def played_scene(scene: Scene, trail: Array, at: slice) -> Scene:
    """`scene` with the states at the ticks `at` taken from `trail`. Other steps keep the log."""
    agents = scene.agents
    fields = trail[at, :, : len(agents)].transpose(1, 2, 0)
    position, heading, velocity, valid = (
        a.copy() for a in (agents.position, agents.heading, agents.velocity, agents.valid)
    )
    there = valid[:, at] = fields[body.X] != body.ABSENT
    height = (
        fields[body.BOTTOM] + agents.size[:, 2:] / 2 if scene.has_heights else position[:, at, 2]
    )
    position[:, at] = np.stack([fields[body.X], fields[body.Y], height], axis=-1) * there[..., None]
    heading[:, at] = heading32(np.arctan2(fields[body.SIN], fields[body.COS])) * there
    velocity[:, at] = np.stack([fields[body.VX], fields[body.VY]], axis=-1) * there[..., None]
    return replace(
        scene,
        agents=replace(agents, position=position, heading=heading, velocity=velocity, valid=valid),
    )
