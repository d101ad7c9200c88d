import re
from dataclasses import replace

import pytest

from milemark import MilemarkError
from milemark.ledger.reasons import Reason
from milemark.runner.create import create_workspace
from milemark.runner.graph import read_graph
from milemark.runner.launch import launch, open_run, turn
from milemark.runner.request import Request
from milemark.settings.params import leaves, load_params, save_params, setting_types
from milemark.settings.presets import DRIVING_PRESETS, Recipe, recipe_values
from milemark.settings.saved import settings_restored
from milemark.settings.schema import Settings, checked
from support.real_data import ROOT


def save(workspace, **request):
    with launch(workspace, Request(**request), "milemark"):
        return checked(load_params(workspace.params), "")


def test_a_new_workspace_has_every_setting_with_a_comment(tmp_path):
    workspace = create_workspace(tmp_path)
    params = load_params(workspace.params)
    assert dict(leaves(params)).keys() == setting_types(Settings).keys()
    assert [
        line
        for line in workspace.params.read_text().splitlines()
        if re.search(r": \S", line) and "#" not in line
    ] == []
    read = {key for spec in read_graph(workspace).values() for key in spec.params}
    assert params.keys() - read == {
        "version",
        "sources",
        "validation",
        "failures",
        "demo",  # these are the survey's, which always runs
        "promote",
        "improve",  # and these two change no output
    }


def test_the_docs_cover_every_setting_and_every_reason():
    settings, reasons = (
        (ROOT / "docs" / name).read_text() for name in ("settings.md", "ledger.md")
    )
    assert [name for name in setting_types(Settings) if f"`{name}`" not in settings] == []
    assert [reason for reason in Reason if f"`{reason}`" not in reasons] == []


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("filter.min_step=2", "Did you mean filter.min_steps?"),
        ("min_steps=2", "Did you mean filter.min_steps?"),
        ("filter.min_steps=two", "filter.min_steps is 'two', but must be a whole number"),
        ("filter.min_steps=2.5", "must be a whole number"),
        ("filter.min_steps=true", "must be a whole number"),
        ("filter.min_steps=0", "filter.min_steps is 0, but must be between 1"),
        ("rollout.noise=.nan", "rollout.noise is nan"),
        ("sim.on_contact=bounce", "one of"),
        ("filter.min_steps", "KEY=VALUE"),
        ("seed=[", "not valid YAML"),
        ("sources=[nowhere]", "nowhere does not exist"),
        ("train.network.kind=nosuch:Net", "train.network.kind names nosuch:Net, which cannot"),
        ("train.network.kind=json:dumps", "which is no torch.nn.Module class"),
        ("cache.features=[json:nosuch]", "cache.features names json:nosuch, which cannot"),
        ("cache.readers=[json]", "needs count(path) and read(path, index)"),
    ],
)
def test_a_bad_setting_is_refused_and_nothing_is_saved(tmp_path, override, complaint):
    workspace = create_workspace(tmp_path)
    before = workspace.params.read_bytes()
    with pytest.raises(MilemarkError, match=re.escape(complaint)):
        save(workspace, overrides=["seed=5", override])
    assert workspace.params.read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("min_steps:", "minsteps:", "Did you mean filter.min_steps?"),
        ("rollout:", "rollouts:", "Did you mean rollout?"),
        ("sources: []", "sources: logs", "must be a list"),
        ("version: 2", "version: 3", "has format version 3"),
        ("seed: 0 ", "seed: {a: 1} ", "must be a whole number"),
        ("  max_gap: 5", "  min_steps: 5", "duplicate key"),
        ("  max_gap", "\tmax_gap", "not valid YAML"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, complaint):
    workspace = create_workspace(tmp_path)
    workspace.params.write_text(workspace.params.read_text().replace(old, new))
    with pytest.raises(MilemarkError, match=rf"params\.yaml.*{re.escape(complaint)}"):
        save(workspace)


def test_saving_keeps_comments_and_odd_paths_in_a_file_as_windows_saves_it(tmp_path):
    workspace = create_workspace(tmp_path / "w")
    text = workspace.params.read_text() + "# mine\n"
    workspace.params.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    odd = tmp_path / 'l\'été; ${HOME} #1, [a]: "b"'
    odd.mkdir()
    (workspace.root / "007").mkdir()
    settings = save(
        workspace,
        sources=[str(odd), "007"],
        overrides=["rollout.max_episodes=1e3", "rollout.noise=1"],
    )
    assert (settings.sources, settings.rollout.max_episodes, settings.rollout.noise) == (
        (str(odd), "007"),
        1000,
        1,
    )
    for comment in re.findall("# .*", text):
        assert comment in workspace.params.read_text()


def test_missing_settings_are_filled_in_and_new_sources_replace_the_old_validation(tmp_path):
    workspace = create_workspace(tmp_path)
    workspace.params.write_text("version: 2\nseed: 3\nsources: [stages]\nvalidation: [flows]\n")
    assert save(workspace).validation == ("flows",)
    assert save(workspace, sources=["flows"]) == Settings(seed=3, sources=("flows",))
    assert load_params(workspace.params)["filter"]["min_steps"] == 3


def test_a_second_run_in_the_same_workspace_is_refused(tmp_path):
    workspace = create_workspace(tmp_path)
    with (
        launch(workspace, Request(), "milemark"),
        pytest.raises(MilemarkError, match="Another run"),
    ):
        save(workspace, overrides=["seed=9"])
    assert load_params(workspace.params)["seed"] == 0


def test_a_preset_changes_budgets_and_what_the_user_has_not_chosen(tmp_path, capsys):
    workspace = create_workspace(tmp_path)
    chosen = ["train.network.kind=sets", "train.ppo.scenes=5", "train.ppo.steps=7"]
    save(workspace, sources=["stages"], validation=["flows"], overrides=chosen)
    params = load_params(workspace.params)
    params["train"]["network"]["inputs"] = ["ego", "lights"]
    save_params(workspace.params, params)  # as an editor would
    standard = Recipe("route", "standard")
    capsys.readouterr()
    settings = save(workspace, sources=[str(tmp_path / "stages")], preset="standard")
    assert settings.validation == ("flows",)
    assert settings.train.network.kind == "sets"
    assert settings.train.network.inputs == ("ego", "lights")
    assert settings.train.ppo.steps == recipe_values(DRIVING_PRESETS, standard)["train.ppo.steps"]
    said = capsys.readouterr().err
    assert f"train.ppo.steps: 7 -> {settings.train.ppo.steps}" in said
    assert "train.ppo.scenes stays 5" in said
    before, after = dict(leaves(params)), dict(leaves(load_params(workspace.params)))
    changed = [name for name in after if after[name] != before[name]]
    assert re.findall(r"params\.yaml: (\S+): ", said) == changed


def test_one_preset_replaces_another_but_not_a_default_that_the_user_asked_for(tmp_path):
    workspace = create_workspace(tmp_path)
    quick = save(workspace, preset="quick")
    assert save(workspace, preset="gpu").train.network != quick.train.network
    assert save(workspace, preset="quick") == quick
    save(workspace, overrides=[f"train.network.width={quick.train.network.width}"])
    assert save(workspace, preset="gpu").train.network.width == quick.train.network.width


def save_for_one_run(workspace, **request):
    with (
        turn(workspace, queue=False),
        open_run(workspace, Request(**request), "prefect", temporary=True),
    ):
        return checked(load_params(workspace.params), "")


def test_a_flow_runs_sources_last_but_not_its_overrides_or_its_preset(tmp_path, capsys):
    workspace = create_workspace(tmp_path)
    (tmp_path / "logs").mkdir()
    lasting = save(workspace, overrides=["seed=1"])
    once = save_for_one_run(workspace, sources=["logs"], overrides=["seed=2"], preset="gpu")
    assert (once.seed, once.train == lasting.train) == (2, False)
    assert save(workspace) == once  # as a bare DVC would have it
    assert "seed is 2 until the next flow run, and then 1" in capsys.readouterr().err
    assert save_for_one_run(workspace) == replace(lasting, sources=("logs",))
    assert "seed: 2 -> 1, as it was before an earlier flow run" in capsys.readouterr().err


def test_an_override_lasts_once_it_is_set_or_edited_by_hand(tmp_path):
    workspace = create_workspace(tmp_path)
    save_for_one_run(workspace, overrides=["seed=2", "filter.min_steps=7"])
    workspace.params.write_text(workspace.params.read_text().replace("steps: 7", "steps: 8"))
    save(workspace, overrides=["seed=2"])
    later = save_for_one_run(workspace)
    assert (later.seed, later.filter.min_steps) == (2, 8)


def test_an_override_of_a_key_that_the_file_lacked_gives_way_to_the_default(tmp_path):
    workspace = create_workspace(tmp_path)
    params = load_params(workspace.params)
    del params["promote"]
    save_params(workspace.params, params)
    assert save_for_one_run(workspace, overrides=["promote.min_agents=3"]).promote.min_agents == 3
    assert save_for_one_run(workspace).promote.min_agents == 100


def test_a_sweep_undoes_its_trials_settings_and_keeps_an_edit_made_meanwhile(tmp_path):
    workspace = create_workspace(tmp_path)
    before = workspace.params.read_text()
    with settings_restored(workspace):
        save(workspace, overrides=["seed=1234567890123456789", "sim.on_contact=stop"])
    assert workspace.params.read_text() == before
    with settings_restored(workspace):
        save(workspace, overrides=["seed=4"])
        workspace.params.write_text(
            workspace.params.read_text().replace("max_gap: 5", "max_gap: 6")
        )
    assert workspace.params.read_text() == before.replace("max_gap: 5", "max_gap: 6")
