"""Going on from an earlier policy: whether it fits the settings, and what it should practise."""

from dataclasses import asdict, replace
from pathlib import Path

import torch

from milemark.base.errors import SettingError
from milemark.drivers.built_in import drive
from milemark.learn.config import NetworkConfig
from milemark.learn.policy import Policy, load_policy
from milemark.learn.practice import without_logs
from milemark.learn.worlds import Corpus
from milemark.metrics.outcomes import outcomes_of
from milemark.pipeline.output import batched
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

MOST_REPEATS = 8  # times as often as another that a scenario which the parent fails is drawn
SCENARIOS_AT_ONCE = 256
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


def failed_scenarios(corpus: Corpus, policy: Policy) -> list[int]:
    """Return those of the corpus's scenarios in which a policy, without its shield, has a fault."""
    if policy.sim.task != "route":
        return []
    torch.set_num_threads(1)  # so that the answer is the same everywhere
    failed, config = set(), replace(policy.sim, start_step=0)
    for numbers in batched(corpus.scenarios, SCENARIOS_AT_ONCE):
        loaded = (corpus.loaders[number]() for number in numbers)
        specs = [WorldSpec(without_logs(scene, agents), agents) for scene, agents in loaded]
        sim = Simulator(specs, config)
        drive(sim, lambda _, obs: policy(obs))
        for world, ended in zip(sim.world.tolist(), outcomes_of(sim), strict=True):
            if ended.outcome not in ("success", "too_slow"):
                failed.add(numbers[world])
    return sorted(failed)


def favouring(corpus: Corpus, failed: list[int]) -> Corpus:
    """Return the corpus with some scenarios repeated, until they are about half of those drawn."""
    repeats = min(len(corpus.scenarios) // max(len(failed), 1), MOST_REPEATS) - 1
    return corpus._replace(scenarios=sorted([*corpus.scenarios, *failed * repeats]))
