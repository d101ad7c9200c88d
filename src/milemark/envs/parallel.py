"""PettingZoo: self-play in one scene at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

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

ByAgent = dict[str, Any]


class DrivingParallelEnv(ParallelEnv):  # type: ignore[misc]
    """A PettingZoo environment for self-play, in which all controlled agents of a scene are driven.

    Each reset draws a scene. Its agents are named `vehicle_0`, `vehicle_1` and so on.

    Args:
        scenes: The scenes or generated worlds to draw from.
        config: The simulator's settings. The default is `SimConfig()`, the goal task.
        discrete: Whether actions are indices, in place of acceleration and curvature in [-1, 1].
        traffic: A route policy that drives the other vehicles.
        render_mode: "rgb_array", or None.

    Example::

        env = milemark.envs.DrivingParallelEnv(milemark.read("logs"))
        observations, infos = env.reset(seed=0)
    """

    metadata: dict[str, Any] = {  # noqa: RUF012 (as in PettingZoo)
        "name": "milemark_driving_v0",
        "render_modes": RENDER_MODES,
    }

    def __init__(
        self,
        scenes: Iterable[Playable],
        config: SimConfig | None = None,
        *,
        discrete: bool = False,
        traffic: TrafficPolicy | None = None,
        render_mode: str | None = None,
    ) -> None:
        config = config or SimConfig()
        self.metadata = self.metadata | render_metadata(render_mode, config)
        self.render_mode = render_mode
        self._worlds = driven_worlds(scenes, config)
        self.sim = Simulator(self._worlds[:1], config, traffic=traffic)
        most = max(len(world.agents) for world in self._worlds)
        self.possible_agents = [f"vehicle_{row}" for row in range(most)]
        self.observation_spaces = {name: observation_space(config) for name in self.possible_agents}
        self.action_spaces = {name: action_space(config, discrete) for name in self.possible_agents}
        self.agents: list[str] = []
        self._rows: dict[str, int] = {}  # of `agents`
        self._result = HostResult(self.sim.empty_result())
        self._terms = list(config.reward_weights)
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Dict:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Start a scene. Each agent's info names its track."""
        if seed is not None:
            self._random = np.random.default_rng(seed)
        world = self._worlds[self._random.integers(len(self._worlds))]
        if world.traffic:
            self.sim.seeds[0] = int(self._random.integers(SEEDS))
        if len(world.agents) != len(self._result.reward):
            self._result = HostResult(self.sim.empty_result(len(world.agents)))
        self.sim.swap([0], [world], out=self._result.out.obs)
        self._keep(self.sim.active.numpy())
        tracks = self.sim.track_ids
        infos = {name: {"track": tracks[row]} for name, row in self._rows.items()}
        return self._observations(), infos

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            return {}, {}, {}, {}, {}
        result = self._result
        self.sim.step(self._as_rows(actions), out=result.out)
        observations = self._observations()
        rewards = self._by_agent(result.reward)
        terminated = self._by_agent(result.terminated)
        truncated = self._by_agent(result.truncated)
        infos = self._infos()
        if np.count_nonzero(result.active) != len(self.agents):
            self._keep(result.active)
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Array | None:
        return picture_of(self.sim, 0) if self.render_mode else None

    def _keep(self, active: Array) -> None:
        self._rows = {self.possible_agents[row]: row for row in active.nonzero()[0].tolist()}
        self.agents = list(self._rows)

    def _as_rows(self, actions: ByAgent) -> Array:
        """Return the actions of all rows. An inactive row borrows the first agent's."""
        try:
            rows = [actions[self.agents[0]]] * len(self._result.reward)
            for name, row in self._rows.items():
                rows[row] = actions[name]
        except KeyError as error:
            raise SimulatorError(f"There is no action for {error.args[0]}.") from None
        return np.array(rows)

    def _by_agent(self, column: Array) -> ByAgent:
        values = column.tolist()
        return {name: values[row] for name, row in self._rows.items()}

    def _observations(self) -> ByAgent:
        fields = [(key, field.copy()) for key, field in self._result.obs.items()]
        return {
            name: {key: field[row] for key, field in fields} for name, row in self._rows.items()
        }

    def _infos(self) -> ByAgent:
        result = self._result
        collision = result.collision.tolist()
        offroad = result.offroad.tolist()
        red_light = result.red_light.tolist()
        terms = result.reward_terms.tolist()
        return {
            name: {
                "collision": collision[row],
                "offroad": offroad[row],
                "red_light": red_light[row],
                "reward_terms": dict(zip(self._terms, terms[row], strict=False)),
            }
            for name, row in self._rows.items()
        }
