"""The policy network and its file."""

import os
import pkgutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from milemark.base.errors import MilemarkError
from milemark.learn.config import NetworkConfig
from milemark.learn.emergency_brake import with_emergency_brake
from milemark.learn.gates import ACTIONS, GatedNetwork
from milemark.learn.inputs import flatten, input_fields, only_read
from milemark.learn.networks import Network
from milemark.learn.observation_layout import check_layout, observation_layout
from milemark.learn.policy_file import PolicyFile, read_policy_file, write_policy_file
from milemark.learn.training_groups import TrainingGroups
from milemark.sim.config import SimConfig
from milemark.sim.observation import (
    LEAST_PUSH,
    MOST_LEFT,
    MOST_PUSH,
    MOST_RIGHT,
    STEER,
    Observation,
    observation_shapes,
)

if TYPE_CHECKING:
    from milemark.traces.policy import TracePolicy

POLICY_FILE = "policy.safetensors"
STEERING_SPAN = 0.5  # of the curvature action, for an output of 1 on the route task
# The class for each kind of policy file. It is imported when such a file is loaded.
_CLASSES = {
    "driving": "milemark.learn.policy:Policy",
    "traces": "milemark.traces.policy:TracePolicy",
}


class Policy(nn.Module):
    """From observations to actions. `sim` holds the settings that it must be run with."""

    def __init__(self, sim: SimConfig, config: NetworkConfig) -> None:
        super().__init__()
        self.sim = sim
        self.config = config
        self.training_groups: TrainingGroups | None = None
        self.fields = input_fields(config.inputs)
        shapes = {name: observation_shapes(sim)[name] for name in self.fields}
        has_ceilings = sim.task == "route" and "ceilings" in shapes
        self.network = (
            GatedNetwork(shapes, config) if has_ceilings else Network(shapes, ACTIONS, config)
        )

    def about(self) -> dict[str, Any]:
        return {
            "kind": "driving",
            "sim": asdict(self.sim),
            "network": asdict(self.config),
            "observation": observation_layout(self.sim, self.config.inputs),
        }

    @classmethod
    def from_about(cls, about: dict[str, Any], origin: object) -> Self:
        """Return an untrained policy with the settings of the policy file `origin`."""
        sim = SimConfig(**about["sim"])
        inputs = tuple(about["network"]["inputs"])
        check_layout(origin, about["observation"], observation_layout(sim, inputs))
        return cls(sim, NetworkConfig(**about["network"] | {"inputs": inputs}))

    @property
    def needed_sim(self) -> SimConfig:
        """Its settings, with the observation groups that it does not read switched off."""
        return only_read(self.sim, self.fields)

    @property
    def has_emergency_brake(self) -> bool:
        return self.sim.task == "route" and "hazards" in self.fields

    def actions_of(self, outputs: Tensor, ego: Tensor) -> Tensor:
        """Turn the network's outputs into actions within +-1.

        On a route, steering is a correction of pure pursuit, and both keep to their observed range.
        """
        if self.sim.task == "route":
            push = outputs[:, 0].clamp(ego[:, LEAST_PUSH], ego[:, MOST_PUSH])
            steer = ego[:, STEER] + STEERING_SPAN * outputs[:, 1]
            return torch.stack([push, steer.clamp(-ego[:, MOST_RIGHT], ego[:, MOST_LEFT])], dim=1)
        return outputs.clamp(-1, 1)

    def outputs_for(self, actions: Tensor, ego: Tensor) -> Tensor:
        """The network's outputs that would give these actions."""
        if self.sim.task == "route":
            correction = (actions[:, 1] - ego[:, STEER]) / STEERING_SPAN
            return torch.stack([actions[:, 0], correction], dim=1)
        return actions

    def steps(self, columns: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The flat inputs of stored steps, and the outputs to learn."""
        return flatten(self.fields, columns), self.outputs_for(columns["action"], columns["ego"])

    def act(self, fields: Mapping[str, Tensor]) -> Tensor:
        """Actions [N, 2] within +-1, from an observation's fields by name."""
        for name, shape in self.network.shapes.items():
            if (found := tuple(fields[name].shape[1:]) if name in fields else None) != shape:
                raise MilemarkError(
                    f"This policy reads {name} of shape {shape}, not {found}. "
                    "Build the simulator with the policy's own settings, `policy.sim`."
                )
        outputs = self.network(flatten(self.fields, fields))
        if self.has_emergency_brake:
            outputs = with_emergency_brake(outputs, fields["hazards"])
        return self.actions_of(outputs, fields["ego"])

    def forward(self, obs: Observation[Tensor]) -> Tensor:
        return self.act(obs._asdict())


def save_policy(policy: "Policy | TracePolicy", path: Path) -> None:
    write_policy_file(path, PolicyFile(policy.about(), policy.state_dict(), policy.training_groups))


def load_policy(path: str | os.PathLike[str]) -> "Policy | TracePolicy":
    """Return a trained policy, to be called on an `Observation` or on the features of traces."""
    stored = read_policy_file(path)
    try:
        policy_class = pkgutil.resolve_name(_CLASSES[stored.about["kind"]])
        policy = policy_class.from_about(stored.about, path)
        policy.load_state_dict(stored.weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise MilemarkError(f"The policy {path} cannot be read: {error}") from error
    policy.training_groups = stored.training_groups
    return policy.requires_grad_(False).eval()
