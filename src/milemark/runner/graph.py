"""The pipeline's graph, read from dvc.yaml, which is its only definition."""

from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path, PurePosixPath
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
    outs: list[str]  # the paths that DVC deletes before it runs, and keeps copies of

    @property
    def is_milemarks(self) -> bool:
        """Whether `run_stage` writes its folder, as opposed to a command that the user added."""
        return self.name == "survey" or f"outputs/survey/{self.name}.code" in self.inputs

    def settings(self, params: dict[str, Any]) -> dict[str, Any]:
        return {key: params[key] for key in self.params if key in params}


def _names(entries: list[Any]) -> list[str]:
    """Return the names in a list of DVC's, where each stands alone or is the key of options."""
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]


def read_graph(workspace: Workspace) -> dict[str, StageSpec]:
    """Return the stages, each after those that it depends on."""
    return dict(_parse_graph(workspace.graph, workspace.graph.read_text(encoding="utf-8")))


@cache
def _parse_graph(path: Path, text: str) -> dict[str, StageSpec]:
    document = parse_yaml(text, path)
    if not (isinstance(document, dict) and isinstance(document.get("stages"), dict)):
        raise MilemarkError(f"{path} has no stages. `milemark init --update .` writes a new one.")
    stages = document["stages"]
    makers = {out: name for name, stage in stages.items() for out in _names(stage.get("outs", []))}
    inputs = {}
    for name, stage in stages.items():
        inputs[name] = {
            dep: maker
            for dep in stage.get("deps", [])
            for out, maker in makers.items()
            if PurePosixPath(dep).is_relative_to(out)
        }
    order = TopologicalSorter({name: deps.values() for name, deps in inputs.items()})
    return {
        name: StageSpec(
            name,
            position,
            inputs[name],
            params=_names(stages[name].get("params", [])),
            outs=_names(stages[name].get("outs", [])),
        )
        for position, name in enumerate(order.static_order())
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
