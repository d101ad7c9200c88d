"""Turning what a caller gives, scenes and perhaps agents, into the specs of worlds."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from milemark.base.arrays import Array
from milemark.scene import TIME_STEP, AgentKind, Scene, track_id
from milemark.scene.resample import resample
from milemark.sim.config import SimConfig
from milemark.sim.spec import SimulatorError, WorldSpec, checked_agents, default_agents

Playable = Scene | WorldSpec


def _not_vehicles(spec: WorldSpec) -> list[int]:
    kinds, vehicle = spec.scene.agents.kind, AgentKind.VEHICLE.value
    return [a for a in spec.agents.tolist() if 0 <= a < len(kinds) and kinds[a] != vehicle]


def require_vehicles(specs: Sequence[WorldSpec], driver: str) -> None:
    """Refuse worlds in which `driver`, as a message names it, would drive anything but vehicles."""
    for spec in specs:
        scene = spec.scene
        for agent in _not_vehicles(spec):
            kind = AgentKind(scene.agents.kind[agent]).name.lower()
            raise SimulatorError(
                f"Track {track_id(scene.id, scene.agents.id[agent])} is of the kind {kind}, and "
                f"{driver} is for vehicles. Only the expert and your own actions can move it."
            )


class AgentSelector:
    """Remembers each scene's resampled form and default agents for as long as it is in use."""

    def __init__(self, config: SimConfig) -> None:
        self._config = config
        self._resampled: WeakKeyDictionary[Scene, Scene] = WeakKeyDictionary()
        self._agents: WeakKeyDictionary[Scene, Array] = WeakKeyDictionary()
        self.only_vehicles = True  # among the driven agents of all that it has cast

    def __reduce__(self) -> tuple[object, ...]:
        return AgentSelector, (self._config,), {"only_vehicles": self.only_vehicles}

    def cast(
        self, scenes: Sequence[Playable], agents: Sequence[ArrayLike] | None
    ) -> list[WorldSpec]:
        """Return the worlds' specs. By default, controlled agents with a way to go are driven."""
        if agents is not None and len(agents) != len(scenes):
            raise SimulatorError(f"`agents` has {len(agents)} entries for {len(scenes)} scenes.")
        chosen = [None] * len(scenes) if agents is None else agents
        specs = [self._cast(scene, own) for scene, own in zip(scenes, chosen, strict=True)]
        self.only_vehicles &= not any(map(_not_vehicles, specs))
        return specs

    def _cast(self, given: Playable, chosen: ArrayLike | None) -> WorldSpec:
        if isinstance(given, WorldSpec):
            if chosen is not None:
                raise SimulatorError("A WorldSpec names its own agents, so give no `agents`.")
            if given.traffic and self._config.task != "route":
                raise SimulatorError('Generated traffic needs SimConfig(task="route").')
            if isinstance(given.agents, np.ndarray):
                return given
            return given._replace(agents=np.unique(np.asarray(given.agents, np.int64)))
        scene = given
        if scene.dt != TIME_STEP:
            scene = self._resampled.get(given) or self._resampled.setdefault(given, resample(given))
        if chosen is not None:
            return WorldSpec(scene, checked_agents(scene, chosen, self._config.start_step))
        if scene not in self._agents:
            self._agents[scene] = default_agents(scene, self._config.start_step)
        return WorldSpec(scene, self._agents[scene])


def world_specs(
    scenes: Sequence[Playable], agents: Sequence[ArrayLike] | None, config: SimConfig
) -> list[WorldSpec]:
    return AgentSelector(config).cast(scenes, agents)
