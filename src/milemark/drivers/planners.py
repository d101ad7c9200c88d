"""A planner of the user's own as a driver."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from milemark.base.errors import SettingError
from milemark.base.plugins import load_plugin
from milemark.features.building import Builders
from milemark.features.config import FeatureConfig
from milemark.features.frame import Frame
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator


def simulated_features(sim: Simulator, config: FeatureConfig) -> dict[str, Tensor]:
    """The builders' arrays for each row, from what has been played. Inactive rows are zero.

    The builders get a scene whose past is the simulated one, and whose future is still the log.
    """
    builders, steps = Builders(config.features), sim.steps.tolist()
    active = np.flatnonzero(sim.active.cpu().numpy())
    scenes = {world: sim.played(world) for world in set(sim.world[active].tolist())}
    batch: dict[str, Any] = {}
    for row, world, agent in zip(
        active, sim.world[active].tolist(), sim.agent[active].tolist(), strict=True
    ):
        for name, array in builders(Frame(scenes[world], agent, steps[world], config)).items():
            if name not in batch:
                batch[name] = np.zeros((len(sim), *array.shape), array.dtype)
            batch[name][row] = array
    return {name: torch.from_numpy(array).to(sim.device) for name, array in batch.items()}


class PlannerDriver:
    """Calls `planner(obs)`, or `planner(obs, features)` if it lists builders in `planner.features`.

    It returns actions [N, 2], indices of discrete actions [N], or trajectories [N, H, 2 to 4].
    """

    def __init__(self, planner: Callable[..., Any], config: FeatureConfig | None = None) -> None:
        self._planner = planner
        self._config = replace(
            config or FeatureConfig(), features=tuple(getattr(planner, "features", ()))
        )
        self.needs_record = bool(self._config.features)

    @classmethod
    def load(cls, path: str, config: FeatureConfig) -> "PlannerDriver":
        """From `module:object`. A class is called once, without arguments, to make the planner."""
        found = load_plugin(path, "--policy")
        planner = found() if isinstance(found, type) else found
        if not callable(planner):
            raise SettingError(f"--policy names {path}, which cannot be called.")
        return cls(planner, config)

    def __call__(self, sim: Simulator, obs: Observation) -> Tensor:
        features = [simulated_features(sim, self._config)] if self.needs_record else []
        with torch.no_grad():
            answer = torch.as_tensor(self._planner(obs, *features))
        return sim.track(answer) if answer.dim() == 3 else answer
