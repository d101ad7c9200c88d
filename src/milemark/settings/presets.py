"""Training recipes: one for each task and preset. Budgets count steps, so a seed repeats a run."""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any, NamedTuple

from milemark.settings.sections import Settings

PresetTable = Mapping[str, Mapping[str, dict[str, Any]]]  # by task, preset and setting

PRESETS = ("quick", "standard", "gpu")  # by size; `plain` is `quick` with other inputs
# A task's `quick` is laid over the defaults, and each other preset over its `quick`.
_ROUTE: dict[str, dict[str, Any]] = {
    "quick": {},
    "standard": {
        "train.cloning.updates": 2000,
        "train.ppo.steps": 16_000_000,
        "train.ppo.scenes": 48,
        "train.ppo.replay_worlds": 600,
        "train.ppo.generated_worlds": 40,
        "train.ppo.batch_size": 4096,
    },
    "gpu": {
        "rollout.episodes_per_track": 4,
        "train.network.width": 512,
        "train.cloning.updates": 10_000,
        "train.cloning.batch_size": 4096,
        "train.ppo.steps": 2_000_000_000,
        "train.ppo.scenes": 1024,
        "train.ppo.replay_worlds": 12_000,
        "train.ppo.generated_worlds": 768,
        "train.ppo.cohorts": 16,
        "train.ppo.batch_size": 65_536,
        "train.ppo.shards": 1,
    },
    "plain": {
        "sim.manoeuvres": False,
        "train.network.kind": "sets",
        "train.network.inputs": ["ego", "partners", "road", "lights", "route"],
        "train.ppo.choice_weight": 0.0,
        "train.ppo.teacher_weight": 0.0,
        "train.ppo.ceiling_weight": 0.0,
    },
}
_GOAL: dict[str, dict[str, Any]] = {
    "quick": {
        "filter.also_learn_from": [],
        "sim.rays": 24,
        "sim.manoeuvres": False,
        "rollout.episodes_per_track": 4,
        "rollout.noise": 0.3,
        "train.network.kind": "mlp",
        "train.network.inputs": ["ego", "rays", "conflicts"],
        "train.network.width": 128,
        "train.cloning.updates": 6000,
        "train.cloning.batch_size": 512,
        "train.ppo.steps": 1_000_000,
        "train.ppo.scenes": 128,
        "train.ppo.replay_worlds": 512,
        "train.ppo.generated_worlds": 0,
        "train.ppo.cohorts": 1,
        "train.ppo.turning_weight": 1.0,
        "train.ppo.late_starts": 0.7,
        "train.ppo.stretch": 0.2,
        "train.ppo.horizon": 16,
        "train.ppo.batch_size": 2048,
        "train.ppo.learning_rate": 0.001,
        "train.ppo.weight_decay": 0.2,
        "train.ppo.exploration": 0.35,
        "train.ppo.final_exploration": 0.0,
        "train.ppo.gamma": 0.99,
        "train.ppo.gae_lambda": 0.9,
        "train.ppo.cloning_weight": 0.6,
        "sim.goal_reward.acceleration": 0.01,
        "train.ppo.choice_weight": 0.0,
        "train.ppo.teacher_weight": 0.0,
        "train.ppo.ceiling_weight": 0.0,
        "train.ppo.input_noise": 0.0,
        "train.ppo.muon": False,
        "train.ppo.bf16": False,
        "train.ppo.shards": 1,
        "train.traffic.lane_per_car": 50.0,
        "train.traffic.cyclists": 0,
        "train.traffic.obstacles": 0,
    },
    "standard": {
        "rollout.episodes_per_track": 8,
        "train.cloning.updates": 12_000,
        "train.ppo.steps": 16_000_000,
    },
    "gpu": {
        "train.network.kind": "sets",
        "train.network.inputs": ["ego", "partners", "road", "lights", "rays", "conflicts"],
        "train.network.width": 256,
        "train.cloning.updates": 30_000,
        "train.cloning.batch_size": 4096,
        "train.ppo.steps": 500_000_000,
        "train.ppo.scenes": 2048,
        "train.ppo.replay_worlds": 8192,
        "train.ppo.cohorts": 16,
        "train.ppo.batch_size": 32_768,
        "train.ppo.bf16": True,
    },
    "plain": {
        "train.network.kind": "sets",
        "train.network.inputs": ["ego", "partners", "road", "lights"],
        "train.ppo.bf16": True,
    },
}


def _default(name: str) -> Any:
    value = reduce(getattr, name.split("."), Settings())
    return list(value) if isinstance(value, tuple) else value


def _complete(table: PresetTable) -> PresetTable:
    """Give all recipes the same keys, so that a change of recipe leaves no value over."""
    recipes = (values for presets in table.values() for values in presets.values())
    defaults = {name: _default(name) for values in recipes for name in values}
    return {
        task: {preset: defaults | presets["quick"] | own for preset, own in presets.items()}
        for task, presets in table.items()
    }


DRIVING_PRESETS = _complete({"goal": _GOAL, "route": _ROUTE})
# --preset always sets these. It sets the others only if the user has not chosen them.
BUDGETS = ("rollout.episodes_per_track", "train.cloning.updates", "train.ppo.steps")


class Recipe(NamedTuple):
    task: str
    preset: str


def recipe_values(table: PresetTable, recipe: Recipe) -> dict[str, Any]:
    return table[recipe.task][recipe.preset]


def _differences(table: PresetTable, recipe: Recipe, current: Mapping[str, Any]) -> list[str]:
    values = recipe_values(table, recipe)
    return [name for name, value in values.items() if current.get(name, value) != value]


def nearest_recipe(table: PresetTable, current: Mapping[str, Any]) -> Recipe:
    """Return the recipe from which the fewest of a workspace's settings differ."""
    recipes = (Recipe(task, preset) for task in table for preset in table[task])
    return min(recipes, key=lambda recipe: len(_differences(table, recipe, current)))


def user_choices(
    table: PresetTable, current: Mapping[str, Any], set_by_user: Collection[str]
) -> set[str]:
    """Return the settings that the user has chosen.

    They are those given with --set, and those that differ from the nearest recipe, which is how an
    edit of params.yaml shows.
    """
    return {*_differences(table, nearest_recipe(table, current), current), *set_by_user}
