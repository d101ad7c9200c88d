"""The simulator as PPO sees it: flat inputs, half of them mirrored, and the whole reward."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.learn.config import PpoConfig
from milemark.learn.heads import TableHead
from milemark.learn.inputs import Mirror, flatten
from milemark.learn.policy import Policy
from milemark.learn.teaching import CHOICE, Teacher
from milemark.learn.worlds import TrainingWorld
from milemark.sim.memory.bank import MapBank
from milemark.sim.observation import Observation
from milemark.sim.results import StepResult
from milemark.sim.simulator import Simulator

PRIVILEGED_SCALES = (5.0, 2.0)  # metres and m/s that read as 1
HIDDEN_LIMITS = 0.3  # share of the worlds
LIMIT_FACTORS = (0.8, 1.4)  # the least and the most

# A user's reward term, [N], from the observation, the actions taken on it, and their result.
RewardTerm = Callable[[Observation[Tensor], Tensor, StepResult], Tensor]


def training_simulator(
    worlds: Sequence[TrainingWorld],
    policy: Policy,
    all_groups: bool,
    bank: MapBank,
    device: str,
    threads: int | None,
) -> Simulator:
    """Make a simulator that observes what the policy reads, or else `all_groups`."""
    settings = replace(policy.trained_in if all_groups else policy.sim, start_step=0)
    specs = [world.spec for world in worlds]
    bank = bank.kept_for(specs)
    for packed in dict.fromkeys(world.packed for world in worlds):
        bank.add(packed)
    return Simulator(specs, settings, device, threads=threads, bank=bank)


class TrainingEnv:
    """One shard's worlds of one round. Each restarts by itself, at a random step."""

    def __init__(
        self,
        sim: Simulator,
        worlds: Sequence[TrainingWorld],
        policy: Policy,
        config: PpoConfig,
        mirror: Mirror | None,
        rewards: dict[str, RewardTerm],
        seed: int,
    ) -> None:
        self._policy, self._config, self._mirror, self._rewards = policy, config, mirror, rewards
        self.sim = sim
        self.random = torch.Generator(sim.device).manual_seed(seed)
        ends = torch.tensor([(world.earliest, world.latest) for world in worlds], device=sim.device)
        self._earliest, self._span = ends[:, 0], (ends[:, 1] - ends[:, 0]).clamp(min=0)
        is_generated = np.array([world.spec.traffic is not None for world in worlds])
        is_alone = np.bincount(sim.world)[sim.world] == 1
        has_no_log = is_generated | [bool(world.spec.scene.missions) for world in worlds]
        kinds = np.column_stack([has_no_log[sim.world], is_alone])
        self._kinds = torch.tensor(kinds, dtype=torch.float32, device=sim.device)
        self.is_generated = torch.tensor(is_generated[sim.world], device=sim.device)  # by row
        self._is_not_a_scenario = (self.is_generated | ~self._kinds[:, 0].bool())[:, None]
        self._privileged_scales = torch.tensor(PRIVILEGED_SCALES, device=sim.device)
        self.mirrored = slice(0)  # the rows that see their world in a mirror
        random = np.random.default_rng(seed)
        sim.seeds.copy_(torch.from_numpy(random.integers(2**31, size=len(worlds))))
        sim.limit_factors.copy_(torch.from_numpy(_limit_factors(is_generated, random)))
        self.vary_starts()
        self.obs = sim.reset()
        # A user's term is given the observation before a step beside the one after it.
        self._spare_obs = sim.observe() if rewards else self.obs

    @property
    def has_users_terms(self) -> bool:
        return bool(self._rewards)

    def vary_starts(self) -> None:
        """Choose where each world's next episode begins."""
        chance, share = torch.rand(
            2, len(self._span), generator=self.random, device=self.sim.device
        )
        delay = (chance < self._config.late_starts) * share * self._span
        self.sim.start_steps.copy_(self._earliest + delay)

    def mirror_other_half(self) -> None:
        """Choose the rows that see their world in a mirror: those that did not."""
        half = len(self.sim) // 2
        if self._mirror:
            self.mirrored = slice(half, None) if self.mirrored.stop else slice(max(half, 1))

    def inputs(self) -> Tensor:
        """What the network is given, [N, inputs], before it is normalised."""
        inputs = flatten(self._policy.fields, self.obs._asdict())
        if self._mirror:
            inputs[self.mirrored] = self._mirror(inputs[self.mirrored])
        return inputs

    def privileged_obs(self) -> Tensor:
        """[N, 4]: how each log goes on, and the kind of world. Only the critic gets it."""
        logged = self.sim.privileged_obs().div_(self._privileged_scales).clamp_(-5, 5)
        return torch.cat([logged, self._kinds], dim=1)

    def advice(self, teacher: Teacher) -> Tensor:
        """Return what a teacher says of each row, as that row sees its world.

        In a scenario it gives only its ceilings: a pupil's failures are often its teacher's too.
        """
        head = self._policy.head
        assert isinstance(head, TableHead)
        advice = teacher.advise(head.table(self.obs._asdict()))
        advice[self.mirrored] = advice[self.mirrored][..., head.mirrored_slots(advice.device)]
        advice[:, CHOICE] *= self._is_not_a_scenario
        return advice

    def step(self, samples: Tensor, step_buffers: Sequence[Tensor]) -> None:
        """Step by the head's samples, into the tensors of a `StepResult` after its `obs`."""
        before, head = self.obs, self._policy.head
        samples[self.mirrored] = head.mirrored(samples[self.mirrored])
        actions = head.actions(samples, before._asdict())
        result = self.sim.step(
            actions, restart=True, out=StepResult(self._spare_obs, *step_buffers)
        )
        self.obs, self._spare_obs = result.obs, before
        if terms := [self._users_term(name, before, actions, result) for name in self._rewards]:
            result.reward.add_(sum(terms))

    def scene_ids(self, rows: Tensor) -> list[str]:
        scenes = self.sim.scenes
        return [scenes[world].id for world in self.sim.world[rows.cpu().numpy()]]

    def _users_term(
        self, name: str, before: Observation[Tensor], actions: Tensor, result: StepResult
    ) -> Tensor:
        values = self._rewards[name](before, actions, result)
        if not isinstance(values, Tensor) or values.shape != result.reward.shape:
            raise MilemarkError(
                f"train.ppo.rewards names {name}, which must return a tensor with a value for "
                "each row."
            )
        return values


def _limit_factors(is_generated: Array, random: np.random.Generator) -> Array:
    """Hide the speed limits of some worlds, as many maps lack them, and vary generated ones."""
    varied = np.where(is_generated, random.uniform(*LIMIT_FACTORS, len(is_generated)), 1)
    return varied * (random.random(len(varied)) >= HIDDEN_LIMITS)
