"""The policy's network, with the critic and the exploration noise that only training needs."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from milemark.learn.config import BUILT_IN_NETWORKS, PpoConfig
from milemark.learn.networks import Network
from milemark.learn.policy import Policy

# What the route task's critic sees besides the observation: how far the log is ahead and how much
# faster it is, and whether the world is generated, or has one driven agent.
PRIVILEGED_INPUTS = 4


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class ActorCritic(nn.Module):
    def __init__(self, policy: Policy, config: PpoConfig) -> None:
        super().__init__()
        self.actor, self.head = policy.network, policy.head
        if policy.sim.task == "route":
            flat = replace(policy.config, kind="mlp")
            like = flat if policy.config.kind == "table" else policy.config
            self.critic = Network(
                self.actor.shapes | {"privileged_obs": (PRIVILEGED_INPUTS,)}, 1, like
            )
        else:
            smaller = replace(policy.config, width=max(policy.config.width // 2, 1))
            self.critic = Network(self.actor.shapes, 1, smaller)
        self.actor_inputs, self.critic_inputs = len(self.actor.centre), len(self.critic.centre)
        self.log_std = nn.Parameter(torch.full((2,), math.log(config.exploration)))
        self.to(self.actor.centre.device)
        self.is_built_in = policy.config.kind in BUILT_IN_NETWORKS
        in_bf16 = config.bf16 and self.is_built_in and _has_bf16(self.log_std.device)
        self.input_dtype = torch.bfloat16 if in_bf16 else torch.float32

    def outputs(self, inputs: Tensor) -> Tensor:
        """The actor's outputs, from the critic's normalised inputs."""
        return self.actor.on_normalised(inputs[:, : self.actor_inputs])

    def value(self, inputs: Tensor) -> Tensor:
        return self.critic.on_normalised(inputs)[:, 0]

    def entropy(self) -> float:
        """Return the entropy of the Gaussian noise."""
        log_std = self.log_std.detach()[: self.head.gaussians]
        return float((log_std + math.log(2 * math.pi * math.e) / 2).sum())
