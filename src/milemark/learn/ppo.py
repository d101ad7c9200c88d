"""PPO: its loss, its optimiser, a shard's rollouts and minibatches, and the rounds of one rank."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from milemark.base.hashing import seed_of
from milemark.base.plugins import load_plugin
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.batches import Batch
from milemark.learn.checkpoints import TrainState
from milemark.learn.cloning import MAX_GRADIENT, non_finite_loss
from milemark.learn.compiling import as_configured, replayed
from milemark.learn.config import PpoConfig, TrainConfig
from milemark.learn.env import TrainingEnv, training_simulator
from milemark.learn.inputs import Mirror, mirror_every_other
from milemark.learn.muon import Muon
from milemark.learn.networks import Network
from milemark.learn.policy import Policy
from milemark.learn.ranks import Rank
from milemark.learn.rollout import Counts, RolloutBatch, RolloutBuffer
from milemark.learn.teaching import Teacher, teaching_loss
from milemark.learn.worlds import Corpus, WorldSupply, shard_of
from milemark.sim.memory.bank import MapBank

METRICS = ("policy_loss", "value_loss", "cloning_loss", "kl", "clip_share")


class Minibatch(NamedTuple):
    decisions: RolloutBatch
    shown_inputs: Tensor  # of demonstrations, normalised
    shown_outputs: Tensor


def ppo_loss(agent: ActorCritic, minibatch: Minibatch, config: PpoConfig) -> tuple[Tensor, Tensor]:
    """Return the loss, and the METRICS."""
    batch, shown_inputs, shown_outputs = minibatch
    outputs = agent.outputs(torch.cat([batch.inputs[:, : agent.actor_inputs], shown_inputs]))
    chosen, cloned = outputs[: len(batch.inputs)], outputs[len(batch.inputs) :]
    log_ratio = agent.head.log_prob(batch.actions, chosen, agent.log_std) - batch.log_prob
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
    policy_loss = -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
    value_loss = (agent.value(batch.inputs) - batch.returns).square().mean()
    cloning_loss = agent.head.imitation_loss(cloned, shown_outputs)
    loss = policy_loss + value_loss + config.cloning_weight * cloning_loss
    if batch.advice.shape[1]:
        loss = loss + teaching_loss(chosen, batch.advice, batch.has_no_log, config)
    with torch.no_grad():
        kl = (ratio - 1 - log_ratio).mean()
        clip_share = (ratio != clipped).float().mean()
        return loss, torch.stack([policy_loss, value_loss, cloning_loss, kl, clip_share])


# Shares of the budget in which the policy's rate rises, while the critic learns. A policy file
# holds no critic, so fine-tuning begins with a new one, and has a short budget.
WARM_UP, FINE_TUNING_WARM_UP = 0.02, 0.2
CRITIC_RATE = 2e-3  # the least peak rate


def _hidden_matrices(network: Network) -> list[Tensor]:
    """Return the weights of all linear layers but those that could be the output layer."""
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Linear))
    return [layer.weight for layer in layers if layer.out_features > network.outputs]


class Optimiser:
    """AdamW, and with `config.muon`, Muon for the hidden layers' weights.

    Each has a group for the actor and one for the critic, and AdamW a third for the noise.
    """

    def __init__(self, agent: ActorCritic, config: PpoConfig, warm_up: float = WARM_UP) -> None:
        self._agent, self._config, self._warm_up = agent, config, warm_up
        self.parameters = [*agent.parameters()]
        self._clipped_apart = [
            [*agent.actor.parameters()],
            [*agent.critic.parameters()],
            [agent.log_std],
        ]
        decays = {agent.actor: config.weight_decay, agent.critic: 0.0}
        plain: list[dict[str, Any]] = []
        hidden: list[dict[str, Any]] = []
        for network, decay in decays.items():
            matrices = _hidden_matrices(network) if config.muon else []
            others = [p for p in network.parameters() if p not in set(matrices)]
            plain.append({"params": others, "weight_decay": decay})
            hidden.append({"params": matrices, "weight_decay": decay})
        plain.append({"params": [agent.log_std], "weight_decay": 0.0})
        device = agent.log_std.device
        for group in (*plain, *hidden):
            group["lr"] = torch.zeros((), device=device)  # a CUDA graph would freeze a plain number
        self._gradient = replayed(self._flat_gradient, device, agent.is_built_in)
        self.step = replayed(self._step, device)
        # By the names under which checkpoints keep their state.
        self.parts: dict[str, torch.optim.Optimizer] = {
            "optimiser": torch.optim.AdamW(plain, fused=True, capturable=device.type == "cuda"),
            "muon": Muon(hidden, agent.input_dtype),
        }

    def follow_schedule(self, done: float) -> None:
        """Set the learning rates and the noise for when this share of the budget is done."""
        config = self._config
        actor_rate = config.learning_rate * min(done / self._warm_up, 1 - done)
        critic_rate = max(config.learning_rate, CRITIC_RATE) * (1 - 0.9 * done)
        noise_rate = 0.0 if config.final_exploration else actor_rate
        for optimiser in self.parts.values():
            rates = (actor_rate, critic_rate, noise_rate)
            for group, rate in zip(optimiser.param_groups, rates, strict=False):
                group["lr"].fill_(rate)
        if config.final_exploration:
            std = config.exploration + done * (config.final_exploration - config.exploration)
            # Noise in the steering keeps the car away from kerbs, so twice as much of it is left.
            for log_std, own in zip(self._agent.log_std.data, (std, std * (1 + done)), strict=True):
                log_std.fill_(math.log(own))

    def gradient(self, minibatch: Minibatch) -> Tensor:
        """Return the loss's gradient, flat, and then its metrics."""
        return self._gradient(*minibatch[1:], *minibatch.decisions).clone()

    def _flat_gradient(
        self, shown_inputs: Tensor, shown_outputs: Tensor, *columns: Tensor
    ) -> Tensor:
        minibatch = Minibatch(RolloutBatch(*columns), shown_inputs, shown_outputs)
        loss_of = as_configured(ppo_loss, self._config)
        loss, metrics = loss_of(self._agent, minibatch, self._config)
        parts = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([*(part.flatten() for part in parts), metrics])

    def _step(self, gradient: Tensor) -> None:
        """Take a step down a gradient of all the `parameters`, in their order."""
        first = 0
        for parameter in self.parameters:
            parameter.grad = gradient[first : first + parameter.numel()].view_as(parameter)
            first += parameter.numel()
        for part in self._clipped_apart:
            nn.utils.clip_grad_norm_(part, MAX_GRADIENT, foreach=True)
        for optimiser in self.parts.values():
            optimiser.step()


DEMONSTRATION_SHARE = 8  # a batch has one demonstration step for this many decisions


class PpoShard:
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


MIN_ROUNDS = 8
OUTCOMES = ("completed", "collision", "offroad", "red_light")


class PpoRound:
    """The rollouts and updates on one draw of worlds. The host reads the device once a rollout."""

    def __init__(
        self,
        rank: Rank,
        shards: Sequence[PpoShard],
        agent: ActorCritic,
        optimiser: Optimiser,
        demonstrations: Batch,
        config: PpoConfig,
    ) -> None:
        self._rank, self._shards, self._agent, self._optimiser = rank, shards, agent, optimiser
        self._demonstrations, self._config = demonstrations, config
        self._no_gradient = agent.log_std.new_zeros(
            sum(parameter.numel() for parameter in optimiser.parameters) + len(METRICS)
        )
        self._metrics = agent.log_std.new_zeros(len(METRICS))  # summed over the updates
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
                self._metrics += mean[-len(METRICS) :]
        self._sums["updates"] += config.epochs * steps

    def _gradient(self, minibatch: Minibatch | None) -> Tensor:
        return self._no_gradient if minibatch is None else self._optimiser.gradient(minibatch)

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            scenes = [scene for shard in self._shards for scene in shard.suspects()]
            raise non_finite_loss(loss, "PPO", scenes, "train.ppo.learning_rate")

    def _means(self) -> dict[str, float]:
        """Return the round's row of the curves, without the figures that it has no data for."""
        metrics = self._metrics.tolist()
        self._require_finite(sum(metrics))
        sums = dict(self._sums) | dict(zip(METRICS, metrics, strict=True))
        over = (
            dict.fromkeys(METRICS, "updates")
            | dict.fromkeys(OUTCOMES, "ended")
            | {"reward": "decisions"}
        )
        means = {name: sums[name] / sums[count] for name, count in over.items() if sums.get(count)}
        return means | {"entropy": self._agent.entropy()}
