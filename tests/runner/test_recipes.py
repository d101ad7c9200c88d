"""The recipe follows the task and the preset."""

from dataclasses import asdict

import pytest

from milemark.runner.create import create_workspace
from milemark.runner.request import NewSettings, Request
from milemark.settings.params import assign, load_params, save_params
from milemark.settings.presets import PRESETS
from milemark.settings.schema import flat_values
from milemark.settings.templates import TEMPLATE_NAMES, template_named
from support.real_data import ROOT

FLAT = ["ego", "rays", "conflicts"]
# What 0.1.0 trained with. A tuple has a value for each of quick, standard and gpu.
RELEASED = {
    "filter.min_steps": 3,
    "filter.max_gap": 5,
    "filter.max_speed": 60,
    "filter.max_acceleration": 10,
    "filter.max_heading_jump": 90,
    "filter.validation_share": 0.2,
    "sim.max_partners": 8,
    "sim.max_segments": 32,
    "sim.rays": 24,
    "sim.max_lights": 2,
    "sim.conflicts": True,
    "sim.action_repeat": 3,
    "sim.radius": 50,
    "sim.ray_range": 60,
    "sim.on_contact": "remove",
    "sim.traffic": "replay",
    "sim.start_step": 0,
    "sim.action_bins": [7, 13],
    "rollout.episodes_per_track": (4, 8, 4),
    "rollout.noise": 0.3,
    "rollout.max_episodes": 40_000,
    "train.mirror": True,
    "train.network.kind": ("mlp", "mlp", "sets"),
    "train.network.inputs": (FLAT, FLAT, ["ego", "partners", "road", "lights", *FLAT[1:]]),
    "train.network.width": (128, 128, 256),
    "train.network.depth": 2,
    "train.cloning.updates": (6000, 12_000, 30_000),
    "train.cloning.batch_size": (512, 512, 4096),
    "train.cloning.learning_rate": 0.003,
    "train.dagger.rounds": 0,
    "train.dagger.updates": 1000,
    "train.ppo.steps": (1_000_000, 16_000_000, 500_000_000),
    "train.ppo.scenes": (128, 128, 2048),
    "train.ppo.replay_worlds": (512, 512, 8192),
    "train.ppo.late_starts": 0.7,
    "train.ppo.stretch": 0.2,
    "train.ppo.horizon": 16,
    "train.ppo.batch_size": (2048, 2048, 32_768),
    "train.ppo.epochs": 1,
    "train.ppo.learning_rate": 0.001,
    "train.ppo.weight_decay": 0.2,
    "train.ppo.exploration": 0.35,
    "train.ppo.clip": 0.2,
    "train.ppo.gamma": 0.99,
    "train.ppo.gae_lambda": 0.9,
    "train.ppo.cloning_weight": 0.6,
    "sim.goal_reward.acceleration": 0.01,
    "sim.goal_reward.red_light": 0,
    "evaluate.max_scenes": 2000,
    "evaluate.agents": "controlled",
}
LATER_ADDITIONS_OFF = {
    "filter.also_learn_from": [],
    "train.ppo.generated_worlds": 0,
    "sim.manoeuvres": False,
    "train.ppo.choice_weight": 0,
    "train.ppo.teacher_weight": 0,
    "train.ppo.ceiling_weight": 0,
    "train.ppo.turning_weight": 1,
    "train.ppo.rewards": [],
    "train.ppo.shards": 1,
}


@pytest.fixture
def workspace(tmp_path):
    return create_workspace(tmp_path)


def saved(workspace, *overrides, preset=None):
    NewSettings(workspace, Request(overrides=overrides, preset=preset)).save()
    return flat_values(load_params(workspace.params))


def only(values, names):
    return {name: values[name] for name in names}


def released(preset):
    column = ("quick", "standard", "gpu").index(preset)
    return {name: v[column] if isinstance(v, tuple) else v for name, v in RELEASED.items()}


@pytest.mark.parametrize("name", TEMPLATE_NAMES)
def test_the_templates_file_holds_the_defaults(name):
    template = template_named(name)
    written = flat_values(load_params(ROOT / template.folder / "params.yaml", keep_comments=True))
    written |= {"sources": [], "validation": []}  # `make run` saves its own
    assert written == flat_values(asdict(template.settings()))


def test_a_key_that_the_file_lacks_has_the_value_of_a_new_workspace(workspace):
    new = saved(workspace)
    workspace.params.write_text("version: 2\nsim: {radius: 40}\n")
    assert flat_values(load_params(workspace.params)) == new | {"sim.radius": 40}


def test_the_costs_of_version_1_become_weights_of_the_goal_tasks_reward(workspace):
    workspace.params.write_text("train:\n  ppo: {acceleration_cost: 0.5, red_light_cost: 2}\n")
    values = saved(workspace)
    assert (values["sim.goal_reward.acceleration"], values["sim.goal_reward.red_light"]) == (0.5, 2)
    assert "_cost" not in workspace.params.read_text()


@pytest.mark.parametrize("preset", PRESETS)
def test_the_goal_task_alone_gives_the_released_recipe_and_the_route_task_undoes_it(
    workspace, preset
):
    before = saved(workspace, preset=preset)
    expected = released(preset) | LATER_ADDITIONS_OFF
    assert only(saved(workspace, "sim.task=goal"), expected) == expected
    assert saved(workspace, "sim.task=route") == before


@pytest.mark.parametrize("preset", PRESETS)
def test_settings_without_a_task_keep_the_released_recipes(workspace, preset):
    params = {}
    for name, value in released("quick").items():
        assign(params, name, value)
    save_params(workspace.params, params)
    expected = released(preset) | LATER_ADDITIONS_OFF | {"sim.task": "goal"}
    assert only(saved(workspace, preset=preset), expected) == expected


def test_a_change_of_task_keeps_what_the_user_has_set_or_edited(workspace):
    saved(workspace, "train.ppo.steps=7")
    params = load_params(workspace.params)
    params["train"]["ppo"]["gamma"] = 0.5
    save_params(workspace.params, params)
    before = saved(workspace)
    own = {"train.ppo.steps": 7, "train.ppo.gamma": 0.5, "rollout.noise": 0.9}
    on_goal = saved(workspace, "rollout.noise=0.9", "sim.task=goal")
    assert only(on_goal, RELEASED) == released("quick") | own
    assert saved(workspace, "sim.task=route") == before | own
