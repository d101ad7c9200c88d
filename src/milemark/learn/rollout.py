"""Collecting a rollout: a fixed number of steps of every row, with a mask of those that count."""

import math
from functools import partial
from typing import NamedTuple
from weakref import proxy

import torch
from torch import Tensor

from milemark.learn.actor_critic import ActorCritic
from milemark.learn.compiling import as_configured, replayed
from milemark.learn.config import PpoConfig
from milemark.learn.env import TrainingEnv
from milemark.learn.networks import Network
from milemark.learn.teaching import ADVICE_ROWS, Teacher
from milemark.sim.observation import TABLE_SLOTS, is_mask
from milemark.sim.results import StepBuffers


class RolloutBatch(NamedTuple):
    """Decisions, [B, ...]. The actions are the head's samples."""

    inputs: Tensor  # normalised; the critic's, which begin with the actor's
    actions: Tensor
    log_prob: Tensor
    advantages: Tensor
    returns: Tensor
    advice: Tensor  # [B, ADVICE_ROWS, slots]; without a teacher it has no rows
    has_no_log: Tensor


class Counts(NamedTuple):
    """Sums over a rollout."""

    decisions: float
    ended: float  # episodes; the next four count how they did
    completed: float  # it reached its goal, or the end of its time on a route, with no contact
    collision: float
    offroad: float
    red_light: float
    reward: float


class Rollout(NamedTuple):
    steps: RolloutBatch  # of all steps and rows, flat
    is_decision: Tensor  # where in that a row was active
    counts: Tensor  # the fields of `Counts`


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


def _standardised(values: Tensor, counted: Tensor) -> Tensor:
    """Scale values so that those which are counted have a mean of 0 and a deviation of 1."""
    count = counted.sum().clamp(min=1)
    centred = values - torch.where(counted, values, 0).sum() / count
    variance = torch.where(counted, centred, 0).square().sum() / count
    return centred / (variance.sqrt() + 1e-6)


def _takes_noise(network: Network) -> Tensor:
    """Return 1 for each input that may be disturbed, and else 0.

    Masks stay exact, and so do the inputs that the network ignores.
    """
    parts = [
        network.scale.new_full((math.prod(shape),), not is_mask(name))
        for name, shape in network.shapes.items()
    ]
    return torch.cat(parts) * network.scale.isfinite()


class _Step(NamedTuple):
    """What is kept of one decision of every row, [N, ...]; or of a rollout's, [T, N, ...]."""

    inputs: Tensor
    value: Tensor
    outputs: Tensor
    samples: Tensor
    advice: Tensor


class RolloutBuffer:
    """Room for one rollout of an environment, [T, N, ...]. Each rollout overwrites the last."""

    def __init__(
        self,
        env: TrainingEnv,
        agent: ActorCritic,
        config: PpoConfig,
        teacher: Teacher | None = None,
    ) -> None:
        self._env, self._agent, self._config, self._teacher = env, agent, config, teacher
        self._on_route = env.sim.config.task == "route"
        horizon, rows, like = config.horizon, len(env.sim), agent.log_std.detach()
        self._inputs = like.new_empty(rows, agent.critic_inputs, dtype=agent.input_dtype)
        self._no_advice = like.new_empty(rows, 0, TABLE_SLOTS)
        self._steps = _Step(
            inputs=self._inputs.new_empty(horizon, *self._inputs.shape),
            value=like.new_empty(horizon + 1, rows),
            outputs=like.new_empty(horizon, rows, agent.head.outputs),
            samples=like.new_empty(horizon, rows, 2),
            advice=like.new_empty(horizon, rows, ADVICE_ROWS if teacher else 0, TABLE_SLOTS),
        )
        self._latest = env.sim.empty_result()[1:]
        self._step_buffers = StepBuffers(
            *(part.new_empty(horizon, *part.shape) for part in self._latest)
        )
        can_record = agent.is_built_in and not env.has_users_terms
        # One for each half that can be mirrored. A circle of references would hold its memory.
        self._deciders = [
            replayed(
                partial(RolloutBuffer._decide, proxy(self)), like.device, can_record, env.random
            )
            for _ in range(2)
        ]
        self._was_active = env.sim.active
        self._noise_scales = config.input_noise * _takes_noise(agent.actor)

    @torch.no_grad()
    def collect(self) -> Rollout:
        """Drive `horizon` steps, without ever waiting for the device."""
        env, offsets = self._env, self._input_offsets()
        env.vary_starts()
        env.mirror_other_half()
        decide = self._deciders[bool(env.mirrored.start)]
        for t in range(self._config.horizon):
            parts = (*decide(offsets), *self._latest)
            for kept, part in zip((*self._steps, *self._step_buffers), parts, strict=True):
                kept[t] = part
        self._steps.value[-1] = self._observe(offsets)[1]
        return self._finished()

    def _decide(self, offsets: Tensor) -> _Step:
        """Take one step of every row. Its feedback is written to `_latest`."""
        env, agent = self._env, self._agent
        inputs, value = self._observe(offsets)
        outputs = as_configured(ActorCritic.outputs, self._config)(agent, inputs)
        samples = agent.head.sample(outputs, agent.log_std, env.random)
        advice = env.advice(self._teacher) if self._teacher else self._no_advice
        env.step(samples.nan_to_num(), self._latest)
        return _Step(inputs, value, outputs, samples, advice)

    def _input_offsets(self) -> Tensor:
        """Return what centres the scaled inputs, plus each row's own noise for this rollout."""
        actor = self._agent.actor
        centring = -actor.centre / actor.scale
        if not self._config.input_noise:
            return centring
        shape = (len(self._env.sim), len(centring))
        noise = torch.randn(shape, generator=self._env.random, device=centring.device)
        return centring + noise * self._noise_scales

    def _observe(self, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the present inputs, and their value."""
        env, agent, inputs = self._env, self._agent, self._inputs
        torch.addcdiv(offsets, env.inputs(), agent.actor.scale, out=inputs[:, : agent.actor_inputs])
        if self._on_route:
            inputs[:, agent.actor_inputs :] = env.privileged_obs()
        return inputs, as_configured(ActorCritic.value, self._config)(agent, inputs)

    def _finished(self) -> Rollout:
        config, kept, step_buffers = self._config, self._steps, self._step_buffers
        active = torch.cat([self._was_active[None], step_buffers.active[:-1]])
        self._was_active = step_buffers.active[-1].clone()
        ended = step_buffers.terminated | step_buffers.truncated
        # On the goal task the policy sees the time left, so running out of it is a real end.
        cut_off = step_buffers.truncated & self._on_route
        reward = torch.where(active, step_buffers.reward, 0)
        estimates = advantages(
            reward, kept.value, ended & ~cut_off, cut_off, config.gamma, config.gae_lambda
        )
        steps = RolloutBatch(
            inputs=kept.inputs,
            actions=kept.samples,
            log_prob=self._agent.head.log_prob(kept.samples, kept.outputs, self._agent.log_std),
            advantages=_standardised(estimates, active),
            returns=estimates + kept.value[:-1],
            advice=kept.advice,
            has_no_log=self._env.is_generated.expand_as(active),
        )
        finished = step_buffers.truncated if self._on_route else step_buffers.terminated
        counted = {
            "decisions": active,
            "ended": ended,
            "completed": finished & ~step_buffers.collision & ~step_buffers.offroad,
            "collision": step_buffers.collision & ended,
            "offroad": step_buffers.offroad & ended,
            "red_light": step_buffers.red_light,
            "reward": reward,
        }
        counts = torch.stack([counted[name].sum().double() for name in Counts._fields])
        flat = RolloutBatch(*(column.flatten(0, 1) for column in steps))
        return Rollout(flat, active.flatten(), counts)
