"""The pipeline's graph, read from dvc.yaml, which is its only definition."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import PurePosixPath
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.settings.params import parse_yaml
from milemark.store.workspace import Workspace


@dataclass(frozen=True)
class StageSpec:
    name: str
    position: int
    inputs: dict[str, str]  # the paths that it reads from other stages, and those stages
    params: list[str]  # the top-level keys of params.yaml that it reads

    def settings(self, params: dict[str, Any]) -> dict[str, Any]:
        return {key: params[key] for key in self.params if key in params}


def _names(entries: list[Any]) -> list[str]:
    """DVC lists a path alone, or as the key of its options."""
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]


def read_graph(workspace: Workspace) -> dict[str, StageSpec]:
    """The stages, each after those that it depends on."""
    stages = parse_yaml(workspace.graph, workspace.graph)["stages"]
    makers = {out: name for name, stage in stages.items() for out in _names(stage.get("outs", []))}
    specs = {}
    for name, stage in stages.items():
        inputs = {
            dep: maker
            for dep in stage.get("deps", [])
            for out, maker in makers.items()
            if PurePosixPath(dep).is_relative_to(out)
        }
        specs[name] = inputs, _names(stage.get("params", []))
    order = TopologicalSorter({name: inputs.values() for name, (inputs, _) in specs.items()})
    return {
        name: StageSpec(name, place, *specs[name])
        for place, name in enumerate(order.static_order())
    }


def stages_until(graph: dict[str, StageSpec], last: str | None) -> list[str]:
    """All stages, or `last` and those that it needs."""
    if last is None:
        return list(graph)
    if last not in graph:
        raise MilemarkError(f"There is no stage {last!r}. The stages are {', '.join(graph)}.")
    needed = {last}
    for name in reversed(graph):
        if name in needed:
            needed |= set(graph[name].inputs.values())
    return [name for name in graph if name in needed]
