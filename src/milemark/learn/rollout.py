"""Collecting a rollout: a fixed number of steps of every row, with a mask of those that count."""

from typing import NamedTuple

import torch
from torch import Tensor

from milemark.learn.actor_critic import ActorCritic, log_prob
from milemark.learn.advice import advice_on
from milemark.learn.config import PpoConfig
from milemark.learn.env import TrainingEnv


class RolloutBatch(NamedTuple):
    """Decisions, [B, ...]. The actions are the network's outputs, with their noise."""

    inputs: Tensor  # normalised; the critic's, which begin with the actor's
    actions: Tensor
    log_prob: Tensor
    advantages: Tensor
    returns: Tensor
    advice: Tensor  # [B, 2], on the route task


class Rollout(NamedTuple):
    steps: RolloutBatch  # of all steps and rows, flat
    decisions: Tensor  # the places in that of the rows that were active
    counts: dict[str, Tensor]  # of how episodes ended, and the sum of the rewards


def advantages(
    reward: Tensor, value: Tensor, terminated: Tensor, cut_off: Tensor, gamma: float, lam: float
) -> Tensor:
    """Generalised advantage estimates [T, N], from `value` [T + 1, N].

    An episode that is `cut_off` would have gone on. The next row is another episode's, so the
    value of its last observation stands in for what would have followed.
    """
    not_done = ~(terminated | cut_off)
    next_value = torch.where(not_done, value[1:], value[:-1] * cut_off)
    td_error = reward + gamma * next_value - value[:-1]
    carried = gamma * lam * not_done
    for t in reversed(range(len(reward) - 1)):
        td_error[t].addcmul_(carried[t], td_error[t + 1])
    return td_error


@torch.no_grad()
def collect_rollout(
    env: TrainingEnv, agent: ActorCritic, config: PpoConfig, random: torch.Generator
) -> Rollout:
    """Drive `config.horizon` steps. Only its end waits for the device."""
    horizon, rows, std = config.horizon, len(env.sim), agent.log_std.exp()
    on_route = env.sim.config.task == "route"
    inputs = std.new_empty(horizon + 1, rows, agent.critic_inputs, dtype=agent.input_dtype)
    value = std.new_empty(horizon + 1, rows)
    means, advice = std.new_zeros(2, horizon, rows, 2)
    noise = std * torch.randn(horizon, rows, 2, generator=random, device=std.device)
    reward = std.new_empty(horizon, rows)
    flags = std.new_empty(6, horizon, rows, dtype=torch.bool)
    env.vary_starts()
    env.mirror_other_half()
    for t in range(horizon + 1):
        inputs[t, :, : agent.actor_inputs] = (
            env.inputs().sub_(agent.actor.centre).div_(agent.actor.scale)
        )
        if on_route:
            inputs[t, :, agent.actor_inputs :] = env.hindsight()
        value[t] = agent.value(inputs[t])
        if t == horizon:
            break
        means[t] = agent.mean(inputs[t])
        if on_route:
            advice[t] = advice_on(env.obs)
        flags[0, t] = env.active
        result, reward[t] = env.step((means[t] + noise[t]).nan_to_num_())
        happened = (
            result.terminated,
            result.truncated,
            result.collision,
            result.offroad,
            result.red_light,
        )
        flags[1:, t] = torch.stack(happened)

    active, terminated, truncated, collision, offroad, red_light = flags
    ended = terminated | truncated
    # On the goal task the policy sees the time left, so running out of it is a real end.
    cut_off = truncated & on_route
    reward = torch.where(active, reward, 0)
    estimates = advantages(
        reward, value, ended & ~cut_off, cut_off, config.gamma, config.gae_lambda
    )
    decisions = active.flatten().nonzero()[:, 0]
    counted = estimates.flatten()[decisions]
    spread = counted.std(correction=0) + 1e-6 if len(decisions) else 1
    actions = means + noise
    steps = RolloutBatch(
        inputs=inputs[:-1],
        actions=actions,
        log_prob=log_prob(actions, means, agent.log_std),
        advantages=(estimates - counted.mean()) / spread,
        returns=estimates + value[:-1],
        advice=advice,
    )
    counts = {
        "ended": ended,
        "success": (truncated if on_route else terminated) & ~collision & ~offroad,
        "collision": collision & ended,
        "offroad": offroad & ended,
        "red_light": red_light,
        "reward": reward,
    }
    flat = RolloutBatch(*(column.flatten(0, 1) for column in steps))
    return Rollout(flat, decisions, {name: values.sum() for name, values in counts.items()})
