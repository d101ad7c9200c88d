"""One agent's observation and action spaces."""

import math
from typing import Any

from gymnasium import spaces

from milemark.sim.config import SimConfig
from milemark.sim.observation import is_mask, observation_shapes


def observation_space(config: SimConfig) -> spaces.Dict:
    """Return the space of the groups and masks that are switched on."""
    return spaces.Dict(
        {
            name: spaces.MultiBinary(shape) if is_mask(name) else spaces.Box(-1, 1, shape)
            for name, shape in observation_shapes(config).items()
            if math.prod(shape)
        }
    )


def action_space(config: SimConfig, discrete: bool) -> spaces.Space[Any]:
    return spaces.Discrete(math.prod(config.action_bins)) if discrete else spaces.Box(-1, 1, (2,))
