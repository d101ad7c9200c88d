"""One shard of PPO: its part of the corpus, its worlds, and the minibatches from its rollouts."""

from collections.abc import Iterator

import torch
from torch import Tensor

from milemark.base.hashing import seed_of
from milemark.base.plugins import load_plugin
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.batches import Batch
from milemark.learn.config import TrainConfig
from milemark.learn.env import TrainingEnv, training_simulator
from milemark.learn.inputs import Mirror, mirror_every_other
from milemark.learn.policy import Policy
from milemark.learn.ppo import Minibatch
from milemark.learn.rollout import RolloutBatch, RolloutBuffer
from milemark.learn.supply import WorldSupply
from milemark.learn.teaching import Teacher
from milemark.learn.worlds import Corpus, shard_of
from milemark.sim.memory.bank import MapBank

DEMONSTRATION_SHARE = 8  # a batch has one demonstration step for this many decisions


class Shard:
    """What it does depends on the seed and on its own number, and not on who runs it."""

    def __init__(
        self,
        number: int,
        corpus: Corpus,
        policy: Policy,
        agent: ActorCritic,
        mirror: Mirror | None,
        teacher: Teacher | None,
        config: TrainConfig,
        seed: int,
        packers: int,
    ) -> None:
        self._policy, self._agent, self._mirror, self._config = policy, agent, mirror, config.ppo
        self._teacher = teacher
        self._seed = seed_of("shard", seed, number)
        self.supply = WorldSupply(
            *shard_of(corpus, config, number), policy.sim, self._seed, packers
        )
        self._bank = MapBank(agent.log_std.device)
        self._rewards = {
            name: load_plugin(name, "train.ppo.rewards") for name in config.ppo.rewards
        }

    def begin_round(self, number: int, device: str, threads: int) -> None:
        """Start this round's worlds, and have the next round's loaded meanwhile."""
        policy, worlds = self._policy, self.supply.worlds_of(number)
        sim = training_simulator(worlds, policy, bool(self._rewards), self._bank, device, threads)
        self._bank = sim.bank
        seed = seed_of(self._seed, number)
        self._env = TrainingEnv(
            sim, worlds, policy, self._config, self._mirror, self._rewards, seed
        )
        self._buffer = RolloutBuffer(self._env, self._agent, self._config, self._teacher)
        self.supply.prefetch(number + 1)

    def collect(self) -> Tensor:
        """Collect a rollout. Returns its `Counts`, which are still on the device."""
        self._rollout = self._buffer.collect()
        return self._rollout.counts

    def minibatches(
        self, decisions: int, count: int, size: int, demonstrations: Batch
    ) -> Iterator[Minibatch]:
        """Yield so many batches of one size, from a rollout with so many `decisions`.

        They must hold every decision. Some come a second time, to fill the last batch. With no
        decisions there are no batches.
        """
        if not decisions:
            return
        steps, random = self._rollout.steps, self._env.random
        places = self._rollout.is_decision.nonzero_static(size=decisions)[:, 0]
        order = places[torch.randperm(decisions, generator=random, device=places.device)]
        order = order.repeat(-(-count * size // decisions))[: count * size]
        shown = max(size // DEMONSTRATION_SHARE, 1)
        inputs, outputs = self._demonstrations(demonstrations, count * shown)
        for step, rows in enumerate(order.view(count, size)):
            batch = RolloutBatch(*(column.index_select(0, rows) for column in steps))
            part = slice(step * shown, (step + 1) * shown)
            yield Minibatch(batch, inputs[part], outputs[part])

    def _demonstrations(self, pool: Batch, count: int) -> tuple[Tensor, Tensor]:
        """Draw steps at random, as normalised inputs and the outputs to learn."""
        device = pool.inputs.device
        rows = torch.randint(len(pool.inputs), (count,), generator=self._env.random, device=device)
        inputs, outputs = pool.inputs.index_select(0, rows), pool.actions.index_select(0, rows)
        mirror_every_other(self._mirror, self._agent.head, inputs, outputs, first=0)
        return self._agent.actor.normalise(inputs).to(self._agent.input_dtype), outputs

    def suspects(self) -> list[str]:
        """Return the scenes whose returns in the last rollout are not finite, or else all."""
        rows = len(self._env.sim)
        is_bad = self._rollout.is_decision & ~self._rollout.steps.returns.isfinite()
        bad = is_bad.nonzero()[:, 0] % rows
        return self._env.scene_ids(bad if len(bad) else torch.arange(rows))
