"""The policy network and its file."""

import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from milemark.base.errors import MilemarkError
from milemark.learn.config import BUILT_IN_NETWORKS, NetworkConfig
from milemark.learn.heads import Fields, Head, RawHead, TableHead
from milemark.learn.inputs import flatten, input_fields
from milemark.learn.networks import Network, Shapes
from milemark.learn.observation_layout import check_inputs, describe_inputs
from milemark.learn.policy_file import (
    PolicyFile,
    TrainingGroups,
    read_policy_file,
    write_policy_file,
)
from milemark.sim.config import SimConfig
from milemark.sim.observation import Group, Observation, observation_groups, only_read, shapes_of

POLICY_FILE = "policy.safetensors"
# The class for each kind of policy file. It is imported when such a file is loaded.
_CLASSES = {
    "driving": "milemark.learn.policy:Policy",
    "gated": "milemark.gated.policy:GatedPolicy",
    "traces": "milemark.traces.policy:TracePolicy",
}


class BasePolicy(nn.Module, ABC):
    """What every kind of policy file loads as: a network, and the actions made of its outputs."""

    network: Network
    training_groups: TrainingGroups | None = None  # None if they are unknown
    shielded: bool = False
    action_name: str = "action"  # in the data that it learned from

    @abstractmethod
    def about(self) -> dict[str, Any]:
        """Return the settings that a policy file holds, and that `from_about` takes."""

    @abstractmethod
    def act(self, fields: Fields) -> Tensor:
        """Return the actions for these inputs, which are given by name."""

    @abstractmethod
    def tensorflow_specs(self, tf: Any) -> dict[str, Any]:
        """Return a `TensorSpec` for each input, in the network's order."""

    @abstractmethod
    def serve_in_tensorflow(
        self, tf: Any, network: Callable[[Any], Any], flat: Any, fields: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return what `act` does as "action". `flat` holds the `fields` side by side as floats."""


class Policy(BasePolicy):
    """A network from observations to actions.

    `trained_in` holds the simulator's settings in training. `sim` holds those to run it with, which
    lack the groups that it does not read. `shielded` says whether `milemark.load_driver` puts it
    behind the shield by default. `fields` are the observation's fields that its network gets.
    """

    kind: ClassVar[str] = "driving"
    sim_class: ClassVar[type[SimConfig]] = SimConfig

    def __init__(
        self, sim: SimConfig, config: NetworkConfig, fields: list[str] | None = None
    ) -> None:
        super().__init__()
        is_a_users = config.kind not in BUILT_IN_NETWORKS
        self.config, self.fields = config, fields or input_fields(config.inputs, is_a_users)
        self.trained_in, self.sim = sim, only_read(sim, self.fields)
        self.parent: str | None = None  # the hash of the policy file that it was trained on from
        self.shielded = self.sim.task == "route" and self.sim.manoeuvres
        self.head: Head = TableHead(self.sim) if self.shielded else RawHead()
        shapes = shapes_of(self.groups_of(sim))
        self.network = self._make_network({name: shapes[name] for name in self.fields})

    @classmethod
    def groups_of(cls, sim: SimConfig) -> dict[str, Group]:
        """Return the groups that a policy of this kind can read."""
        return observation_groups(sim)

    def _make_network(self, shapes: Shapes) -> Network:
        return Network(shapes, self.head.outputs, self.config)

    def _described_inputs(self) -> dict[str, Any]:
        groups = self.groups_of(self.trained_in)
        return describe_inputs({name: groups[name] for name in self.config.inputs})

    def about(self) -> dict[str, Any]:
        settings = {"sim": asdict(self.trained_in), "network": asdict(self.config)}
        return {
            "kind": self.kind,
            "shielded": self.shielded,
            "fields": self.fields,
            **({"parent": self.parent} if self.parent else {}),
            **settings,
            **self._described_inputs(),
        }

    @classmethod
    def from_about(cls, about: dict[str, Any], origin: object) -> Self:
        """Return an untrained policy with the settings of the policy file `origin`."""
        network = NetworkConfig(**about["network"])
        # Files that do not list their fields had only the sets' masks.
        fields = about.get("fields") or input_fields(network.inputs)
        policy = cls(cls.sim_class(**about["sim"]), network, fields)
        check_inputs(origin, about, policy._described_inputs())
        policy.shielded, policy.parent = about["shielded"], about.get("parent")
        return policy

    def outputs(self, fields: Fields) -> Tensor:
        """Return the network's outputs, from an observation's fields by name."""
        for name, shape in self.network.shapes.items():
            if (found := tuple(fields[name].shape[1:]) if name in fields else None) != shape:
                raise MilemarkError(
                    f"This policy reads {name} of shape {shape}, not {found}. "
                    "Build the simulator with the policy's own settings, `policy.sim`."
                )
        return self.network(flatten(self.fields, fields))

    def act(self, fields: Fields) -> Tensor:
        """Return actions [N, 2] within +-1, from an observation's fields by name."""
        return self.head.actions(self.head.best(self.outputs(fields)), fields)

    def act_in_tensorflow(self, tf: Any, outputs: Any, fields: Mapping[str, Any]) -> Any:
        """Return what `act` does, from the outputs of the network's body."""
        return self.head.act_in_tensorflow(tf, outputs, fields)

    def tensorflow_specs(self, tf: Any) -> dict[str, Any]:
        return {
            key: tf.TensorSpec([None, *shape], "bool" if key.endswith("mask") else "float32", key)
            for key, shape in self.network.shapes.items()
        }

    def serve_in_tensorflow(
        self, tf: Any, network: Callable[[Any], Any], flat: Any, fields: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {"action": self.act_in_tensorflow(tf, network(flat), fields)}

    def forward(self, obs: Observation[Tensor]) -> Tensor:
        return self.act(obs._asdict())


def save_policy(policy: BasePolicy, path: Path) -> None:
    write_policy_file(path, PolicyFile(policy.about(), policy.state_dict(), policy.training_groups))


def load_policy(path: str | os.PathLike[str]) -> BasePolicy:
    """Load a trained policy's network, without the shield, in evaluation mode.

    To drive with it as evaluation does, use `load_driver`.

    Args:
        path: A policy file, such as `outputs/train/policy.safetensors`.

    Returns:
        A `torch.nn.Module`. A driving policy maps an `Observation` to actions [N, 2], and its
        attribute `sim` is the `SimConfig` to run it with. A policy of traces takes their features.

    Example::

        policy = milemark.load_policy("outputs/train/policy.safetensors")
        sim = milemark.Simulator(scenes, policy.sim)
        actions = policy(sim.reset())
    """
    stored = read_policy_file(path)
    if stored.about.get("kind") == "planner":
        raise MilemarkError(f"{path} holds a planner, and no policy network. Use `load_planner`.")
    try:
        policy_class = pkgutil.resolve_name(_CLASSES[stored.about["kind"]])
        policy = policy_class.from_about(stored.about, path)
        policy.load_state_dict(stored.weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise MilemarkError(f"The policy {path} cannot be read: {error}") from error
    policy.training_groups = stored.training_groups
    return policy.requires_grad_(False).eval()
