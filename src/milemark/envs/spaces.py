"""One agent's spaces, and observations as the arrays that those spaces hold."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from milemark.base.arrays import Array
from milemark.sim.config import SimConfig
from milemark.sim.observation import Observation, observation_shapes
from milemark.sim.results import StepResult

FLAGS = ("collision", "offroad", "red_light")


def observation_space(config: SimConfig) -> spaces.Dict:
    """Groups that are switched off are left out."""
    return spaces.Dict(
        {
            name: spaces.MultiBinary(shape) if name.endswith("mask") else spaces.Box(-1, 1, shape)
            for name, shape in observation_shapes(config).items()
            if math.prod(shape)
        }
    )


def action_space(config: SimConfig, discrete: bool) -> spaces.Space[Any]:
    return spaces.Discrete(math.prod(config.action_bins)) if discrete else spaces.Box(-1, 1, (2,))


def as_arrays(obs: Observation, space: spaces.Dict) -> dict[str, Array]:
    return {
        name: getattr(obs, name).cpu().numpy().astype(part.dtype) for name, part in space.items()
    }


def flags_of(result: StepResult) -> dict[str, Array]:
    return {name: np.array(getattr(result, name).cpu().numpy()) for name in FLAGS}
