"""Going on from an earlier policy: whether it fits the settings, and what its child inherits."""

from dataclasses import asdict
from pathlib import Path

from milemark.base.errors import SettingError
from milemark.learn.config import NetworkConfig
from milemark.learn.policy import Policy, load_policy
from milemark.sim.config import SimConfig

_MEANING = ("task", "manoeuvres", "radius", "ray_range")  # of `sim`: they change what inputs mean


def load_parent(file: Path, network: NetworkConfig, sim: SimConfig) -> Policy:
    """Return the policy that `train.start_from` names, if it is one that these settings train."""
    parent = load_policy(file)
    if type(parent) is not Policy:
        raise SettingError(
            "train.start_from names a policy for traces, or a route policy of 0.2.0. Neither can "
            "be trained on."
        )
    theirs, own = asdict(parent.config), asdict(network)
    unlike = {f"train.network.{k}": (own[k], theirs[k]) for k in own if own[k] != theirs[k]}
    for name in _MEANING:
        if getattr(sim, name) != getattr(parent.trained_in, name):
            unlike[f"sim.{name}"] = (getattr(sim, name), getattr(parent.trained_in, name))
    if not unlike:
        shapes = Policy(sim, network, parent.fields).network.shapes
        for name, shape in parent.network.shapes.items():
            if shapes[name] != shape:
                unlike[f"the shape of the input {name}"] = (shapes[name], shape)
    if unlike:
        named = "; ".join(
            f"{name} is {a}, and the policy has {b}" for name, (a, b) in unlike.items()
        )
        raise SettingError(
            f"The policy in train.start_from does not fit the settings: {named}. Change them, or "
            "train from nothing with: --set train.start_from=\"''\""
        )
    return parent
