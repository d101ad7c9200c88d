"""Bringing the settings of 0.2.0 up to date. Its route recipe leant on rules that are gone."""

from collections.abc import MutableMapping
from dataclasses import asdict
from typing import Any

from milemark.settings.presets import DRIVING_PRESETS, PRESETS, Recipe, recipe_values
from milemark.sim.config import RouteReward

_RETIRED = ("idm_weight", "braking_weight", "caution_weight", "pulling_away_weight")
_RETIRED_INPUTS = ("paths", "ceilings")
# Its route recipe, as in `presets.py`. A value that differs from it is the user's choice.
_OLD_ROUTE: dict[str, Any] = {
    "filter.also_learn_from": ["late", "waiting", "maps"],
    "sim.rays": 16,
    "sim.route_reward.behind_log": 0.18,
    "sim.route_reward.ahead_of_log": 0.04,
    "rollout.episodes_per_track": (2, 2, 4),
    "rollout.noise": 0.15,
    "train.network.kind": "mlp",
    "train.network.inputs": [
        *("ego", "route", "hazards", "stops", "route_risks", "paths", "ceilings", "rays")
    ],
    "train.network.width": (128, 128, 512),
    "train.cloning.updates": (1500, 2000, 10_000),
    "train.cloning.batch_size": (512, 512, 4096),
    "train.ppo.steps": (3_000_000, 60_000_000, 2_000_000_000),
    "train.ppo.scenes": (32, 64, 1024),
    "train.ppo.replay_worlds": (400, 700, 12_000),
    "train.ppo.generated_worlds": (24, 52, 768),
    "train.ppo.turning_weight": 4.0,
    "train.ppo.late_starts": 0.5,
    "train.ppo.stretch": 0.0,
    "train.ppo.horizon": 24,
    "train.ppo.batch_size": (2048, 6144, 65_536),
    "train.ppo.learning_rate": 0.003,
    "train.ppo.weight_decay": 0.1,
    "train.ppo.exploration": 0.5,
    "train.ppo.final_exploration": 0.08,
    "train.ppo.gamma": 0.98,
    "train.ppo.gae_lambda": 0.7,
    "train.ppo.cloning_weight": 0.1,
    "train.ppo.acceleration_cost": 0.0,
    "train.ppo.input_noise": 0.15,
    "train.ppo.muon": True,
    "train.ppo.bf16": True,
    "train.ppo.shards": (2, 2, 1),
    "train.traffic.lane_per_car": 36.0,
}


def _place(params: Any, name: str) -> tuple[MutableMapping[str, Any], str]:
    """Return the section that holds a dotted name, and its key there. Missing ones are empty."""
    *sections, key = name.split(".")
    for section in sections:
        params = params.get(section) if isinstance(params.get(section), dict) else {}
    return params, key


def _value(params: Any, name: str) -> Any:
    section, key = _place(params, name)
    return section.get(key)


def upgraded_values(params: MutableMapping[str, Any]) -> dict[str, Any]:
    """Remove the retired settings from `params`, and return the values to give others, by name.

    A route workspace moves to today's recipe at its preset, but keeps what the user had changed.
    """
    ppo, _ = _place(params, "train.ppo.steps")
    retired = [name for name in _RETIRED if name in ppo]
    for name in retired:
        del ppo[name]
    if not retired or _value(params, "sim.task") != "route":
        return {}

    def old(preset: str) -> dict[str, Any]:
        return recipe_values({"route": _OLD_ROUTE}, Recipe("route", preset))

    preset = max(PRESETS, key=lambda p: sum(_value(params, k) == v for k, v in old(p).items()))
    rewards = {f"sim.route_reward.{term}": v for term, v in asdict(RouteReward()).items()}
    new = recipe_values(DRIVING_PRESETS, Recipe("route", preset)) | rewards
    values = {
        name: value
        for name, value in new.items()
        if _value(params, name) in (None, old(preset).get(name))
    }
    inputs = _value(params, "train.network.inputs")
    if "train.network.inputs" not in values and isinstance(inputs, list):
        kept = [name for name in inputs if name not in _RETIRED_INPUTS]
        values["train.network.inputs"] = [*kept, "manoeuvres"]
    return values
