"""The simulator as PPO sees it: flat inputs, half of them mirrored, and the whole reward."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.learn.config import PpoConfig
from milemark.learn.inputs import Mirror, flatten
from milemark.learn.policy import Policy
from milemark.learn.worlds import TrainingWorld
from milemark.sim.memory.bank import MapBank
from milemark.sim.observation import SPEED, Observation
from milemark.sim.results import StepResult
from milemark.sim.simulator import Simulator

HINDSIGHT = 4  # columns that the critic of the route task gets besides the observation
LEAD_SCALE, SPEED_SCALE = 5.0, 2.0  # metres and m/s, of those
HIDDEN_LIMITS = 0.3  # share of the worlds
LIMIT_FACTORS = (0.8, 1.4)  # the least and the most

# A user's reward term, [N], from the observation, the actions taken on it, and their result.
RewardTerm = Callable[[Observation[Tensor], Tensor, StepResult], Tensor]


class TrainingEnv:
    """Some of one round's worlds. Each restarts by itself, at a random step."""

    def __init__(
        self,
        worlds: Sequence[TrainingWorld],
        policy: Policy,
        config: PpoConfig,
        mirror: Mirror | None,
        rewards: dict[str, RewardTerm],
        bank: MapBank,
        device: str,
        seed: int,
    ) -> None:
        self._policy, self._config, self._mirror, self._rewards = policy, config, mirror, rewards
        self._random = np.random.default_rng(seed)
        worlds = [worlds[place] for place in self._random.permutation(len(worlds))]
        settings = policy.sim if rewards else policy.needed_sim  # a term may read any group
        specs = [world.spec for world in worlds]
        threads = 1 if config.shards > 1 else None
        self.sim = sim = Simulator(
            specs, replace(settings, start_step=0), device, threads=threads, bank=bank
        )
        self._earliest = np.array([world.earliest for world in worlds])
        self._span = np.array([world.latest for world in worlds]) - self._earliest
        is_generated = np.array([spec.traffic is not None for spec in specs])
        is_alone = np.bincount(sim.world)[sim.world] == 1
        kinds = np.column_stack([is_generated[sim.world], is_alone])
        self._kinds = torch.tensor(kinds, dtype=torch.float32, device=sim.device)
        self._mirrored = slice(0)
        sim.seeds.copy_(torch.from_numpy(self._random.integers(2**31, size=len(worlds))))
        sim.limit_factors.copy_(torch.from_numpy(self._limit_factors(is_generated)))
        self.vary_starts()
        self.obs, self.active = sim.reset(), sim.active
        self._result: StepResult | None = None

    def _limit_factors(self, is_generated: Array) -> Array:
        """Hide the speed limits of some worlds, as many maps lack them, and vary generated ones."""
        varied = np.where(is_generated, self._random.uniform(*LIMIT_FACTORS, len(is_generated)), 1)
        return varied * (self._random.random(len(varied)) >= HIDDEN_LIMITS)

    def vary_starts(self) -> None:
        """Choose where each world's next episode begins."""
        is_late = self._random.random(len(self._span)) < self._config.late_starts
        delay = is_late * self._random.random(len(is_late)) * self._span.clip(0)
        self.sim.start_steps.copy_(torch.from_numpy((self._earliest + delay).astype(np.int32)))

    def mirror_other_half(self) -> None:
        """Choose the rows that see their world in a mirror: those that did not."""
        half = len(self.sim) // 2
        if self._mirror:
            self._mirrored = slice(half, None) if self._mirrored.stop else slice(max(half, 1))

    def inputs(self) -> Tensor:
        """What the network is given, [N, inputs], before it is normalised."""
        inputs = flatten(self._policy.fields, self.obs._asdict())
        if self._mirror:
            inputs[self._mirrored] = self._mirror(inputs[self._mirrored])
        return inputs

    def hindsight(self) -> Tensor:
        """[N, HINDSIGHT]: how each log goes on, and the kind of world. Only the critic gets it."""
        lead, speed = self.sim.hindsight().T
        faster = (speed - self.obs.ego[:, 0] * SPEED) * (1 - self._kinds[:, 0])
        logged = torch.stack([lead / LEAD_SCALE, faster / SPEED_SCALE], dim=1).clamp_(-5, 5)
        return torch.cat([logged, self._kinds], dim=1)

    def step(self, outputs: Tensor) -> tuple[StepResult, Tensor]:
        """Step by the network's outputs. Returns the result, which is reused, and the reward."""
        before = self.obs
        actions = self._policy.actions_of(self._unmirrored(outputs), before.ego)
        result = self.sim.step(actions, restart=True, out=None if self._rewards else self._result)
        costs = self._config.acceleration_cost * actions[:, 0].square()
        reward = result.reward - costs - self._config.red_light_cost * result.red_light
        for name, term in self._rewards.items():
            values = term(before, actions, result)
            if not isinstance(values, Tensor) or values.shape != reward.shape:
                raise MilemarkError(
                    f"train.ppo.rewards names {name}, which must return a tensor with a value for "
                    "each row."
                )
            reward = reward + values
        self._result, self.obs, self.active = result, result.obs, result.active
        return result, reward

    def scene_ids(self, rows: Tensor) -> list[str]:
        scenes = self.sim.scenes
        return [scenes[world].id for world in self.sim.world[rows.cpu().numpy()]]

    def _unmirrored(self, outputs: Tensor) -> Tensor:
        outputs = outputs.clone()
        outputs[self._mirrored, 1] *= -1
        return outputs
