"""Saving a training run between its rounds, so that it can go on as if it had never stopped."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from milemark.base.files import write_whole

Curves = dict[str, list[dict[str, float]]]  # by phase: rows of figures, each with its "step"


@dataclass
class Standing:
    """How far training has come. Every round seeds its own randomness, so none is stored."""

    served: list[int] = field(default_factory=list)  # empty until cloning is done
    dagger_rounds: int = 0
    decisions: int = 0
    curves: Curves = field(default_factory=dict)


def save_checkpoint(
    path: Path, standing: Standing, model: nn.Module, optimiser: torch.optim.Optimizer
) -> None:
    tensors = {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{number}.{name}": tensor for name, tensor in state.items()}
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    write_whole(path, safetensors.torch.save(copies, {"standing": json.dumps(vars(standing))}))


def load_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> Standing:
    """Into `model` and `optimiser`. Without a checkpoint, training starts from nothing."""
    if not path.exists():
        return Standing()
    weights, saved = {}, optimiser.state_dict()
    for key, tensor in safetensors.torch.load(path.read_bytes()).items():
        owner, _, name = key.partition(".")
        if owner == "model":
            weights[name] = tensor
        else:
            number, _, name = name.partition(".")
            saved["state"].setdefault(int(number), {})[name] = tensor
    model.load_state_dict(weights)
    optimiser.load_state_dict(saved)
    with safetensors.safe_open(path, "pt") as file:
        return Standing(**json.loads(file.metadata()["standing"]))
