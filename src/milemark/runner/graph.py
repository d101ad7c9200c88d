"""The pipeline's graph, read from dvc.yaml, which is its only definition."""

from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from posixpath import normpath
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash, tree_hash, value_hash
from milemark.settings.params import leaves, parse_yaml
from milemark.settings.schema import listed_params
from milemark.store.outputs import read_lineage
from milemark.store.workspace import Workspace


@dataclass(frozen=True)
class StageSpec:
    name: str
    position: int
    inputs: dict[str, str]  # the paths that it reads from other stages, and those stages
    params: list[str]  # the keys of params.yaml that it reads; a user's stage may have dotted ones
    outs: list[str]  # the paths that DVC deletes before it runs, and keeps copies of
    files: list[str]  # its other deps, which no stage makes
    metrics: list[str]  # those of its outs that it declares as DVC's metrics

    @property
    def is_milemarks(self) -> bool:
        """Whether the survey fingerprints it, as opposed to a stage of the user's own."""
        return self.name == "survey" or f"outputs/survey/{self.name}.code" in self.inputs

    def settings(self, params: dict[str, Any]) -> dict[str, Any]:
        dotted = dict(leaves(params)) if any("." in key for key in self.params) else {}
        return {key: own[key] for key in self.params for own in (params, dotted) if key in own}


def overlap(path: str, other: str) -> bool:
    """Tell whether two paths are the same, or one lies within the other."""
    return f"{path}/".startswith(f"{other}/") or f"{other}/".startswith(f"{path}/")


def _paths(stage: dict[str, Any], *keys: str) -> list[str]:
    """Return the paths in some of a stage's lists. Each stands alone or is the key of options."""
    entries = (entry for key in keys for entry in stage.get(key) or [])
    names = (next(iter(entry)) if isinstance(entry, dict) else entry for entry in entries)
    return [normpath(f"{stage.get('wdir', '.')}/{name}".removeprefix("./")) for name in names]


def read_graph(workspace: Workspace) -> dict[str, StageSpec]:
    """Return the stages, each after those that it depends on."""
    return dict(_parse_graph(workspace.graph, workspace.graph.read_text(encoding="utf-8")))


@cache
def _parse_graph(path: Path, text: str) -> dict[str, StageSpec]:
    document = parse_yaml(text, path)
    if not (isinstance(document, dict) and isinstance(document.get("stages"), dict)):
        raise MilemarkError(f"{path} has no stages. `milemark init --update .` writes a new one.")
    stages = document["stages"]
    for name, stage in stages.items():
        if not isinstance(stage, dict):
            raise MilemarkError(f"The stage {name} in {path} must have a `cmd`.")
    outs = {name: _paths(stage, "outs", "metrics", "plots") for name, stage in stages.items()}
    inputs = {
        name: {
            dep: maker
            for dep in _paths(stage, "deps")
            for maker, own in outs.items()
            if any(overlap(dep, out) for out in own)
        }
        for name, stage in stages.items()
    }
    sorter = TopologicalSorter({name: deps.values() for name, deps in inputs.items()})
    try:
        order = list(sorter.static_order())
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise MilemarkError(f"The stages in {path} depend on each other: {circle}.") from error
    return {
        name: StageSpec(
            name,
            position,
            inputs[name],
            params=listed_params(stages[name]),
            outs=outs[name],
            files=[dep for dep in _paths(stages[name], "deps") if dep not in inputs[name]],
            metrics=_paths(stages[name], "metrics"),
        )
        for position, name in enumerate(order)
    }


def stages_until(graph: dict[str, StageSpec], last: str | None) -> list[str]:
    """Return all stages, or `last` and those that it needs."""
    if last is None:
        return list(graph)
    if last not in graph:
        raise MilemarkError(f"There is no stage {last!r}. The stages are {', '.join(graph)}.")
    needed = {last}
    for name in reversed(graph):
        if name in needed:
            needed |= set(graph[name].inputs.values())
    return [name for name in graph if name in needed]


def input_hashes(workspace: Workspace, spec: StageSpec) -> dict[str, str]:
    """Return the hash of what a stage reads, by path. A maker's summary spares reading it all."""
    hashes = {}
    for path, maker in spec.inputs.items():
        lineage = read_lineage(workspace.outputs / maker)
        known = {k: v for k, v in (lineage.outputs if lineage else {}).items() if overlap(k, path)}
        whole = known.get(path) or (known and value_hash(known))
        hashes[path] = whole or tree_hash(workspace.root / path)
    files = (path for path in spec.files if (workspace.root / path).is_file())
    return hashes | {path: file_hash(workspace.root / path) for path in files}
