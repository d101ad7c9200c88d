"""The survey's files that tie each stage's output to the code and settings that its run began with.

`<stage>.source` holds two hashes: of Milemark's code, and of the user's. That of `train` has a
third if it starts from a policy: that file's. `<stage>.code`, which DVC watches, is the hash of
those and of the stage's settings. DVC reads params.yaml again when a stage ends, so without the
settings here it would take an edit made meanwhile as done.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from milemark.base.code_watch import watching
from milemark.base.errors import MilemarkError, SettingError
from milemark.base.files import remove_tree, write_whole
from milemark.base.hashing import file_hash, value_hash
from milemark.pipeline.fingerprint import Code, find_code
from milemark.pipeline.source_facts import facts_kept_in
from milemark.pipeline.surveyed import read_locations
from milemark.runner.graph import StageSpec, read_graph
from milemark.settings.schema import checked, load_plugins
from milemark.settings.templates import template_of
from milemark.store.workspace import Workspace


def _source(workspace: Workspace, name: str, folder: Path) -> Path:
    if name.startswith("models:/"):
        from milemark.tracking.publish import open_mlflow

        with open_mlflow(workspace.state) as log:
            return log.registry.fetch(name, folder)
    file = workspace.root / Path(name).expanduser()
    if not file.is_file():
        raise SettingError(
            f"train.start_from is {name}, which is neither a file nor a name such as "
            "models:/milemark-policy@champion."
        )
    return file


def keep_start_policy(workspace: Workspace, params: dict[str, Any]) -> str | None:
    """Copy the policy that training starts from into the workspace, and return its hash.

    The copy stays as it is while the alias moves, or while training replaces the file.
    """
    if not (name := params.get("train", {}).get("start_from")):
        return None
    with tempfile.TemporaryDirectory(prefix="milemark-") as temporary:
        file = _source(workspace, name, Path(temporary))
        digest, content = file_hash(file), file.read_bytes()
    remove_tree(workspace.start_policy(digest).parent)
    write_whole(workspace.start_policy(digest), content)
    return digest


def stage_code(workspace: Workspace, stages: list[str], params: dict[str, Any]) -> dict[str, Code]:
    """Find the code of these stages, with the plug-ins that `params` name for each."""
    plugins = load_plugins(params, checked(params, workspace.params), workspace.root, stages)
    found = {}
    with facts_kept_in(workspace.source_facts):
        for stage in stages:
            paths = [plugin.path for plugin in plugins if stage in plugin.stages]
            found[stage] = find_code(workspace.script(stage), workspace.root, paths)
    return found


def _source_hashes(code: Code) -> list[str]:
    return [code.own_hash(), code.users_hash()]


def surveyed_hashes(survey: Path, stage: str) -> list[str] | None:
    """Return a survey's hashes of Milemark's and of the user's code. 0.1.0 wrote none."""
    file = survey / f"{stage}.source"
    return file.read_text().split() if file.exists() else None


def surveyed_start(workspace: Workspace) -> Path | None:
    """Return the policy file that the last survey resolved `train.start_from` to, if it is set."""
    for digest in (surveyed_hashes(workspace.outputs / "survey", "train") or [])[2:]:
        file = workspace.start_policy(digest)
        if not (file.is_file() and file_hash(file) == digest):
            raise MilemarkError("The policy in train.start_from is not here. Use `milemark run`.")
        return file
    return None


def _code_hash(source_hashes: list[str] | None, settings: dict[str, Any]) -> str:
    """Return the content of a stage's `.code` file."""
    return value_hash([source_hashes, settings])


def has_surveyed_settings(workspace: Workspace, spec: StageSpec, params: dict[str, Any]) -> bool:
    """Tell whether a stage's settings in `params` are those that the last survey saw."""
    survey = workspace.outputs / "survey"
    hashes = surveyed_hashes(survey, spec.name)
    return (survey / f"{spec.name}.code").read_text() == _code_hash(hashes, spec.settings(params))


def write_fingerprints(workspace: Workspace, params: dict[str, Any], folder: Path) -> None:
    graph = read_graph(workspace)
    scripts = [path.stem for path in workspace.root.glob("stages/*.py") if path.stem != "survey"]
    for stage, code in stage_code(workspace, scripts, params).items():
        hashes = _source_hashes(code)
        if stage == "train" and (start := keep_start_policy(workspace, params)):
            hashes.append(start)
        settings = graph[stage].settings(params) if stage in graph else {}
        (folder / f"{stage}.source").write_text("\n".join(hashes))
        (folder / f"{stage}.code").write_text(_code_hash(hashes, settings))


def add_surroundings(workspace: Workspace, params: dict[str, Any], folder: Path) -> None:
    """Add what a user's reader may go by, such as a log's folder, to the cache's fingerprint."""
    paths = [Path(location.path) for location in read_locations(workspace.locations)]
    if digest := template_of(params).surroundings(checked(params, workspace.params), paths):
        file = folder / "cache.code"
        file.write_text(value_hash([file.read_text(), digest]))


@contextmanager
def code_as_surveyed(workspace: Workspace, stage: str, params: dict[str, Any]) -> Iterator[None]:
    """Refuse to run other code than the survey saw, and watch it for the length of the block."""
    surveyed = surveyed_hashes(workspace.outputs / "survey", stage)
    if surveyed is None:
        yield
        return
    code = stage_code(workspace, [stage], params)[stage]
    with watching(code.own | code.users, [*code.own_data.values(), *code.users_data.values()]):
        if _source_hashes(code) != surveyed[:2]:
            raise MilemarkError(f"The code of {stage} has changed since the survey. Run again.")
        yield
