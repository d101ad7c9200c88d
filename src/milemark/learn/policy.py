"""The policy network and its file."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn

from milemark.base.errors import MilemarkError, check_version
from milemark.learn.config import MlpConfig, NetworkConfig
from milemark.learn.inputs import flatten, input_fields
from milemark.learn.networks import Network
from milemark.learn.trace_policy import TracePolicy
from milemark.learn.trace_schema import TraceSchema
from milemark.sim.config import SimConfig
from milemark.sim.observation import Observation, observation_shapes

VERSION = 1
POLICY_FILE = "policy.safetensors"
_METADATA_KEY = "milemark"  # one key: safetensors writes several in random order


class Policy(nn.Module):
    """From observations to actions. `sim` holds the settings that it must be run with."""

    def __init__(self, sim: SimConfig, config: NetworkConfig) -> None:
        super().__init__()
        self.sim, self.config = sim, config
        self.fields = input_fields(config.inputs)
        self.network = Network(
            {name: observation_shapes(sim)[name] for name in self.fields}, 2, config
        )

    def about(self) -> dict[str, Any]:
        return {"sim": asdict(self.sim), "network": asdict(self.config)}

    def steps(self, columns: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        return flatten(self.fields, columns), columns["action"]

    def act(self, fields: Mapping[str, Tensor]) -> Tensor:
        """Actions [N, 2] within +-1, from an observation's fields by name."""
        for name, shape in self.network.shapes.items():
            if (found := tuple(fields[name].shape[1:]) if name in fields else None) != shape:
                raise MilemarkError(
                    f"This policy reads {name} of shape {shape}, not {found}. "
                    "Build the simulator with the policy's own settings, `policy.sim`."
                )
        return self.network(flatten(self.fields, fields)).clamp(-1, 1)

    def forward(self, obs: Observation) -> Tensor:
        return self.act(obs._asdict())


def save_policy(policy: Policy | TracePolicy, path: Path) -> None:
    about = {"version": VERSION} | policy.about()
    metadata = {_METADATA_KEY: json.dumps(about, sort_keys=True)}
    path.write_bytes(
        safetensors.torch.save({k: v.cpu() for k, v in policy.state_dict().items()}, metadata)
    )


def _build(about: dict[str, Any]) -> Policy | TracePolicy:
    if "traces" in about:
        return TracePolicy(TraceSchema.from_json(about["traces"]), MlpConfig(**about["network"]))
    network = about["network"] | {"inputs": tuple(about["network"]["inputs"])}
    return Policy(SimConfig(**about["sim"]), NetworkConfig(**network))


def load_policy(path: str | os.PathLike[str]) -> Policy | TracePolicy:
    """A trained policy, ready to be called on an `Observation`, or on the features of traces."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about: dict[str, Any] = json.loads((file.metadata() or {})[_METADATA_KEY])
        check_version(path, about["version"], VERSION)
        policy = _build(about)
        policy.load_state_dict(safetensors.torch.load_file(path))
    except (OSError, safetensors.SafetensorError, RuntimeError) as error:
        raise MilemarkError(f"The policy {path} cannot be read: {error}") from error
    except KeyError as error:
        raise MilemarkError(
            f"{path} is not a Milemark policy: its metadata lacks {error}."
        ) from error
    return policy.requires_grad_(False).eval()
