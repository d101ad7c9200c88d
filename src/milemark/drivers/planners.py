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
from milemark.features.config import TARGETS, FeatureConfig
from milemark.features.frame import Frame
from milemark.features.past import past_of
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator


def simulated_features(sim: Simulator, config: FeatureConfig) -> dict[str, Tensor]:
    """Return the builders' arrays for each row. Inactive rows are zero.

    The builders get the simulated past, and nothing after now.
    """
    builders = Builders(config.features)
    now = sim.steps.tolist()
    active = np.flatnonzero(sim.active.cpu().numpy())
    pasts = {w: past_of(sim.played(w), now[w]) for w in np.unique(sim.world[active]).tolist()}
    batch: dict[str, Any] = {}
    for row in active:
        world = int(sim.world[row])
        past = pasts[world]
        frame = Frame(past.scene, past.index_of(sim.agent[row]), now[world], config)
        for name, array in builders(frame).items():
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
        names = tuple(getattr(planner, "features", ()))
        for name in names:
            if name in TARGETS:
                raise SettingError(
                    f"The planner lists {name} in its `features`, but that is a training target: "
                    "it holds the future, which no planner is shown in closed loop."
                )
        self.config = replace(config or FeatureConfig(), features=names)
        self.needs_record = bool(names)

    @classmethod
    def load(cls, path: str, config: FeatureConfig) -> "PlannerDriver":
        """From `module:object`. A class is called once, without arguments, to make the planner."""
        found = load_plugin(path, "--policy")
        planner = found() if isinstance(found, type) else found
        if not callable(planner):
            raise SettingError(f"--policy names {path}, which cannot be called.")
        return cls(planner, config)

    def __call__(self, sim: Simulator, obs: Observation[Tensor]) -> Tensor:
        features = [simulated_features(sim, self.config)] if self.needs_record else []
        with torch.no_grad():
            answer = torch.as_tensor(self._planner(obs, *features))
        return sim.track(answer) if answer.dim() == 3 else answer
