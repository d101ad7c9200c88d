"""PPO's loss, held near the demonstrations by a cloning term, and near a teacher by its advice."""

from typing import NamedTuple

import torch
from torch import Tensor

from milemark.learn.actor_critic import ActorCritic
from milemark.learn.config import PpoConfig
from milemark.learn.rollout import RolloutBatch
from milemark.learn.teaching import teaching_loss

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
