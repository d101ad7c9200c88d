"""Corrections to agents' boxes that several formats need."""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import NoteKind, noted
from milemark.scene import Scene

# Metres from a car's rear axle to its centre. In Waymo's logs, the centre of the turning ego swings
# out as a point 1.33 m ahead of the axle would. In Argoverse 2 and nuScenes it does not swing.
AXLE_TO_CENTRE = 1.3


def with_ego_centred(scene: Scene) -> Scene:
    """Return the scene with its ego's box moved forward from the rear axle, where it was logged."""
    if scene.ego is None:
        return scene
    heading = scene.agents.heading[scene.ego]
    ahead = AXLE_TO_CENTRE * scene.agents.valid[scene.ego]
    position = scene.agents.position.copy()
    position[scene.ego, :, 0] += ahead * np.cos(heading)
    position[scene.ego, :, 1] += ahead * np.sin(heading)
    notes = noted(NoteKind.REAR_AXLE, 1, f"the ego's centre is put {AXLE_TO_CENTRE} m ahead")
    return replace(scene, agents=replace(scene.agents, position=position)).with_notes(notes)


def with_objects_still(scene: Scene, is_fixed: Array) -> Scene:
    """Return the scene with some agents [A] standing at their mean positions."""
    agents = scene.agents
    fixed = np.flatnonzero(is_fixed & agents.valid.any(axis=1))
    valid = agents.valid[fixed]
    position = agents.position.copy()
    heading = agents.heading.copy()
    velocity = agents.velocity.copy()
    mean = position[fixed].sum(axis=1, dtype=np.float64) / valid.sum(axis=1, keepdims=True)
    position[fixed] = np.where(valid[..., None], mean[:, None], 0)
    heading[fixed] = np.where(valid, heading[fixed, valid.argmax(axis=1), None], 0)
    velocity[fixed] = 0
    agents = replace(agents, position=position, heading=heading, velocity=velocity)
    detail = "cones, barriers, signs and generic objects are held still"
    return replace(scene, agents=agents).with_notes(
        noted(NoteKind.STATIC_OBJECTS, len(fixed), detail)
    )
