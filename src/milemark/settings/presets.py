"""Training recipes: one for each task and preset. Budgets count steps, so a seed repeats a run."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

# By task and setting: a tuple of its value in each of PRESETS, or one value for all.
PresetTable = Mapping[str, Mapping[str, Any]]

PRESETS = ("quick", "standard", "gpu")
PLAIN = "plain"  # a further preset: `quick`, with `_PLAIN` in the place of its own values
_FLAT_INPUTS = ["ego", "rays", "conflicts"]
_ALL_INPUTS = ["ego", "partners", "road", "lights", "rays", "conflicts"]
_ROUTE_INPUTS = ["ego", "route", "stops", "hazards", "manoeuvres"]
_GOAL = {
    "filter.also_learn_from": [],
    "sim.rays": 24,
    "sim.manoeuvres": False,
    "rollout.episodes_per_track": (4, 8, 4),
    "rollout.noise": 0.3,
    "train.network.kind": ("mlp", "mlp", "sets"),
    "train.network.inputs": (_FLAT_INPUTS, _FLAT_INPUTS, _ALL_INPUTS),
    "train.network.width": (128, 128, 256),
    "train.cloning.updates": (6000, 12_000, 30_000),
    "train.cloning.batch_size": (512, 512, 4096),
    "train.ppo.steps": (1_000_000, 16_000_000, 500_000_000),
    "train.ppo.scenes": (128, 128, 2048),
    "train.ppo.replay_worlds": (512, 512, 8192),
    "train.ppo.generated_worlds": 0,
    "train.ppo.cohorts": (1, 1, 16),
    "train.ppo.turning_weight": 1.0,
    "train.ppo.late_starts": 0.7,
    "train.ppo.stretch": 0.2,
    "train.ppo.horizon": 16,
    "train.ppo.batch_size": (2048, 2048, 32_768),
    "train.ppo.learning_rate": 0.001,
    "train.ppo.weight_decay": 0.2,
    "train.ppo.exploration": 0.35,
    "train.ppo.final_exploration": 0.0,
    "train.ppo.gamma": 0.99,
    "train.ppo.gae_lambda": 0.9,
    "train.ppo.cloning_weight": 0.6,
    "train.ppo.acceleration_cost": 0.01,
    "train.ppo.choice_weight": 0.0,
    "train.ppo.teacher_weight": 0.0,
    "train.ppo.ceiling_weight": 0.0,
    "train.ppo.input_noise": 0.0,
    "train.ppo.muon": False,
    "train.ppo.bf16": (False, False, True),
    "train.ppo.shards": 1,
    "train.traffic.lane_per_car": 50.0,
    "train.traffic.cyclists": 0,
    "train.traffic.obstacles": 0,
}
_ROUTE = {
    "filter.also_learn_from": ["late", "waiting", "maps"],
    "sim.rays": 16,
    "sim.manoeuvres": True,
    "rollout.episodes_per_track": (2, 2, 4),
    "rollout.noise": 0.15,
    "train.network.kind": "table",
    "train.network.inputs": _ROUTE_INPUTS,
    "train.network.width": (128, 128, 512),
    "train.cloning.updates": (1500, 2000, 10_000),
    "train.cloning.batch_size": (512, 512, 4096),
    "train.ppo.steps": (3_000_000, 10_000_000, 2_000_000_000),
    "train.ppo.scenes": (32, 48, 1024),
    "train.ppo.replay_worlds": (400, 600, 12_000),
    "train.ppo.generated_worlds": (24, 40, 768),
    "train.ppo.cohorts": (1, 1, 16),
    "train.ppo.turning_weight": 4.0,
    "train.ppo.late_starts": 0.5,
    "train.ppo.stretch": 0.0,
    "train.ppo.horizon": 24,
    "train.ppo.batch_size": (2048, 4096, 65_536),
    "train.ppo.learning_rate": 0.003,
    "train.ppo.weight_decay": 0.1,
    "train.ppo.exploration": 0.3,
    "train.ppo.final_exploration": 0.06,
    "train.ppo.gamma": 0.98,
    "train.ppo.gae_lambda": 0.7,
    "train.ppo.cloning_weight": 1.0,
    "train.ppo.acceleration_cost": 0.0,
    "train.ppo.choice_weight": 0.1,
    "train.ppo.teacher_weight": 0.3,
    "train.ppo.ceiling_weight": 1.5,
    "train.ppo.input_noise": 0.0,
    "train.ppo.muon": True,
    "train.ppo.bf16": True,
    "train.ppo.shards": (2, 2, 1),
    "train.traffic.lane_per_car": 36.0,
    "train.traffic.cyclists": 1,
    "train.traffic.obstacles": 2,
}
_SETS = {"train.network.kind": "sets", "train.ppo.bf16": True}
_PLAIN: PresetTable = {
    "goal": _SETS | {"train.network.inputs": ["ego", "partners", "road", "lights"]},
    "route": _SETS
    | {
        "sim.manoeuvres": False,
        "train.network.inputs": ["ego", "partners", "road", "lights", "route"],
        "train.ppo.choice_weight": 0.0,
        "train.ppo.teacher_weight": 0.0,
        "train.ppo.ceiling_weight": 0.0,
    },
}
DRIVING_PRESETS: PresetTable = {"goal": _GOAL, "route": _ROUTE}
# --preset always sets these. It sets the others only if the user has not chosen them.
BUDGETS = ("rollout.episodes_per_track", "train.cloning.updates", "train.ppo.steps")


class Recipe(NamedTuple):
    task: str
    preset: str


def recipe_values(table: PresetTable, recipe: Recipe) -> dict[str, Any]:
    if recipe.preset == PLAIN:
        return recipe_values(table, recipe._replace(preset="quick")) | dict(_PLAIN[recipe.task])
    column = PRESETS.index(recipe.preset)
    return {
        setting: value[column] if isinstance(value, tuple) else value
        for setting, value in table[recipe.task].items()
    }


def _differences(table: PresetTable, recipe: Recipe, current: Mapping[str, Any]) -> list[str]:
    values = recipe_values(table, recipe)
    return [name for name, value in values.items() if current.get(name, value) != value]


def nearest_recipe(table: PresetTable, current: Mapping[str, Any]) -> Recipe:
    """Return the recipe from which the fewest of a workspace's settings differ."""
    recipes = (Recipe(task, preset) for task in table for preset in (*PRESETS, PLAIN))
    return min(recipes, key=lambda recipe: len(_differences(table, recipe, current)))


def user_choices(
    table: PresetTable, current: Mapping[str, Any], set_by_user: Collection[str]
) -> set[str]:
    """Return the settings that the user has chosen.

    They are those given with --set, and those that differ from the nearest recipe, which is how an
    edit of params.yaml shows.
    """
    return {*_differences(table, nearest_recipe(table, current), current), *set_by_user}
