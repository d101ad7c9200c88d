"""A planner of the user's own as a driver."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from milemark.base.errors import SettingError
from milemark.base.hashing import seed_of
from milemark.base.plugins import load_plugin
from milemark.drivers.features import SimulatedFeatures
from milemark.features.config import TARGETS, FeatureConfig
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator


def load_planner(path: str) -> Callable[..., Any]:
    """From `module:object`. A class is called once, without arguments, to make the planner."""
    found = load_plugin(path, "--policy")
    planner = found() if isinstance(found, type) else found
    if not callable(planner):
        raise SettingError(f"--policy names {path}, which cannot be called.")
    return planner


class PlannerDriver:
    """Calls `planner(obs)`, or `planner(obs, features)` if it lists builders in `planner.features`.

    It returns actions [N, 2], indices of discrete actions [N], or trajectories [N, H, 2 to 4].
    Its `reset(seed)`, if it has one, is called before each drive, in which the rows stay the same.
    """

    def __init__(
        self, planner: Callable[..., Any], config: FeatureConfig | None = None, seed: int = 0
    ) -> None:
        self._planner, self._seed = planner, seed
        names = tuple(getattr(planner, "features", ()))
        for name in names:
            if name in TARGETS:
                raise SettingError(
                    f"The planner lists {name} in its `features`, but that is a training target: "
                    "it holds the future, which no planner is shown in closed loop."
                )
        self.config = replace(config or FeatureConfig(), features=names)
        self._features: SimulatedFeatures | None = None

    def reset(self, sim: Simulator) -> None:
        self._features = SimulatedFeatures(sim, self.config) if self.config.features else None
        if reset := getattr(self._planner, "reset", None):
            reset(seed_of(self._seed, sim.track_ids) % 2**31)

    def __call__(self, sim: Simulator, obs: Observation[Tensor]) -> Tensor:
        features = [self._features()] if self._features else []
        with torch.no_grad():
            answer = torch.as_tensor(self._planner(obs, *features))
        return sim.track(answer) if answer.dim() == 3 else answer
