"""Making a workspace from the template, and fitting DVC to the folder that it is in."""

import shutil
import subprocess
from pathlib import Path

from configobj import ConfigObj

from milemark.base.errors import MilemarkError
from milemark.base.files import write_whole
from milemark.settings.params import load_params, save_params
from milemark.settings.schema import fill_in, settings_class
from milemark.store.workspace import Workspace

_TEMPLATES = {"driving": ".", "traces": "templates/traces"}
_SHARED_CODE, _CODE = (
    ("prefect.yaml", "flows/*.py", "stages/survey.py"),
    ("dvc.yaml", "stages/*.py"),
)
_IGNORED = {
    ".gitignore": ("/outputs/", "/.milemark/", "__pycache__/"),
    ".dvcignore": ("/.milemark/", "__pycache__/"),
    ".dvc/.gitignore": ("/config.local", "/tmp", "/cache"),
}
_DVC_SETTINGS = {
    "core": {"analytics": "false", "check_update": "false"},
    "cache": {"type": "hardlink,copy"},  # so that DVC's cache takes no second copy
}


def template() -> Path:
    """The wheel's copy of the pipeline files, or in an editable install the checkout's own."""
    packaged = Path(__file__).with_name("template")
    return packaged if packaged.exists() else Path(__file__).parents[3]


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
    """Done before every run, since a folder can be copied out of git, or put under it."""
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


def create_workspace(folder: Path, kind: str | None = None, *, update: bool = False) -> Workspace:
    """Nothing of the user's is overwritten, but for pipeline code when `update` asks for it."""
    workspace = Workspace(folder.resolve())
    present = workspace.params.exists() and (
        "traces" if "traces" in load_params(workspace.params) else "driving"
    )
    kind = kind or present or "driving"
    if kind not in _TEMPLATES or kind != (present or kind):
        raise MilemarkError(
            f"The template is {kind!r}, but must be {present or ' or '.join(_TEMPLATES)} "
            f"for {folder}."
        )
    source = template() / _TEMPLATES[kind]
    code = {
        workspace.root / path.relative_to(home): path.read_bytes()
        for home, names in ((template(), _SHARED_CODE), (source, _CODE))
        for name in names
        for path in home.glob(name)
    }
    differing = [
        path for path, content in code.items() if path.exists() and path.read_bytes() != content
    ]
    if differing and not update:
        raise MilemarkError(
            f"{differing[0]} exists and differs from Milemark's. Choose another folder, or replace "
            "the pipeline code with `milemark init --update`, which keeps params.yaml."
        )
    for path, content in code.items():
        if path in differing or not path.exists():
            write_whole(path, content)
    if not workspace.params.exists():
        params = load_params(source / "params.yaml", keep_comments=True)
        fill_in(params, settings_class(params)())  # a run in the checkout may have saved its own
        save_params(workspace.params, params)
    configure_dvc(workspace)
    return workspace
