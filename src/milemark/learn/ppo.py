"""PPO in the simulator, held near the demonstrations by a cloning term and a cost on
acceleration.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from milemark.learn.arena import Arena
from milemark.learn.batches import Batch
from milemark.learn.cloning import MAX_GRADIENT, non_finite_loss
from milemark.learn.config import PpoConfig
from milemark.learn.networks import Network
from milemark.learn.objectives import Objective
from milemark.learn.policy import Policy
from milemark.sim.observation import Observation

CRITIC_FIRST = 0.02  # share of the budget in which the policy's rate rises, while the critic learns
CRITIC_RATE = 2e-3


def advantages(reward: Tensor, value: Tensor, goes_on: Tensor, gamma: float, lam: float) -> Tensor:
    """Generalised advantage estimates [T, N], from `value` [T + 1, N].

    `goes_on` is False at an episode's last step. Running out of time is a real end, since the
    policy sees the time left, so no value is taken from beyond it.
    """
    estimate, running = torch.empty_like(reward), torch.zeros_like(reward[0])
    for t in reversed(range(len(reward))):
        surprise = reward[t] + gamma * value[t + 1] * goes_on[t] - value[t]
        running = estimate[t] = surprise + gamma * lam * goes_on[t] * running
    return estimate


def log_density(actions: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Of a diagonal Gaussian, but for a constant."""
    return (-0.5 * ((actions - mean) / log_std.exp()).square() - log_std).sum(dim=1)


class Experience(NamedTuple):
    """The decisions of active rows, and no others."""

    inputs: Tensor  # normalised
    actions: Tensor
    log_density: Tensor
    advantage: Tensor
    target: Tensor  # for the critic
    row: Tensor


class Learner(nn.Module):
    """The policy, with the critic and the exploration noise that only training needs."""

    def __init__(self, policy: Policy, config: PpoConfig) -> None:
        super().__init__()
        self.actor, self._config = policy.network, config
        smaller = replace(policy.config, width=max(policy.config.width // 2, 1))
        self.critic = Network(self.actor.shapes, 1, smaller)
        self.log_std = nn.Parameter(torch.full((2,), math.log(config.exploration)))
        self.to(self.actor.centre.device)
        actor: dict[str, Any] = {
            "params": [*self.actor.parameters()],
            "weight_decay": config.weight_decay,
        }
        others: list[dict[str, Any]] = [
            {"params": [*self.critic.parameters()]},
            {"params": [self.log_std]},
        ]
        self.optimiser = torch.optim.AdamW([actor, *others], weight_decay=0, fused=True)
        self._figures: dict[str, list[float]] = defaultdict(list)

    def practise(
        self,
        arena: Arena,
        decisions: range,
        demonstrations: Iterator[Batch],
        objective: Objective,
        seed: int,
    ) -> tuple[int, dict[str, float]]:
        """One deal of worlds, through these decisions of the budget.

        Returns the next, and figures.
        """
        random = np.random.default_rng(seed)
        torch.manual_seed(seed)
        self._figures.clear()
        obs, decision, turn = arena.deal(random), decisions.start, 0
        while decision < decisions.stop:
            arena.vary_starts(random)
            obs, experience = self._gather(arena, obs, turn)
            done = decision / self._config.steps
            actor, critic, noise = self.optimiser.param_groups
            actor["lr"] = noise["lr"] = self._config.learning_rate * min(
                done / CRITIC_FIRST, 1 - done
            )
            critic["lr"] = CRITIC_RATE * (1 - 0.9 * done)
            self._improve(experience, demonstrations, objective, arena)
            decision, turn = decision + max(len(experience.row), 1), turn + 1
        figures = {name: fmean(values) for name, values in self._figures.items()}
        ended = figures.pop("ended")
        rates = {
            name: figures.pop(name) / ended for name in ("success", "collision", "offroad") if ended
        }
        entropy = float(self.log_std.detach().sum()) + math.log(2 * math.pi * math.e)
        return decision, figures | rates | {"entropy": entropy}

    @torch.no_grad()
    def _gather(self, arena: Arena, obs: Observation, turn: int) -> tuple[Observation, Experience]:
        config, sim, active = self._config, arena.sim, arena.sim.active
        value = self.log_std.new_zeros(config.horizon + 1, len(sim))
        steps, results, costs = [], [], []
        for t in range(config.horizon + 1):
            view = arena.view(obs, active, turn)
            inputs = self.actor.normalise(view.inputs)
            value[t, view.rows] = self.critic.on_normalised(inputs)[:, 0]
            if t == config.horizon:
                break
            mean = self.actor.on_normalised(inputs)
            actions = mean + self.log_std.exp() * torch.randn_like(mean)
            if not mean.isfinite().all():
                raise non_finite_loss(
                    math.nan, "PPO", arena.scene_ids(view.rows), "train.ppo.learning_rate"
                )
            applied = arena.spread(view, actions).clamp_(-1, 1)
            result = sim.step(applied, restart=True)
            steps.append(
                (
                    inputs,
                    actions,
                    log_density(actions, mean, self.log_std),
                    view.rows + t * len(sim),
                )
            )
            results.append(result[1:])
            costs.append(applied[:, 0].square())
            obs, active = result.obs, result.active
        reward, terminated, truncated, _, collision, offroad, red_light = map(
            torch.stack, zip(*results, strict=True)
        )
        ended = terminated | truncated
        reward -= config.acceleration_cost * torch.stack(costs) + config.red_light_cost * red_light
        inputs, actions, density, place = map(torch.cat, zip(*steps, strict=True))
        advantage = advantages(reward, value, ~ended, config.gamma, config.gae_lambda).flatten()[
            place
        ]
        counts = {
            "ended": ended,
            "success": terminated & ~collision & ~offroad,
            "collision": collision & ended,
            "offroad": offroad & ended,
        }
        for name, flags in counts.items():
            self._figures[name].append(int(flags.sum()))
        return obs, Experience(
            inputs,
            actions,
            density,
            advantage,
            advantage + value.flatten()[place],
            place % len(sim),
        )

    def _improve(
        self,
        experience: Experience,
        demonstrations: Iterator[Batch],
        objective: Objective,
        arena: Arena,
    ) -> None:
        """Every decision is used once in each epoch: the batches are equal, and none is
        left over.
        """
        config, count, device = self._config, len(experience.row), self.log_std.device
        spread = experience.advantage.std(correction=0) + 1e-6 if count else 1
        experience = experience._replace(
            advantage=(experience.advantage - experience.advantage.mean()) / spread
        )
        for _ in range(config.epochs * bool(count)):
            for update, rows in enumerate(
                torch.randperm(count, device=device).tensor_split(-(-count // config.batch_size))
            ):
                batch = Experience(*(column.index_select(0, rows) for column in experience))
                change = (
                    log_density(batch.actions, self.actor.on_normalised(batch.inputs), self.log_std)
                    - batch.log_density
                )
                ratio = change.exp()
                clipped = ratio.clamp(1 - config.clip, 1 + config.clip)
                losses = {
                    "policy_loss": -torch.minimum(
                        ratio * batch.advantage, clipped * batch.advantage
                    ).mean(),
                    "value_loss": (self.critic.on_normalised(batch.inputs)[:, 0] - batch.target)
                    .square()
                    .mean(),
                    "cloning_loss": objective.loss(
                        self.actor, Batch(*(c.to(device) for c in next(demonstrations))), update
                    ),
                }
                loss = (
                    losses["policy_loss"]
                    + losses["value_loss"]
                    + config.cloning_weight * losses["cloning_loss"]
                )
                if not math.isfinite(loss.item()):
                    raise non_finite_loss(
                        loss.item(), "PPO", arena.scene_ids(batch.row), "train.ppo.learning_rate"
                    )
                self.optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                for group in self.optimiser.param_groups:
                    nn.utils.clip_grad_norm_(group["params"], MAX_GRADIENT, foreach=True)
                self.optimiser.step()
                losses |= {
                    "kl": (ratio - 1 - change).mean(),
                    "clip_share": (ratio != clipped).float().mean(),
                }
                for name, figure in losses.items():
                    self._figures[name].append(figure.item())
