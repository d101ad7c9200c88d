"""What a run is asked to change, and the settings that come of it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError, SettingError
from milemark.readers.sources import printable
from milemark.readers.storage.urls import Source, Url, parse_source
from milemark.settings.params import assign, load_params, save_params, upgrade
from milemark.settings.presets import (
    BUDGETS,
    PRESETS,
    Recipe,
    nearest_recipe,
    recipe_values,
    user_choices,
)
from milemark.settings.saved import record_saved, saved_values, shown
from milemark.settings.schema import (
    apply_overrides,
    checked,
    fill_in,
    flat_values,
    load_plugins,
    source_paths,
)
from milemark.settings.sections import CommonSettings
from milemark.settings.templates import template_of
from milemark.store.workspace import Workspace

TASK = "sim.task"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of a run. Other `sources` than the saved ones replace `validation` too."""

    sources: Sequence[str] = ()
    validation: Sequence[str] = ()
    overrides: Sequence[str] = ()
    until: str | None = None
    preset: str | None = None  # `overrides` come after it
    force: Sequence[str] = ()  # stages to run even if they are up to date


def _saved_form(source: str, root: Path) -> str:
    """Spell a source within the workspace as relative to it, so that both can move together."""
    place = parse_source(source, root)
    if not source or printable(source) != source:
        raise MilemarkError(f"The source path '{printable(source)}' is empty or is not UTF-8.")
    if isinstance(place, Url):
        return str(place)
    path = Path(os.path.abspath(place))  # noqa: PTH100 (keeps links)
    relative = path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)
    return f"./{relative}" if relative.startswith("~") else relative


class NewSettings:
    """A workspace's settings with a request's changes: checked, and not yet saved."""

    def __init__(self, workspace: Workspace, request: Request) -> None:
        self._workspace = workspace
        self.params = load_params(workspace.params, keep_comments=True)
        self._stored = flat_values(self.params)
        upgrade(self.params, workspace.params)
        self._before = flat_values(self.params)
        self._set_by_user = [text.partition("=")[0].strip() for text in request.overrides]
        self._kept_from_preset: list[str] = []
        self._apply_sources(request)
        apply_overrides(self.params, request.overrides)
        if request.preset or TASK in self._set_by_user:
            self._apply_recipe(request.preset)
            apply_overrides(self.params, request.overrides)  # they have the last word
        changed = "params.yaml, with this command's changes"
        origin = changed if request.overrides else ""
        self.settings: CommonSettings = checked(self.params, workspace.params, origin)
        fill_in(self.params, self.settings)
        self._after = flat_values(self.params)
        self.changed = [name for name, new in self._after.items() if self._stored.get(name) != new]
        self._retired = [name for name in self._stored if name not in self._after]
        if self.changed:  # otherwise the survey loads them, and there is no typo to keep out
            load_plugins(self.params, self.settings, workspace.root)

    @property
    def sources(self) -> list[Source]:
        """All sources, those for validation too."""
        names = [*self.settings.training_sources, *self.settings.validation]
        return source_paths(names, self._workspace.root)

    @property
    def changes_sources(self) -> bool:
        keys = ("sources", "validation", "failures")
        return any(self._after.get(key, []) != self._before.get(key, []) for key in keys)

    def _apply_sources(self, request: Request) -> None:
        root = self._workspace.root
        sources = [_saved_form(source, root) for source in request.sources]
        validation = [_saved_form(source, root) for source in request.validation]
        if validation or (sources and not self._are_saved(sources)):
            assign(self.params, "validation", validation)
        if sources:
            assign(self.params, "sources", sources)

    def _are_saved(self, sources: list[str]) -> bool:
        def places(names: list[Any]) -> set[Source]:
            paths = source_paths([str(name) for name in names], self._workspace.root)
            return {path.resolve() for path in paths}

        saved = self._before.get("sources")
        return isinstance(saved, list) and places(saved) == places(sources)

    def _apply_recipe(self, preset: str | None) -> None:
        """Set what goes with the preset and the task, but for what the user has chosen."""
        template = template_of(self.params)
        table = template.presets
        if not table:
            raise SettingError(
                f"Presets are for driving. For {template.name}, set train.cloning.updates."
            )
        task = flat_values(self.params).get(TASK)
        if not isinstance(task, str) or task not in table:
            return  # checking the settings will name it
        if preset and preset not in table[task]:
            raise SettingError(
                f"There is no preset {preset!r}. The presets are {', '.join(table[task])}."
            )
        old = nearest_recipe(table, self._before)
        had = recipe_values(table, old)
        set_earlier = [name for name, v in saved_values(self._workspace).items() if v.by_user]
        chosen = user_choices(table, self._before, set_earlier) - set(BUDGETS if preset else ())
        sizes = [table[task][size] for size in PRESETS]
        by_preset = [name for name in had if any(own[name] != sizes[0][name] for own in sizes)]
        for name, value in recipe_values(table, Recipe(task, preset or old.preset)).items():
            if name not in chosen or name in self._set_by_user:
                assign(self.params, name, value)
            elif value != self._before[name] and (value != had[name] or name in by_preset):
                self._kept_from_preset.append(
                    f"params.yaml: {name} stays {shown(self._before[name])}, as you chose; "
                    f"the preset has {shown(value)}"
                )

    def save(self, *, temporary: bool = False) -> list[str]:
        """Write params.yaml, and return a line for each change.

        With `temporary`, `undo_temporary` takes back all but the request's sources.
        """
        names = [*self.changed, *self._set_by_user]
        if names:
            values = {name: self._after[name] for name in names}
            to_undo = {*names} - {"sources", "validation"} | {*self._set_by_user}
            record_saved(self._workspace, values, self._set_by_user, to_undo if temporary else ())
        if self.changed or self._retired:
            save_params(self._workspace.params, self.params)
        lines = [f"params.yaml: {name} is no longer a setting" for name in self._retired]
        for name in self.changed:
            old = shown(self._stored.get(name))
            lines.append(f"params.yaml: {name}: {old} -> {shown(self._after[name])}")
        return lines + self._kept_from_preset
