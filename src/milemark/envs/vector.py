"""Gymnasium: each environment drives one controlled agent, while the others replay or react."""

from collections.abc import Iterable
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from milemark.base.arrays import Array
from milemark.envs.spaces import action_space, as_arrays, flags_of, observation_space
from milemark.scene import Scene
from milemark.sim.casting import cast_worlds
from milemark.sim.config import SimConfig
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator
from milemark.sim.spec import SimulatorError

Arrays = dict[str, Array]


class DrivingVectorEnv(VectorEnv[Arrays, Array, Array]):
    """Each episode draws one of the scenes' controlled agents.

    All environments step in one call.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        scenes: Iterable[Scene],
        num_envs: int,
        config: SimConfig | None = None,
        *,
        discrete: bool = False,
        device: str = "cpu",
    ) -> None:
        config = config or SimConfig()
        self._tracks = [
            (w.scene, agent) for w in cast_worlds(list(scenes), None, config) for agent in w.agents
        ]
        if not self._tracks:
            raise SimulatorError("These scenes have no controlled agent.")
        scene, agent = self._tracks[0]
        self.sim = Simulator([scene] * num_envs, config, device, agents=[[agent]] * num_envs)
        self.num_envs, self._space = num_envs, observation_space(config)
        self.single_observation_space, self.single_action_space = (
            self._space,
            action_space(config, discrete),
        )
        self.observation_space = batch_space(self._space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._ended = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        self._ended &= ~chosen
        return as_arrays(self._draw(np.flatnonzero(chosen)), self._space), {}

    def step(self, actions: Array) -> tuple[Arrays, Array, Array, Array, dict[str, Any]]:
        result = self.sim.step(actions)
        obs = self._draw(np.flatnonzero(self._ended)) if self._ended.any() else result.obs
        reward, terminated, truncated = (np.array(t.cpu().numpy()) for t in result[1:4])
        self._ended = terminated | truncated
        info = flags_of(result)
        info |= {f"_{name}": np.ones(self.num_envs, bool) for name in info}
        return as_arrays(obs, self._space), reward, terminated, truncated, info

    def _draw(self, worlds: Array) -> Observation:
        drawn = [
            self._tracks[i] for i in self.np_random.integers(len(self._tracks), size=len(worlds))
        ]
        return self.sim.swap(
            worlds.tolist(), [scene for scene, _ in drawn], [[agent] for _, agent in drawn]
        )


class DrivingEnv(gymnasium.Env[Arrays, Any]):
    """A single environment, for tools that take no vector of them."""

    def __init__(
        self, scenes: Iterable[Scene], config: SimConfig | None = None, *, discrete: bool = False
    ) -> None:
        self._vector = DrivingVectorEnv(scenes, 1, config, discrete=discrete)
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self._vector.np_random = self.np_random
        return {name: array[0] for name, array in self._vector.reset()[0].items()}, {}

    def step(self, action: Any) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self._vector.step(np.asarray(action)[None])
        flags = {name: bool(array[0]) for name, array in info.items() if name[0] != "_"}
        return (
            {name: array[0] for name, array in obs.items()},
            float(reward[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            flags,
        )
