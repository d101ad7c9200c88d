"""PettingZoo: self-play in one scene at a time."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from milemark.base.arrays import Array
from milemark.envs.spaces import action_space, as_arrays, flags_of, observation_space
from milemark.scene import Scene
from milemark.sim.casting import cast_worlds
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import SimulatorError

ByAgent = dict[str, Any]


class DrivingParallelEnv(ParallelEnv):  # type: ignore[misc]
    """Each reset draws a scene.

    Its controlled agents are `vehicle_0` and on; `info` has their tracks.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "milemark_driving_v0", "render_modes": []}
    render_mode = None

    def __init__(
        self, scenes: Iterable[Scene], config: SimConfig | None = None, *, discrete: bool = False
    ) -> None:
        config = config or SimConfig()
        self._worlds = [
            world for world in cast_worlds(list(scenes), None, config) if len(world.agents)
        ]
        if not self._worlds:
            raise SimulatorError("These scenes have no controlled agent.")
        self.sim = Simulator([self._worlds[0].scene], config)
        self.possible_agents = [
            f"vehicle_{i}" for i in range(max(len(w.agents) for w in self._worlds))
        ]
        self.observation_spaces = {name: observation_space(config) for name in self.possible_agents}
        self.action_spaces = {name: action_space(config, discrete) for name in self.possible_agents}
        self.agents: list[str] = []
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Dict:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        scene, agents = self._worlds[self._random.integers(len(self._worlds))]
        obs = self.sim.swap([0], [scene], [agents])
        self.agents = self.possible_agents[: len(agents)]
        tracks = {"track": np.array(self.sim.track_ids, object)}
        return self._by_agent(as_arrays(obs, self.observation_space("vehicle_0"))), self._by_agent(
            tracks
        )

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise SimulatorError(f"There is no action for {missing[0]}.")
        space = self.action_space("vehicle_0")
        idle = np.zeros(space.shape or (), space.dtype)
        rows = self.possible_agents[: len(self.sim)]
        result = self.sim.step(
            np.array([actions[name] if name in self.agents else idle for name in rows])
        )
        reward, terminated, truncated = (
            {
                name: value
                for name, value in zip(rows, column.tolist(), strict=True)
                if name in self.agents
            }
            for column in result[1:4]
        )
        obs, info = (
            self._by_agent(as_arrays(result.obs, self.observation_space("vehicle_0"))),
            self._by_agent(flags_of(result)),
        )
        self.agents = [name for name in self.agents if not (terminated[name] or truncated[name])]
        return obs, reward, terminated, truncated, info

    def _by_agent(self, columns: dict[str, Array]) -> ByAgent:
        rows = {name: self.possible_agents.index(name) for name in self.agents}
        return {
            name: {key: column[row] for key, column in columns.items()}
            for name, row in rows.items()
        }
