"""The policy file: weights, settings and training groups in one safetensors file."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.base.versions import Migrations, upgrade


def _union(parts: Iterable[Array]) -> Array:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *parts]))


def _among(keys: Array, known: Array) -> Array:
    return np.searchsorted(known, keys, "right") > np.searchsorted(known, keys, "left")


@dataclass(frozen=True, eq=False)
class TrainingGroups:
    """Hashes of content. Data with a key among them belongs to a group that was trained on."""

    keys: Array  # int64 [K], sorted
    # int64 [R], sorted: hashes of the training scenes' lanes. None for a policy for traces, and for
    # a file before version 3, whose `keys` also miss a scene that was moved.
    roads: Array | None = None

    @classmethod
    def of(cls, parts: Iterable[Array], roads: Iterable[Array] | None = None) -> "TrainingGroups":
        return cls(_union(parts), None if roads is None else _union(roads))

    def joined(self, other: "TrainingGroups | None") -> "TrainingGroups | None":
        """Return what is in either. Whatever is unknown of one is unknown of the two together."""
        if other is None:
            return None
        roads = None if self.roads is None or other.roads is None else [self.roads, other.roads]
        return TrainingGroups.of([self.keys, other.keys], roads)

    def contains(self, keys: Array) -> Array:
        """Return bool [N]: whether each of the keys [N] is a training key."""
        return _among(keys, self.keys)

    def has_road(self, keys: Array) -> bool:
        """Tell whether any of these keys is known to be that of a training scene's lane."""
        return self.roads is not None and bool(_among(keys, self.roads).any())


VERSION = 3
_METADATA_KEY = "milemark"  # one key: safetensors writes several in random order
_GROUPS_KEY = "training_groups"
_ROADS_KEY = "training_roads"


class PolicyFile(NamedTuple):
    about: dict[str, Any]  # its "kind", and the settings that a policy of that kind is built from
    weights: dict[str, Tensor]
    training_groups: TrainingGroups | None  # None if they are unknown


def _version_1_layout(radius: float) -> dict[str, dict[str, float]]:
    """Return the observation of version 1, which must not follow changes to the simulator."""
    box = {"length": 25.0, "width": 5.0}
    goal = {"goal_cos": 1, "goal_sin": 1, "goal_distance": 7, "goal_steer": 1}
    pose = {"x": radius, "y": radius, "cos": 1, "sin": 1}
    road_pose = pose | {"x": radius + 5, "y": radius + 5}
    rates = ("-4", "-2", "-0.8", "0", "0.8", "2")
    ways = ("right", "straight", "left")
    return {
        "ego": {"speed": 40, **box, **goal, "time_left": 20, "goal_acceleration": 1},
        "partners": {**pose, "vx": 40, "vy": 40, **box, "is_vehicle": 1},
        "road": {**road_pose, "length": 10, "is_edge": 1, "is_lane": 1, "speed_limit": 40},
        "lights": {**pose, "stop": 1, "caution": 1, "go": 1},
        "rays": {"edge": 4, "agent": 4, "closing": 4},
        "conflicts": {f"{way} at {rate}": 1 for rate in rates for way in ways},
    }


def _add_kind_and_observation(stored: PolicyFile) -> PolicyFile:
    about = stored.about
    if "sim" not in about:
        return stored._replace(about=about | {"kind": "traces"})
    layout = _version_1_layout(about["sim"]["radius"])
    observation = {group: list(layout[group].items()) for group in about["network"]["inputs"]}
    return stored._replace(about=about | {"kind": "driving", "observation": observation})


_RATES = ["-4", "-2", "-0.8", "0", "0.8", "2"]
# The slots of version 2, which must not follow changes either.
_VERSION_2_SLOTS = {
    "route": ["0", "3", "6", "10", "16", "25", "40", "64"],
    "hazards": ["lead", "follower", "left", "right", "crossing", "second_crossing"],
    "stops": ["light", "sign"],
    "route_risks": _RATES,
    "paths": ["priority", "next", "entered"],
    "ceilings": ["bend", "light", "lead", "contact", "giving_way", "keeping_clear"],
}


def _add_slots_and_shield(stored: PolicyFile) -> PolicyFile:
    """A route policy of version 2 is a gated one. It has no roads, which then count as unknown."""
    about = stored.about
    if about["kind"] != "driving":
        return stored
    inputs, is_gated = about["network"]["inputs"], about["sim"].get("task") == "route"
    added = {
        "kind": "gated" if is_gated else "driving",
        "shielded": False,
        "slots": {name: names for name, names in _VERSION_2_SLOTS.items() if name in inputs},
        "constants": {},
    }
    return stored._replace(about=about | added)


MIGRATIONS: Migrations[PolicyFile] = {1: _add_kind_and_observation, 2: _add_slots_and_shield}


def write_policy_file(path: Path, stored: PolicyFile) -> None:
    tensors = {name: tensor.cpu() for name, tensor in stored.weights.items()}
    if stored.training_groups is not None:
        tensors[_GROUPS_KEY] = torch.from_numpy(stored.training_groups.keys)
        if stored.training_groups.roads is not None:
            tensors[_ROADS_KEY] = torch.from_numpy(stored.training_groups.roads)
    about = json.dumps(stored.about | {"version": VERSION}, sort_keys=True)
    path.write_bytes(safetensors.torch.save(tensors, {_METADATA_KEY: about}))


def read_policy_file(path: str | os.PathLike[str]) -> PolicyFile:
    """Return a policy file's content in the present version."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})[_METADATA_KEY])
        weights = safetensors.torch.load_file(path)
        names = [name for name in (_GROUPS_KEY, _ROADS_KEY) if name in weights]
        keys = [weights.pop(name).numpy().copy() for name in names]
        groups = TrainingGroups(*keys) if _GROUPS_KEY in names else None
        stored = PolicyFile(about, weights, groups)
        return upgrade(path, stored, about["version"], VERSION, MIGRATIONS)
    except (OSError, safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise MilemarkError(f"The policy {path} cannot be read: {error}") from error
    except KeyError as error:
        raise MilemarkError(
            f"{path} is not a Milemark policy: its metadata lacks {error}."
        ) from error
