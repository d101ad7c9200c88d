"""Making a workspace from the template, and fitting DVC to the folder that it is in."""

import shutil
import subprocess
from pathlib import Path

from configobj import ConfigObj

from milemark.base.errors import MilemarkError
from milemark.base.files import write_whole
from milemark.runner.graph import read_graph
from milemark.runner.pipeline_files import Update, copy_template, edited_files, template_home
from milemark.settings.params import load_params, save_params
from milemark.settings.schema import fill_in
from milemark.settings.templates import DRIVING, Template, template_named, template_of
from milemark.store.outputs import read_lineage
from milemark.store.workspace import Workspace

_IGNORED = {
    ".gitignore": ("/outputs/", "/.milemark/", "__pycache__/"),
    ".dvcignore": ("/.milemark/", "__pycache__/"),
    ".dvc/.gitignore": ("/config.local", "/tmp", "/cache"),
}
_DVC_SETTINGS = {
    "core": {"analytics": "false", "check_update": "false"},
    "cache": {"type": "hardlink,copy"},  # so that DVC's cache takes no second copy
}


def _add_lines(path: Path, lines: tuple[str, ...]) -> None:
    present = path.read_bytes().splitlines() if path.exists() else []
    missing = [line.encode() for line in lines if line.encode() not in present]
    if missing:
        write_whole(path, b"\n".join([*present, *missing, b""]))


def git_tracks(folder: Path) -> bool:
    if not shutil.which("git"):
        return any((parent / ".git").exists() for parent in (folder, *folder.parents))
    check = subprocess.run(
        ["git", "check-ignore", "-q", "dvc.yaml"], cwd=folder, capture_output=True
    )
    return check.returncode == 1  # 0 is "ignored" and 128 is "no repository"


def _set_defaults(path: Path, sections: dict[str, dict[str, str]]) -> None:
    config = ConfigObj(str(path), encoding="utf-8", indent_type="    ")
    before = config.dict()
    for name, values in sections.items():
        config[name] = values | dict(config.get(name, {}))
    if config.dict() != before:
        config.write()


def configure_dvc(workspace: Workspace) -> None:
    """Fit DVC to the folder, which may have been copied out of git or put under it."""
    for name, lines in _IGNORED.items():
        _add_lines(workspace.root / name, lines)
    _set_defaults(workspace.root / ".dvc/config", _DVC_SETTINGS)
    local = ConfigObj(
        str(workspace.root / ".dvc/config.local"), encoding="utf-8", indent_type="    "
    )
    no_scm = "false" if git_tracks(workspace.root) else "true"
    if local.setdefault("core", {}).get("no_scm", "false") != no_scm:
        local["core"]["no_scm"] = no_scm
        local.write()


def _choose_template(workspace: Workspace, kind: str | None) -> Template:
    if not workspace.params.exists():
        return template_named(kind) if kind else DRIVING
    present = template_of(load_params(workspace.params))
    if kind and kind != present.name:
        raise MilemarkError(
            f"The template is {kind!r}, but must be {present.name} for {workspace.root}."
        )
    return present


def _write_params(workspace: Workspace, template: Template) -> None:
    """Write the defaults, with the template's comments. A run may have changed its values."""
    params = load_params(template_home() / template.folder / "params.yaml", keep_comments=True)
    fill_in(params, template.settings())
    save_params(workspace.params, params)


def _refuse_others_outputs(workspace: Workspace, template: Template) -> None:
    """Refuse a folder in which another project has a file where a stage would write one."""
    for stage, spec in read_graph(Workspace(template_home() / template.folder)).items():
        for path in (workspace.root / out for out in spec.outs):
            if path.exists() and read_lineage(workspace.outputs / stage) is None:
                raise MilemarkError(
                    f"Milemark did not write {path}, and a run would replace it. Move it, or "
                    "choose another folder."
                )


def init_workspace(
    folder: Path, kind: str | None = None, *, replace_edited: bool = False
) -> tuple[Workspace, Update]:
    """Make a workspace, or bring one up to date. Nothing of the user's is lost."""
    workspace = Workspace(folder.resolve())
    template = _choose_template(workspace, kind)
    is_ours = workspace.params.exists() and (workspace.exists() or workspace.state.exists())
    if not (is_ours or replace_edited) and (foreign := edited_files(workspace, template)):
        raise MilemarkError(
            f"{workspace.root / foreign[0]} exists and differs from Milemark's. Choose another "
            "folder, or replace it with `milemark init --update`, which keeps yours beside it."
        )
    if not is_ours:
        _refuse_others_outputs(workspace, template)
    update = copy_template(workspace, template, add_missing=True, replace_edited=replace_edited)
    if not workspace.params.exists():
        _write_params(workspace, template)
    configure_dvc(workspace)
    return workspace, update


def create_workspace(folder: Path, kind: str | None = None) -> Workspace:
    return init_workspace(folder, kind)[0]
