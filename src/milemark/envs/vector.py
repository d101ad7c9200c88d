"""Gymnasium's vector interface: each environment drives one agent among the scene's others."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from milemark.base.arrays import Array
from milemark.envs.host import (
    RENDER_MODES,
    SEEDS,
    HostResult,
    driven_worlds,
    picture_of,
    render_metadata,
)
from milemark.envs.spaces import action_space, observation_space
from milemark.sim.casting import Playable
from milemark.sim.config import SimConfig
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.simulator import Simulator

Arrays = dict[str, Array]


class DrivingVectorEnv(VectorEnv[Arrays, Array, Array]):
    """Environments that step in one call. Each episode draws one of the scenes' driven agents."""

    metadata: dict[str, Any] = {  # noqa: RUF012 (Gymnasium reads it from the class)
        "autoreset_mode": AutoresetMode.NEXT_STEP,
        "render_modes": RENDER_MODES,
    }

    def __init__(
        self,
        scenes: Iterable[Playable],
        num_envs: int,
        config: SimConfig | None = None,
        *,
        discrete: bool = False,
        device: str = "cpu",
        threads: int | None = None,
        traffic: TrafficPolicy | None = None,
        render_mode: str | None = None,
    ) -> None:
        config = config or SimConfig()
        self.metadata = self.metadata | render_metadata(render_mode, config)
        self.render_mode = render_mode
        self.num_envs = num_envs
        self.single_observation_space = observation_space(config)
        self.single_action_space = action_space(config, discrete)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._episodes = [
            world._replace(agents=agent)
            for world in driven_worlds(scenes, config)
            for agent in world.agents[:, None]
        ]
        self._has_generated = any(world.traffic for world in self._episodes)
        first = self._episodes[:1] * num_envs
        self.sim = Simulator(first, config, device, threads=threads, traffic=traffic)
        self._result = HostResult(self.sim.empty_result())
        self.sim.observe(out=self._result.out.obs)
        self._ended = np.zeros(num_envs, bool)
        self._terms = list(config.reward_weights)
        self._term_masks = [f"_{term}" for term in self._terms]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self._draw(np.flatnonzero(chosen))
        self._ended &= ~chosen
        self.sim.reset(chosen, out=self._result.out.obs)
        self._result.fetch()
        return self._observation(), {}

    def step(self, actions: Array) -> tuple[Arrays, Array, Array, Array, dict[str, Any]]:
        result = self._result
        ended = self._ended.nonzero()[0]
        if len(ended):
            self._draw(ended)
        self.sim.step(actions, reset=self._ended, out=result.out)
        result.fetch()
        self._ended = ~result.active
        reward = result.reward.copy()
        terminated = result.terminated.copy()
        truncated = result.truncated.copy()
        return self._observation(), reward, terminated, truncated, self._info()

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        return tuple(picture_of(self.sim, world) for world in range(self.num_envs))

    def _draw(self, worlds: Array) -> None:
        """Choose the next episodes of some environments."""
        # Generator.integers would take a twentieth of a step.
        draws = self.np_random.random(len(worlds)).tolist()
        drawn = [self._episodes[int(draw * len(self._episodes))] for draw in draws]
        seeds = self.np_random.integers(SEEDS, size=len(worlds)) if self._has_generated else None
        self.sim.queue(worlds, drawn, seeds=seeds)

    def _observation(self) -> Arrays:
        return {name: array.copy() for name, array in self._result.obs.items()}

    def _info(self) -> dict[str, Any]:
        """Return Gymnasium's form of infos, in which `_name` says which of them have `name`."""
        result = self._result
        everyone = np.ones(self.num_envs, bool)
        terms = dict.fromkeys(self._term_masks, everyone)
        terms.update(zip(self._terms, result.reward_terms.T.copy(), strict=True))
        return {
            "collision": result.collision.copy(),
            "_collision": everyone,
            "offroad": result.offroad.copy(),
            "_offroad": everyone,
            "red_light": result.red_light.copy(),
            "_red_light": everyone,
            "reward_terms": terms,
            "_reward_terms": everyone,
        }
