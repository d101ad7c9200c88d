"""PPO's optimiser: its rates over the budget, a flat gradient, and a step down that."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from milemark.learn import ppo
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.cloning import MAX_GRADIENT
from milemark.learn.compiling import as_configured
from milemark.learn.config import PpoConfig
from milemark.learn.graphs import replayed
from milemark.learn.muon import Muon
from milemark.learn.networks import Network
from milemark.learn.rollout import RolloutBatch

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

    def gradient(self, minibatch: ppo.Minibatch) -> Tensor:
        """Return the loss's gradient, flat, and then its metrics."""
        return self._gradient(*minibatch[1:], *minibatch.decisions).clone()

    def _flat_gradient(
        self, shown_inputs: Tensor, shown_outputs: Tensor, *columns: Tensor
    ) -> Tensor:
        minibatch = ppo.Minibatch(RolloutBatch(*columns), shown_inputs, shown_outputs)
        loss_of = as_configured(ppo.ppo_loss, self._config)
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
