"""Saving a training run between its rounds, so that it can go on as if it had never stopped."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from milemark.base.files import write_whole
from milemark.base.progress import say
from milemark.base.versions import Migrations, upgrade

VERSION = 2
Curves = dict[str, list[dict[str, float]]]  # by phase: rows of figures, each with its "step"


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


def save_checkpoint(
    path: Path, standing: TrainState, model: nn.Module, optimiser: torch.optim.Optimizer
) -> None:
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{number}.{name}": tensor for name, tensor in state.items()}
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    metadata = {"version": str(VERSION), "standing": json.dumps(vars(standing))}
    write_whole(path, safetensors.torch.save(copies, metadata))


def _read(path: Path) -> _Stored | None:
    """Return a checkpoint's content in the present version, or None if there is none to use."""
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        stored = _Stored(metadata, safetensors.torch.load(path.read_bytes()))
    except safetensors.SafetensorError as error:
        say(f"train: starting again, since the checkpoint {path} is damaged: {error}")
        return None
    return upgrade(path, stored, int(metadata.get("version", 1)), VERSION, MIGRATIONS)


def load_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> TrainState:
    """Load into `model` and `optimiser`. Without a checkpoint, training starts from nothing."""
    stored = _read(path)
    if stored is None:
        return TrainState()
    weights = {}
    saved = optimiser.state_dict()
    for key, tensor in stored.tensors.items():
        owner, _, name = key.partition(".")
        if owner == "model":
            weights[name] = tensor
        else:
            number, _, name = name.partition(".")
            saved["state"].setdefault(int(number), {})[name] = tensor
    model.load_state_dict(weights)
    optimiser.load_state_dict(saved)
    return TrainState(**json.loads(stored.metadata["standing"]))
