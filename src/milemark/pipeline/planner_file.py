"""A user's planner as a policy file: its import path, arguments, weights and settings."""

import inspect
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash
from milemark.base.plugins import describe, load_plugin, module_of
from milemark.base.progress import say
from milemark.drivers.planners import Planner, features_of, sim_of
from milemark.features.config import FeatureConfig
from milemark.learn.policy_file import (
    PolicyFile,
    TrainingGroups,
    read_policy_file,
    write_policy_file,
)
from milemark.sim.config import SimConfig

KIND = "planner"


class SavedPlanner(NamedTuple):
    """What a planner's file says of it. Reading this runs none of the user's code."""

    name: str  # module:Class
    sim: SimConfig
    features: FeatureConfig
    shielded: bool

    @classmethod
    def in_file(cls, path: str | os.PathLike[str]) -> "SavedPlanner | None":
        """Return None for a policy file of another kind."""
        about = read_policy_file(path).about
        if about["kind"] != KIND:
            return None
        sim, features = SimConfig(**about["sim"]), FeatureConfig(**about["features"])
        return cls(about["planner"], sim, features, about["shielded"])


def _import_path(kind: type) -> str:
    """Name a class as another process can import it, also if its module runs as a script."""
    module = kind.__module__
    if module == "__main__":
        spec, file = sys.modules[module].__spec__, Path(inspect.getfile(kind)).resolve()
        beside = file.parent in (Path.cwd(), Path.cwd() / "stages")
        parts = [file.stem] if beside else Path(os.path.relpath(file)).with_suffix("").parts
        module = spec.name if spec else ".".join(parts)
    return f"{module}:{kind.__qualname__}"


def save_planner(
    planner: Planner,
    path: str | os.PathLike[str],
    arguments: Mapping[str, Any] | None = None,
    *,
    sim: SimConfig | None = None,
    features: FeatureConfig | None = None,
    shield: bool = False,
    training_groups: TrainingGroups | None = None,
    parent: str | None = None,
) -> None:
    """Write a planner to a file that `load_planner`, `--policy` and `--traffic` take.

    The file holds the import path of the planner's class, and none of its code.

    Args:
        planner: An instance of a class that has `features`. If it is a `torch.nn.Module`, its
            `state_dict()` is stored.
        path: The file to write.
        arguments: The keyword arguments that construct the planner again, in JSON's types.
        sim: The simulator's settings to drive it with.
        features: The sizes of its features.
        shield: Whether it drives behind the shield by default.
        training_groups: Hashes of its training scenes. `Stage.save_planner` fills this in.
        parent: The hash of the file that its training started from. `Stage.save_planner` fills this
            in.

    Example::

        milemark.save_planner(Planner(width=64), "planner.safetensors", {"width": 64})
    """
    if not _is_planner(type(planner)):
        raise MilemarkError(
            "A planner's file is made from an instance of a class that can be called, and that "
            "lists its `features`. They may be the empty tuple."
        )
    try:
        json.dumps(arguments := dict(arguments or {}))
    except TypeError as error:
        raise MilemarkError(f"The planner's arguments cannot be stored: {error}.") from error
    about = {
        "kind": KIND,
        "planner": _import_path(type(planner)),
        "code": file_hash(Path(inspect.getfile(type(planner)))),
        "arguments": arguments,
        "sim": asdict(sim_of(planner, sim or SimConfig())),
        "features": asdict(features_of(planner, features)),
        "shielded": shield,
        **({"parent": parent} if parent else {}),
    }
    state = planner.state_dict() if isinstance(planner, nn.Module) else {}
    weights = {name: values.contiguous().clone() for name, values in state.items()}  # none shared
    write_policy_file(Path(path), PolicyFile(about, weights, training_groups))
    load_planner(path)  # what cannot be made again fails now


def _is_planner(kind: type) -> bool:
    """A file must not have just any class called with its arguments, such as one that runs them."""
    return hasattr(kind, "features") and "__call__" in dir(kind)


@cache
def _warn_of_edit(module: str) -> None:
    say(f"Warning: {module} has changed since this planner was saved. Today's code drives it.")


def load_planner(path: str | os.PathLike[str]) -> Planner:
    """Load a planner with its weights, in evaluation mode.

    This imports the module that the file names, from the current folder or Python's path.

    Args:
        path: A file that `save_planner` wrote.

    Example::

        planner = milemark.load_planner("planner.safetensors")
    """
    about, weights, _ = read_policy_file(path)
    if about["kind"] != KIND:
        raise MilemarkError(f"{path} holds no planner. `milemark.load_policy` reads it.")
    name = about["planner"]
    kind = load_plugin(name, f"The planner's file {path}")
    if not (isinstance(kind, type) and _is_planner(kind)):
        raise MilemarkError(f"{path} names {name}, which is not a planner's class.")
    if file_hash(Path(inspect.getfile(kind))) != about["code"]:
        _warn_of_edit(module_of(name))
    try:
        planner = kind(**about["arguments"])
        if isinstance(planner, nn.Module):
            planner.load_state_dict(weights)
            planner.requires_grad_(False).eval()
    except Exception as error:  # it runs the user's code
        raise MilemarkError(
            f"{name} cannot be made from the arguments and weights in {path}: {describe(error)}"
        ) from error
    return planner
