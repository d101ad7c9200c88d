"""What the index, the ledger and the statistics need to know of a scene."""

from dataclasses import replace

import msgspec
import numpy as np

from milemark.ledger.notes import Note
from milemark.ledger.reasons import Reason
from milemark.ledger.validity import Validity, measure
from milemark.pipeline.cache.groups import group_keys
from milemark.scene import Scene

USUAL_PRESENT = 10  # the step that follows a second of history


class SceneFacts(msgspec.Struct):
    id: str
    agents: int
    steps: int
    location: str
    tags: tuple[str, ...]
    ego_displacement: float
    lights: int
    assumed_sizes: bool
    future_steps: int | None
    notes: tuple[Note, ...]
    group_keys: bytes
    derived_from: str
    validity: Validity


def _validity(scene: Scene) -> Validity:
    """Non-finite values are those found in the source's valid states; the scene holds none."""
    agents = scene.agents
    validity = {
        "position": measure(agents.position, agents.valid),
        "heading": measure(agents.heading, agents.valid),
        "velocity": measure(agents.velocity, agents.valid),
        "size": measure(agents.size, agents.valid.sum(axis=1) > 0),
        "map_points": measure(scene.map.points),
        "signal_state": measure(scene.signals.state, scene.signals.valid),
    }
    for fault in scene.faults:
        if fault.reason is Reason.NON_FINITE:
            stats = validity[fault.field]
            validity[fault.field] = replace(stats, non_finite=stats.non_finite + fault.values)
    return validity


def _ego_displacement(scene: Scene) -> float:
    """Return how far the ego ends from its start, or how far its mission takes it."""
    ego = scene.main_agent()
    for mission in scene.missions:
        if mission.agent == ego:
            return round(mission.distance, 3)
    path = (
        np.zeros((0, 2)) if ego is None else scene.agents.position[ego, scene.agents.valid[ego], :2]
    )
    return round(float(np.linalg.norm(path[-1] - path[0])), 3) if len(path) else 0.0


def _future_steps(scene: Scene) -> int | None:
    """Return how far the agents' logs go beyond the scene's present.

    It is None for a bare map, for a scene with missions, which need no log, and for a scene that
    names no present and ends before the usual one.
    """
    logged = np.flatnonzero(scene.agents.valid.any(axis=0))
    present = scene.current_time_index
    if scene.missions or not len(logged) or (present is None and scene.steps <= USUAL_PRESENT):
        return None
    return max(int(logged[-1]) - (USUAL_PRESENT if present is None else present), 0)


def facts_of(scene: Scene) -> SceneFacts:
    return SceneFacts(
        id=scene.id,
        agents=len(scene.agents),
        steps=scene.steps,
        location=scene.location,
        tags=scene.tags,
        ego_displacement=_ego_displacement(scene),
        lights=len(scene.signals),
        assumed_sizes=scene.assumed_sizes,
        future_steps=_future_steps(scene),
        notes=scene.notes,
        group_keys=group_keys(scene).tobytes(),
        derived_from=scene.derived_from,
        validity=_validity(scene),
    )
