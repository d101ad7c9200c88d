"""A scene as far as it has happened. In closed loop, builders are given nothing else."""

from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.scene import Agents, Scene, Signals


@dataclass(frozen=True, eq=False)
class PastAgents(Agents):
    """Agents whose logs are cut off, so that their last positions are not their goals."""

    def goal(self) -> Array:
        raise MilemarkError(
            "goals lie in the future, which a builder does not see in closed loop. "
            "The driven agent's own goal is in obs.ego"
        )


@dataclass(frozen=True, eq=False)
class Past:
    scene: Scene  # its last step is now
    agents: Array  # int64 [A]: each agent's index in the whole scene

    def index_of(self, agent: int) -> int:
        """Return the index that an agent of the whole scene has here."""
        return int(np.searchsorted(self.agents, agent))


def _origin_shift(scene: Scene, position: Array, valid: Array) -> Array:
    """Return where to move the origin, [3]. Without a map it is the middle of the whole tracks."""
    if len(scene.map.points) or not valid.any():
        return np.zeros(3, np.float32)
    return np.round(position[valid][0])


def past_of(scene: Scene, now: int) -> Past:
    """Return copies of what is known at step `now`.

    Agents and lights that appear later are left out. So are tags, faults and `off_map`, which
    judge whole tracks. The scene is built field by field, so that a new one cannot leak unnoticed.
    """
    steps = slice(now + 1)
    seen = np.flatnonzero(scene.agents.valid[:, steps].any(axis=1))
    position = scene.agents.position[seen, steps]
    valid = scene.agents.valid[seen, steps]
    shift = _origin_shift(scene, position, valid)
    agents = PastAgents(
        id=scene.agents.id[seen],
        kind=scene.agents.kind[seen],
        size=scene.agents.size[seen],
        position=np.where(valid[..., None], position - shift, np.float32(0)),
        heading=scene.agents.heading[seen, steps],
        velocity=scene.agents.velocity[seen, steps],
        valid=valid,
    )
    lit = np.flatnonzero(scene.signals.valid[:, steps].any(axis=1))
    signals = Signals(
        lane_id=scene.signals.lane_id[lit],
        stop_point=scene.signals.stop_point[lit] - shift,
        state=scene.signals.state[lit, steps],
        valid=scene.signals.valid[lit, steps],
    )
    indices = seen.tolist()
    known = Scene(
        id=scene.id,
        format=scene.format,
        dt=scene.dt,
        origin=scene.origin + shift,
        ego=indices.index(scene.ego) if scene.ego in indices else None,
        agents=agents,
        map=scene.map,
        signals=signals,
        has_heights=scene.has_heights,
        assumed_sizes=scene.assumed_sizes,
        recording=scene.recording,
        location=scene.location,
    )
    return Past(known, seen)
