"""Copies of the template: which are updated, which are kept, and what a new workspace gets."""

import shutil
import subprocess

import pytest

from milemark import MilemarkError
from milemark.runner import create, pipeline_files
from milemark.runner.create import create_workspace, init_workspace
from milemark.runner.pipeline_files import bring_up_to_date
from milemark.runner.request import NewSettings, Request
from milemark.settings.params import load_params
from milemark.settings.schema import checked
from milemark.store.workspace import Workspace
from support.commands import environment
from support.real_data import ROOT


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy of the template, which Milemark takes for its own."""
    home = tmp_path / "checkout"
    for name in ("stages", "flows"):
        shutil.copytree(ROOT / name, home / name)
    for name in ("dvc.yaml", "params.yaml", "prefect.yaml"):
        shutil.copy(ROOT / name, home)
    for module in (create, pipeline_files):
        monkeypatch.setattr(module, "template_home", lambda: home)
    return home


def test_any_later_template_reaches_unedited_copies_in_a_clone_and_spares_edited_ones(
    checkout, tmp_path
):
    workspace = create_workspace(tmp_path / "w")
    append(workspace.script("train"), "MINE = 1\n")
    workspace.graph.write_bytes(workspace.graph.read_bytes().replace(b"\n", b"\r\n"))
    for name in ("dvc.yaml", "stages/train.py", "stages/filter.py"):
        append(checkout / name, "# newer\n")
    (checkout / "stages/extra.py").write_text("NEW = 1\n")
    update = bring_up_to_date(workspace)
    assert sorted(update.updated) == ["dvc.yaml", "stages/filter.py"]
    assert update.edited == ["stages/train.py"]
    assert "# newer" in workspace.script("filter").read_text()
    assert workspace.script("train").read_text().endswith("MINE = 1\n")
    assert workspace.script("extra").exists()
    assert bring_up_to_date(workspace).updated == []


def test_make_run_keeps_edited_files_and_names_them(tmp_path):
    plan = subprocess.check_output(
        ["make", "--dry-run", "--old-file=.venv/installed", "run", f"WORKSPACE={tmp_path}"],
        cwd=ROOT,
        text=True,
    )
    (init,) = [line for line in plan.splitlines() if " init " in line]
    workspace = create_workspace(tmp_path)
    for path in (workspace.graph, workspace.script("train")):
        append(path, "# mine\n")
    words = init.removeprefix(".venv/bin/").split()
    said = subprocess.check_output(words, env=environment(), text=True)
    assert "Kept as you edited: dvc.yaml, stages/train.py" in said
    assert workspace.graph.read_text().endswith("# mine\n")
    assert workspace.script("train").read_text().endswith("# mine\n")


def test_init_refuses_another_projects_files_and_update_keeps_every_version(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    (tmp_path / "params.yaml").write_text("seed: 3\n")
    (tmp_path / "dvc.yaml").write_text("first")
    with pytest.raises(MilemarkError, match=r"dvc\.yaml exists and differs"):
        create_workspace(tmp_path)
    init_workspace(tmp_path, replace_edited=True)
    (tmp_path / "dvc.yaml").write_text("second")
    init_workspace(tmp_path, replace_edited=True)
    assert (tmp_path / "dvc.yaml").read_text().startswith((ROOT / "dvc.yaml").read_text())
    assert [p.read_text() for p in sorted(tmp_path.glob("dvc.yaml.*"))] == ["first", "second"]
    assert (tmp_path / "params.yaml").read_text() == "seed: 3\n"
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n/outputs/\n")


def test_a_new_workspace_takes_nothing_from_a_run_in_the_checkout(checkout, tmp_path):
    NewSettings(Workspace(checkout), Request(sources=["flows"], overrides=["seed=5"])).save()
    new = checked(load_params(create_workspace(tmp_path / "w").params), "")
    assert (new.seed, new.sources) == (0, ())
