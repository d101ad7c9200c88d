"""The policy network and its file."""

import json
import math
import os
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from milemark.errors import MilemarkError, check_version
from milemark.learn.config import NetworkConfig
from milemark.learn.inputs import flatten, input_fields
from milemark.sim.config import SimConfig
from milemark.sim.observation import Observation, observation_shapes

VERSION = 1
POLICY_FILE = "policy.safetensors"
_METADATA_KEY = "milemark"  # one key: safetensors writes several in random order


class Policy(nn.Module):
    """An MLP from observations to actions. `sim` holds the settings that it must be run with."""

    centre: Tensor
    scale: Tensor

    def __init__(self, sim: SimConfig, network: NetworkConfig) -> None:
        super().__init__()
        self.sim, self.network = sim, network
        self.fields = input_fields(network.inputs)
        size = sum(math.prod(observation_shapes(sim)[name]) for name in self.fields)
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        widths = [size, *[network.width] * network.depth]
        hidden = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(network.width, 2))

    def predict(self, inputs: Tensor) -> Tensor:
        """Unclipped actions [N, 2] from flat inputs."""
        return self.layers((inputs - self.centre) / self.scale)

    def forward(self, obs: Observation) -> Tensor:
        """Actions [N, 2] within +-1."""
        shapes = observation_shapes(self.sim)
        for name in self.fields:
            if (found := tuple(getattr(obs, name).shape[1:])) != shapes[name]:
                raise MilemarkError(
                    f"This policy reads {name} of shape {shapes[name]}, not {found}. "
                    "Build the simulator with the policy's own settings, `policy.sim`."
                )
        return self.predict(flatten(self.fields, obs._asdict())).clamp(-1, 1)


def save_policy(policy: Policy, path: Path) -> None:
    about = {"version": VERSION, "sim": asdict(policy.sim), "network": asdict(policy.network)}
    metadata = {_METADATA_KEY: json.dumps(about, sort_keys=True)}
    path.write_bytes(safetensors.torch.save(policy.state_dict(), metadata))


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """A trained policy, ready to be called on an `Observation`."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about: dict[str, Any] = json.loads((file.metadata() or {})[_METADATA_KEY])
        check_version(path, about["version"], VERSION)
        network = about["network"] | {"inputs": tuple(about["network"]["inputs"])}
        policy = Policy(SimConfig(**about["sim"]), NetworkConfig(**network))
        policy.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, safetensors.SafetensorError, RuntimeError) as error:
        raise MilemarkError(f"The policy {path} cannot be read: {error}") from error
    except KeyError as error:
        raise MilemarkError(
            f"{path} is not a Milemark policy: its metadata lacks {error}."
        ) from error
    return policy.requires_grad_(False).eval()
