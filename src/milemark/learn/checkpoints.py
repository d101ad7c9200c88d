"""Saving a training run between its rounds, so that it can go on as if it had never stopped."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from milemark.base.progress import say
from milemark.base.versions import Migrations, upgrade

VERSION = 2
Curves = dict[str, list[dict[str, float]]]  # by phase: rows of figures, each with its "step"
Optimisers = Mapping[str, torch.optim.Optimizer]  # by the name under which each is stored


@dataclass
class TrainState:
    """How far training has come. Every round seeds its own randomness, so none is stored."""

    served: list[int] = field(default_factory=list)  # empty until cloning is done
    dagger_rounds: int = 0
    rounds: int = 0  # of PPO
    decisions: int = 0
    curves: Curves = field(default_factory=dict)


class _Stored(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


# Version 1 differs only in that it does not state its version.
MIGRATIONS: Migrations[_Stored] = {1: lambda stored: stored}


def checkpoint_bytes(state: TrainState, model: nn.Module, optimisers: Optimisers) -> bytes:
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for owner, optimiser in optimisers.items():
        for number, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"{owner}.{number}.{name}": tensor for name, tensor in moments.items()}
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    metadata = {"version": str(VERSION), "standing": json.dumps(vars(state))}
    return safetensors.torch.save(copies, metadata)


def _decode(content: bytes, origin: object) -> _Stored:
    """Return a checkpoint's content in the present version."""
    tensors = safetensors.torch.load(content)
    # The library reads metadata only from files. The header is JSON, after its length.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    metadata = header.get("__metadata__", {})
    version = int(metadata.get("version", 1))
    return upgrade(origin, _Stored(metadata, tensors), version, VERSION, MIGRATIONS)


def restore(
    content: bytes, model: nn.Module, optimisers: Optimisers, origin: object = "A checkpoint"
) -> TrainState:
    """Load what `checkpoint_bytes` gave into the model and the optimisers."""
    stored = _decode(content, origin)
    weights = {}
    saved = {owner: optimiser.state_dict() for owner, optimiser in optimisers.items()}
    for key, tensor in stored.tensors.items():
        owner, _, name = key.partition(".")
        if owner == "model":
            weights[name] = tensor
        else:
            number, _, name = name.partition(".")
            saved[owner]["state"].setdefault(int(number), {})[name] = tensor
    model.load_state_dict(weights)
    for owner, optimiser in optimisers.items():
        optimiser.load_state_dict(saved[owner])
    return TrainState(**json.loads(stored.metadata["standing"]))


def load_checkpoint(path: Path, model: nn.Module, optimisers: Optimisers) -> TrainState:
    """Restore from a file. Without one that can be read, training starts from nothing."""
    if not path.exists():
        return TrainState()
    try:
        return restore(path.read_bytes(), model, optimisers, path)
    except safetensors.SafetensorError as error:
        say(f"train: starting again, since the checkpoint {path} is damaged: {error}")
        return TrainState()
