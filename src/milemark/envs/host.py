"""What the environments share: their worlds, their rendering, and results as NumPy arrays."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from milemark.base.arrays import Array
from milemark.scene import TIME_STEP
from milemark.sim.agent_selection import Playable, world_specs
from milemark.sim.config import SimConfig
from milemark.sim.observation import is_mask, observation_shapes
from milemark.sim.results import StepResult
from milemark.sim.simulator import Simulator
from milemark.sim.spec import SimulatorError, WorldSpec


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


RENDER_MODES = ["rgb_array"]
SEEDS = 2**32  # of generated traffic


def driven_worlds(scenes: Iterable[Playable], config: SimConfig) -> list[WorldSpec]:
    """Return the worlds in which somebody is driven."""
    worlds = [world for world in world_specs(list(scenes), None, config) if len(world.agents)]
    if not worlds:
        raise SimulatorError("These scenes have no controlled agent.")
    return worlds


def render_metadata(render_mode: str | None, config: SimConfig) -> dict[str, Any]:
    """Check a render mode, and return the metadata that depends on the settings."""
    if render_mode not in (None, *RENDER_MODES):
        raise SimulatorError(f'render_mode is {render_mode!r}, but must be "rgb_array" or None.')
    return {"render_fps": 1 / (config.action_repeat * TIME_STEP)}


def picture_of(sim: Simulator, world: int) -> Array:
    """Return a world from above, around where its driven agents are or last were."""
    from milemark.viz.pictures import draw_world  # slow to import

    return draw_world(sim.view(world), sim.pose.cpu().numpy()[sim.world == world, :2])


class HostResult:
    """A `StepResult` to give as `out`, and its fields as arrays that each step overwrites."""

    def __init__(self, result: StepResult) -> None:
        self.out = result
        self._transfers: list[tuple[Tensor, Tensor]] = []
        self.obs = {
            name: self._array(field).view(np.int8 if is_mask(name) else np.float32)
            for name, field in result.obs._asdict().items()
            if field.numel()
        }
        self.reward = self._array(result.reward)
        self.reward_terms = self._array(result.reward_terms)
        self.terminated = self._array(result.terminated)
        self.truncated = self._array(result.truncated)
        self.active = self._array(result.active)
        self.collision = self._array(result.collision)
        self.offroad = self._array(result.offroad)
        self.red_light = self._array(result.red_light)

    def __reduce__(self) -> tuple[Any, ...]:
        return HostResult, (self.out,)  # a copy's arrays must be views of its own tensors

    def _array(self, field: Tensor) -> Array:
        if not field.is_cuda:
            return field.numpy()
        self._transfers.append((field, torch.empty_like(field, device="cpu")))
        return self._transfers[-1][1].numpy()

    def fetch(self) -> None:
        """Bring the arrays up to date. On the CPU they always are."""
        for field, on_host in self._transfers:
            on_host.copy_(field)
