"""Rounds of PPO, as one rank runs them: rollouts in its shards, and updates shared by all."""

import math
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from milemark.learn import ppo
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.batches import Batch
from milemark.learn.checkpoints import TrainState
from milemark.learn.cloning import non_finite_loss
from milemark.learn.config import PpoConfig
from milemark.learn.optimiser import Optimiser
from milemark.learn.ranks import Rank
from milemark.learn.rollout import Counts
from milemark.learn.shard import Shard

MIN_ROUNDS = 8
OUTCOMES = ("completed", "collision", "offroad", "red_light")


class PpoRound:
    """The rollouts and updates on one draw of worlds. The host reads the device once a rollout."""

    def __init__(
        self,
        rank: Rank,
        shards: Sequence[Shard],
        agent: ActorCritic,
        optimiser: Optimiser,
        demonstrations: Batch,
        config: PpoConfig,
    ) -> None:
        self._rank, self._shards, self._agent, self._optimiser = rank, shards, agent, optimiser
        self._demonstrations, self._config = demonstrations, config
        self._no_gradient = agent.log_std.new_zeros(
            sum(parameter.numel() for parameter in optimiser.parameters) + len(ppo.METRICS)
        )
        self._metrics = agent.log_std.new_zeros(len(ppo.METRICS))  # summed over the updates
        self._sums: Counter[str] = Counter()

    def run(self, state: TrainState, rollouts: int) -> None:
        """Do so many rollouts and their updates, or fewer if the budget is small."""
        budget = self._config.steps
        stop = min(state.decisions + -(-budget // MIN_ROUNDS), budget)
        for _ in range(rollouts):
            done = state.decisions / budget
            self._optimiser.follow_schedule(done)
            decisions = self._collect()
            self._update(decisions)
            state.decisions += max(sum(decisions), 1)
            if state.decisions >= stop:
                break
        state.rounds += 1
        state.curves.setdefault("ppo", []).append({"step": state.decisions, **self._means()})

    def _collect(self) -> list[int]:
        """Collect a rollout in each shard. Returns the decisions of every rank's shards."""
        counts = self._rank.gather([shard.collect() for shard in self._shards])
        *values, loss = torch.cat([counts.flatten(), self._metrics.sum()[None]]).tolist()
        self._require_finite(loss + sum(values))
        width = len(Counts._fields)
        by_shard = [
            Counts(*values[first : first + width]) for first in range(0, len(values), width)
        ]
        for shard_counts in by_shard:
            self._sums.update(shard_counts._asdict())
        return [int(shard_counts.decisions) for shard_counts in by_shard]

    def _update(self, decisions: list[int]) -> None:
        config, most = self._config, max(decisions)
        if not most:
            return
        size = min(-(-config.batch_size // config.shards), most)
        steps = -(-most // size)
        own = [decisions[number] for number in self._rank.own_shards(config.shards)]
        for _ in range(config.epochs):
            streams = [
                shard.minibatches(count, steps, size, self._demonstrations)
                for shard, count in zip(self._shards, own, strict=True)
            ]
            for _ in range(steps):
                gradients = [self._gradient(next(stream, None)) for stream in streams]
                mean = self._rank.gather(gradients).sum(dim=0) / sum(map(bool, decisions))
                self._optimiser.step(mean)
                self._metrics += mean[-len(ppo.METRICS) :]
        self._sums["updates"] += config.epochs * steps

    def _gradient(self, minibatch: ppo.Minibatch | None) -> Tensor:
        return self._no_gradient if minibatch is None else self._optimiser.gradient(minibatch)

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            scenes = [scene for shard in self._shards for scene in shard.suspects()]
            raise non_finite_loss(loss, "PPO", scenes, "train.ppo.learning_rate")

    def _means(self) -> dict[str, float]:
        """Return the round's row of the curves, without the figures that it has no data for."""
        metrics = self._metrics.tolist()
        self._require_finite(sum(metrics))
        sums = dict(self._sums) | dict(zip(ppo.METRICS, metrics, strict=True))
        over = (
            dict.fromkeys(ppo.METRICS, "updates")
            | dict.fromkeys(OUTCOMES, "ended")
            | {"reward": "decisions"}
        )
        means = {name: sums[name] / sums[count] for name, count in over.items() if sums.get(count)}
        return means | {"entropy": self._agent.entropy()}
