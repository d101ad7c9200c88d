"""A planner of the user's own as a driver, and as traffic."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError, SettingError
from milemark.base.hashing import seed_of
from milemark.base.plugins import load_plugin
from milemark.base.stateless import repeats_itself
from milemark.drivers.features import SimulatedFeatures, refuse_targets
from milemark.drivers.shield import Shield
from milemark.features.config import FeatureConfig
from milemark.sim.arguments import ActionReader
from milemark.sim.config import SimConfig
from milemark.sim.observation import Observation, only_read
from milemark.sim.simulator import Simulator

Planner = Callable[..., Any]
ANSWERS = (
    "A planner must return actions [N, 2], indices of discrete actions [N], trajectories "
    "[N, H, 2 to 4], or several modes of those [N, M, H, 2 to 4] with the best first."
)


def import_planner(path: str) -> Planner:
    """From `module:object`. A class is called once, without arguments, to make the planner."""
    found = load_plugin(path, "--policy")
    planner = found() if isinstance(found, type) else found
    if not callable(planner):
        raise SettingError(f"--policy names {path}, which cannot be called.")
    return planner


def features_of(planner: Planner, sizes: FeatureConfig | None) -> FeatureConfig:
    """Return the settings of the builders that a planner names in its `features`."""
    names = tuple(getattr(planner, "features", ()))
    refuse_targets(names)
    return replace((sizes or FeatureConfig()).only_features(), features=names)


def sim_of(planner: Planner, sim: SimConfig) -> SimConfig:
    """Return the simulator's settings for a planner: its task, and the groups that it observes."""
    if "route" in getattr(planner, "features", ()):
        sim = replace(sim, task="route")
    groups = tuple(getattr(planner, "observes", Observation._fields))
    for name in sorted({*groups} - {*Observation._fields}):
        raise SettingError(f"The planner lists {name} in `observes`, but no observation has that.")
    return only_read(sim, groups) if hasattr(planner, "observes") else sim


def can_restart_rows(planner: Planner) -> bool:
    """Tell whether a planner can be given a new agent in a row, in the middle of a drive."""
    return hasattr(planner, "reset_rows") or not hasattr(planner, "reset")


def answer_of(planner: Planner, *inputs: Any) -> Tensor:
    """Call a planner, and return its answer as a tensor."""
    with torch.no_grad():
        answer = planner(*inputs)
    try:
        return torch.as_tensor(answer)
    except (TypeError, ValueError, RuntimeError) as error:
        kind = "None" if answer is None else f"a {type(answer).__name__} that is no array"
        raise MilemarkError(f"The planner returned {kind}. {ANSWERS}") from error


class PlannerDriver:
    """Calls `planner(obs)`, or `planner(obs, features)` if it lists builders in `planner.features`.

    Its `reset(seed)`, if it has one, is called before each drive. Its `reset_rows(mask)` is called
    when some rows begin again within a drive, as the cars of generated traffic do.
    """

    _is_traffic = False

    def __init__(
        self, planner: Planner, config: FeatureConfig | None = None, seed: int = 0
    ) -> None:
        self._planner, self._seed = planner, seed
        self.config = features_of(planner, config)
        self._features: SimulatedFeatures | None = None
        self._has_begun: Array | None = None
        self._may_hide_state = isinstance(planner, nn.Module) and not hasattr(planner, "reset")

    def reset(self, sim: Simulator) -> None:
        if self.config.features:
            self._features = SimulatedFeatures(sim, self.config, traffic=self._is_traffic)
        self._has_begun = None
        if reset := getattr(self._planner, "reset", None):
            reset(seed_of(self._seed, sim.track_ids) % 2**31)

    def _restart_rows(self, sim: Simulator) -> None:
        """Tell a planner that keeps state which rows hold a new episode since its last call."""
        actors = sim.rows(traffic=self._is_traffic).actors
        active = actors["active"] != 0
        begun = np.zeros_like(active) if self._has_begun is None else self._has_begun
        again, self._has_begun = begun & active & (actors["age"] == 0), begun | active
        if again.any() and not can_restart_rows(self._planner):
            raise MilemarkError(
                "The planner keeps state, since it has `reset`, and here rows begin again within a "
                "drive. Give it a method `reset_rows(mask)` that forgets those rows."
            )
        if again.any():
            self._planner.reset_rows(torch.from_numpy(again).to(sim.device))  # type: ignore[attr-defined]

    def _answer(self, sim: Simulator, obs: Observation[Tensor]) -> Tensor:
        """Return actions, or one trajectory for each row."""
        if hasattr(self._planner, "reset") or hasattr(self._planner, "reset_rows"):
            self._restart_rows(sim)
        inputs = (obs, self._features()) if self._features else (obs,)
        if self._may_hide_state and not repeats_itself(lambda: answer_of(self._planner, *inputs)):
            raise MilemarkError(
                "The planner answers the same input differently, so it keeps state that would leak "
                "from one drive into the next. Give it `reset(seed)` and `reset_rows(mask)`."
            )
        self._may_hide_state = False
        answer = answer_of(self._planner, *inputs)
        if not 1 <= answer.dim() <= 4 or len(answer) != len(obs.ego) or 0 in answer.shape[1:]:
            raise MilemarkError(
                f"The planner returned the shape {tuple(answer.shape)} for {len(obs.ego)} rows. "
                + ANSWERS
            )
        return answer[:, 0] if answer.dim() == 4 else answer

    def __call__(self, sim: Simulator, obs: Observation[Tensor]) -> Tensor:
        answer = self._answer(sim, obs)
        return sim.track(answer) if answer.dim() == 3 else answer


class _TrafficDriver(PlannerDriver):
    _is_traffic = True

    def __call__(self, sim: Simulator, obs: Observation[Tensor]) -> Tensor:
        answer = self._answer(sim, obs)
        return sim.track_traffic(answer) if answer.dim() == 3 else answer


class PlannerTraffic:
    """An adapter that lets a planner drive the background vehicles of one simulator.

    Each vehicle follows its own route. The simulator needs `record=True`.

    Args:
        planner: The planner.
        sim: The settings of the planner's observation. The default is the route task's.
        features: The sizes of the planner's features.
        seed: Goes into the seed of the planner's `reset`.
        shield: A shield to put the planner behind.

    Example::

        traffic = milemark.PlannerTraffic(planner)
        sim = milemark.Simulator(scenes, config, traffic=traffic, record=True)
    """

    def __init__(
        self,
        planner: Planner,
        sim: SimConfig | None = None,
        features: FeatureConfig | None = None,
        seed: int = 0,
        shield: Shield | None = None,
    ) -> None:
        self.sim, self._shield = sim_of(planner, sim or SimConfig(task="route")), shield
        self.sim = replace(self.sim, manoeuvres=self.sim.manoeuvres or shield is not None)
        self._driver = _TrafficDriver(planner, features, seed)
        self._reader = ActionReader(self.sim.action_bins, torch.device("cpu"))

    def reset(self, simulator: Simulator) -> None:
        """Begin a new drive. The `simulator` calls this whenever all of its worlds start again."""
        self._simulator = simulator
        self._driver.reset(simulator)

    def __call__(self, obs: Observation[Tensor]) -> Tensor:
        if not len(obs.ego):
            return torch.zeros(0, 2)
        answer = self._reader.on_host(self._driver(self._simulator, obs), len(obs.ego))
        actions = torch.from_numpy(answer).to(obs.ego.device)
        return self._shield(obs.manoeuvres, obs.ego, actions) if self._shield else actions
