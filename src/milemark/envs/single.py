"""Gymnasium's plain interface, for tools that take no vector of environments."""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np

from milemark.envs.host import RENDER_MODES, render_metadata
from milemark.envs.vector import Arrays, DrivingVectorEnv
from milemark.sim.agent_selection import Playable
from milemark.sim.config import SimConfig
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.simulator import Simulator


def _first_of(infos: dict[str, Any]) -> dict[str, Any]:
    """Return the first environment's info, from those of a vector of them."""
    return {
        name: _first_of(values) if isinstance(values, dict) else values[0].item()
        for name, values in infos.items()
        if not name.startswith("_")
    }


class DrivingEnv(gymnasium.Env[Arrays, Any]):
    """A Gymnasium environment in which one agent is driven. Each episode draws one at random.

    An observation is a dict of the groups and masks that are switched on. `info` holds `collision`,
    `offroad`, `red_light` and `reward_terms`.

    Args:
        scenes: The scenes or generated worlds whose agents are drawn.
        config: The simulator's settings. The default is `SimConfig()`, the goal task.
        discrete: Whether actions are indices, in place of acceleration and curvature in [-1, 1].
        traffic: A route policy that drives the other vehicles.
        render_mode: "rgb_array", or None.

    Example::

        env = milemark.envs.DrivingEnv(milemark.read("logs"))
        obs, info = env.reset(seed=0)
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES}  # noqa: RUF012 (as in Gymnasium)

    def __init__(
        self,
        scenes: Iterable[Playable],
        config: SimConfig | None = None,
        *,
        discrete: bool = False,
        traffic: TrafficPolicy | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._vector = DrivingVectorEnv(
            scenes, 1, config, discrete=discrete, traffic=traffic, render_mode=render_mode
        )
        self.metadata = self.metadata | render_metadata(render_mode, self.sim.config)
        self.render_mode = render_mode
        self.observation_space = self._vector.single_observation_space
        self.action_space = self._vector.single_action_space

    @property
    def sim(self) -> Simulator:
        return self._vector.sim

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        self._vector.np_random = self.np_random
        obs, _ = self._vector.reset()
        return {name: array[0] for name, array in obs.items()}, {"track": self.sim.track_ids[0]}

    def step(self, action: Any) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, infos = self._vector.step(np.asarray(action)[None])
        own = {name: array[0] for name, array in obs.items()}
        return own, float(reward[0]), bool(terminated[0]), bool(truncated[0]), _first_of(infos)

    def render(self) -> Any:
        pictures = self._vector.render()
        return pictures[0] if pictures else None
