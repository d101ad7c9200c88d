"""PPO's update, held near the demonstrations by a cloning term, and near IDM's braking."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from milemark.learn.actor_critic import ActorCritic, log_prob
from milemark.learn.advice import advice_loss
from milemark.learn.batches import Batch
from milemark.learn.cloning import MAX_GRADIENT
from milemark.learn.config import PpoConfig
from milemark.learn.objectives import Objective
from milemark.learn.rollout import Rollout, RolloutBatch

CRITIC_FIRST = 0.02  # share of the budget in which the policy's rate rises, while the critic learns
CRITIC_RATE = 2e-3

Metrics = dict[str, Tensor]
Mapper = Callable[..., Iterable[Any]]  # like `map`, perhaps on threads


def follow_schedule(
    agent: ActorCritic, optimiser: torch.optim.Optimizer, config: PpoConfig, done: float
) -> None:
    """Set the learning rates and the noise for when this share of the budget is done."""
    actor, critic, noise = optimiser.param_groups
    actor["lr"] = noise["lr"] = config.learning_rate * min(done / CRITIC_FIRST, 1 - done)
    critic["lr"] = CRITIC_RATE * (1 - 0.9 * done)
    if config.final_exploration:
        std = config.exploration + done * (config.final_exploration - config.exploration)
        agent.log_std.data.fill_(math.log(std))
        noise["lr"] = 0.0


def ppo_loss(
    agent: ActorCritic, batch: RolloutBatch, config: PpoConfig, done: float
) -> tuple[Tensor, Metrics]:
    mean = agent.mean(batch.inputs)
    log_ratio = log_prob(batch.actions, mean, agent.log_std) - batch.log_prob
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
    policy_loss = -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean()
    value_loss = (agent.value(batch.inputs) - batch.returns).square().mean()
    loss = policy_loss + value_loss
    if agent.critic_inputs > agent.actor_inputs:  # the route task, which has an IDM
        loss = loss + advice_loss(mean, batch.advice, config, done)
    with torch.no_grad():
        kl = (ratio - 1 - log_ratio).mean()
        clip_share = (ratio != clipped).float().mean()
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "kl": kl,
        "clip_share": clip_share,
    }


def _minibatches(rollout: Rollout, count: int, random: torch.Generator) -> Sequence[Tensor]:
    """Cut the decisions into so many batches, as equal as can be. Each is in exactly one."""
    decisions = rollout.decisions
    order = torch.randperm(len(decisions), generator=random, device=decisions.device)
    return decisions[order].tensor_split(count)


def update(
    agent: ActorCritic,
    optimiser: torch.optim.Optimizer,
    rollouts: Sequence[Rollout],
    demonstrations: Iterator[Batch],
    objective: Objective,
    config: PpoConfig,
    done: float,
    random: torch.Generator,
    on_shards: Mapper,
) -> list[Metrics]:
    """Learn from each shard's rollout. Returns each gradient step's metrics, still on the device.

    The shards' gradients are summed in their order, so threads do not change the result.
    """
    parameters = [p for group in optimiser.param_groups for p in group["params"]]
    total = sum(len(rollout.decisions) for rollout in rollouts)
    steps, history = -(-total // config.batch_size), []

    def gradients(rollout: Rollout, rows: Tensor, shown: Batch, step: int) -> tuple[Any, Metrics]:
        batch = RolloutBatch(*(column.index_select(0, rows) for column in rollout.steps))
        loss, metrics = ppo_loss(agent, batch, config, done)
        metrics["cloning_loss"] = objective.loss(agent.actor, shown, step)
        loss = loss + config.cloning_weight * metrics["cloning_loss"]
        return torch.autograd.grad(loss, parameters, materialize_grads=True), metrics

    for _ in range(config.epochs if total else 0):
        cuts = [_minibatches(rollout, steps, random) for rollout in rollouts]
        for step in range(steps):
            work = [
                (rollout, cut[step], next(demonstrations), step)
                for rollout, cut in zip(rollouts, cuts, strict=True)
                if len(cut[step])
            ]
            if not work:
                continue
            shares, metrics = zip(*on_shards(lambda item: gradients(*item), work), strict=True)
            for parameter, parts in zip(parameters, zip(*shares, strict=True), strict=True):
                parameter.grad = sum(parts[1:], parts[0]) / len(parts)
            for group in optimiser.param_groups:
                nn.utils.clip_grad_norm_(group["params"], MAX_GRADIENT, foreach=True)
            optimiser.step()
            history += [{name: value.detach() for name, value in m.items()} for m in metrics]
    return history
