"""Migrations of a driving workspace's params.yaml. Each maps its values by their dotted names.

Version 1, which states no version, is the file of 0.1.0 and of 0.2.0.
"""

from typing import Any

from milemark.base.versions import Migrations
from milemark.settings.presets import DRIVING_PRESETS, PRESETS

Values = dict[str, Any]

# What a missing key meant in version 1, where that is not today's default.
_OLD_DEFAULTS = {
    "cache.max_segments": 256,
    "cache.segment_length": 10.0,
    "cache.segment_tolerance": 0.1,
    "sim.task": "goal",
    "evaluate.search_agents": 0,
    **DRIVING_PRESETS["goal"]["quick"],
}
_RETIRED = [f"train.ppo.{name}_weight" for name in ("idm", "braking", "caution", "pulling_away")]
_RETIRED_INPUTS = ("paths", "ceilings")
# The route recipe of 0.2.0. A tuple has a value for each of PRESETS.
_OLD_ROUTE: Values = {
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
    "train.ppo.input_noise": 0.15,
    "train.ppo.muon": True,
    "train.ppo.bf16": True,
    "train.ppo.shards": (2, 2, 1),
    "train.traffic.lane_per_car": 36.0,
}


def _old_route(preset: str) -> Values:
    column = PRESETS.index(preset)
    return {name: v[column] if isinstance(v, tuple) else v for name, v in _OLD_ROUTE.items()}


def _with_todays_route_recipe(values: Values) -> Values:
    """Replace the route recipe of 0.2.0, whose rules are gone, but for what the user changed."""
    preset = max(PRESETS, key=lambda p: sum(values.get(k) == v for k, v in _old_route(p).items()))
    old = _old_route(preset)
    kept = {name: value for name, value in values.items() if name not in old or value != old[name]}
    if isinstance(inputs := kept.get("train.network.inputs"), list):
        inputs = [name for name in inputs if name not in _RETIRED_INPUTS]
        kept["train.network.inputs"] = [*inputs, "manoeuvres"]
    return DRIVING_PRESETS["route"][preset] | kept


def _from_version_1(values: Values) -> Values:
    if values.get("sim.task") == "route" and values.keys() & _RETIRED:
        values = _with_todays_route_recipe(values)
    values = _OLD_DEFAULTS | {name: v for name, v in values.items() if name not in _RETIRED}
    for term in ("acceleration", "red_light"):
        if (cost := values.pop(f"train.ppo.{term}_cost", None)) is not None:
            values[f"sim.goal_reward.{term}"] = cost
    return values


DRIVING_MIGRATIONS: Migrations[Values] = {1: _from_version_1}
