"""Gymnasium's vector interface: each environment drives one agent among the scene's others."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from milemark.base.arrays import Array
from milemark.envs.host import (
    RENDER_MODES,
    SEEDS,
    HostResult,
    action_space,
    driven_worlds,
    observation_space,
    picture_of,
    render_metadata,
)
from milemark.sim.agent_selection import Playable
from milemark.sim.config import SimConfig
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.simulator import Simulator
from milemark.sim.spec import SimulatorError

Arrays = dict[str, Array]


class DrivingVectorEnv(VectorEnv[Arrays, Array, Array]):
    """A Gymnasium vector of `DrivingEnv` environments, which one simulator steps in one call.

    An environment is reset on the step after its episode ends. `reset` takes one seed, or a list
    with one for each environment.

    Args:
        scenes: The scenes or generated worlds whose agents are drawn.
        num_envs: The number of environments.
        config: The simulator's settings. The default is `SimConfig()`, the goal task.
        discrete: Whether actions are indices, in place of acceleration and curvature in [-1, 1].
        device: Where the simulator runs, "cpu" or "cuda". Results are NumPy arrays either way.
        threads: The number of CPU threads. The default is all cores.
        traffic: A route policy that drives the other vehicles.
        render_mode: "rgb_array", or None.
        max_episode_steps: The number of steps after which an episode is truncated.

    Example::

        envs = milemark.envs.DrivingVectorEnv(milemark.read("logs"), num_envs=64)
        obs, infos = envs.reset(seed=0)
    """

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
        max_episode_steps: int | None = None,
    ) -> None:
        if max_episode_steps is not None and max_episode_steps < 1:
            raise SimulatorError(
                f"max_episode_steps is {max_episode_steps}, but must be 1 or more."
            )
        self.max_episode_steps = max_episode_steps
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
        self._episode_steps = np.zeros(num_envs, int)
        self._own_random: dict[int, np.random.Generator] = {}  # of those with a seed of their own
        self._terms = list(config.reward_weights)
        self._term_masks = [f"_{term}" for term in self._terms]

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Arrays, dict[str, Any]]:
        """Start new episodes. One seed serves all environments; a list gives each its own."""
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            self._own_random.clear()
        elif seed is not None:
            self._seed_each(seed, chosen)
        self._draw(np.flatnonzero(chosen))
        self._ended &= ~chosen
        self._episode_steps[chosen] = 0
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
        if self.max_episode_steps:
            self._limit_steps(self.max_episode_steps, ended)
        reward = result.reward.copy()
        terminated = result.terminated.copy()
        truncated = result.truncated.copy()
        return self._observation(), reward, terminated, truncated, self._info()

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode is None:
            return None
        return tuple(picture_of(self.sim, world) for world in range(self.num_envs))

    def _limit_steps(self, limit: int, restarted: Array) -> None:
        """Truncate the episodes that have reached the limit, after a step."""
        result = self._result
        self._episode_steps += 1
        # A car that was cut short drove once more before its reset. That step is no episode's.
        events = (result.terminated, result.truncated, result.collision, result.offroad)
        for values in (*events, result.red_light, result.reward, result.reward_terms):
            values[restarted] = 0
        self._episode_steps[restarted] = 0
        is_late = self._episode_steps >= limit
        result.truncated[is_late] = True
        self._ended |= is_late

    def _seed_each(self, seeds: Sequence[int | None], chosen: Array) -> None:
        if len(seeds) != self.num_envs:
            raise SimulatorError(f"There are {len(seeds)} seeds for {self.num_envs} environments.")
        for world, seed in enumerate(seeds):
            if seed is not None and chosen[world]:
                self._own_random[world], _ = seeding.np_random(int(seed))

    def _draw(self, worlds: Array) -> None:
        """Choose the next episodes of some environments."""
        if not self._own_random:
            self._draw_with(self.np_random, worlds)
            return
        for world in worlds[:, None]:
            self._draw_with(self._own_random.get(world.item(), self.np_random), world)

    def _draw_with(self, random: np.random.Generator, worlds: Array) -> None:
        # Generator.integers would take a twentieth of a step.
        draws = random.random(len(worlds)).tolist()
        drawn = [self._episodes[int(draw * len(self._episodes))] for draw in draws]
        seeds = random.integers(SEEDS, size=len(worlds)) if self._has_generated else None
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
