"""Checking a workspace's settings, and changing them from the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from milemark.base.errors import SettingError
from milemark.base.plugins import load_plugin
from milemark.readers.storage.urls import Source, parse_source
from milemark.settings.params import (
    assign,
    convert,
    leaves,
    load_params,
    parse_yaml,
    setting_types,
    unknown_setting,
)
from milemark.settings.presets import DRIVING_PRESETS, Recipe, recipe_values
from milemark.settings.sections import CommonSettings
from milemark.settings.sections import Settings as Settings
from milemark.settings.templates import DRIVING, Plugin, template_of
from milemark.store.workspace import Workspace


def listed_params(stage: Mapping[str, Any]) -> list[str]:
    """Return the keys of params.yaml, which may be dotted, that a stage of dvc.yaml lists."""
    names: list[str] = []
    for entry in stage.get("params") or []:
        names += [entry] if isinstance(entry, str) else entry.get("params.yaml") or []
    return names


def unknown_keys(params: Mapping[str, Any]) -> list[str]:
    """Return the top-level keys that are none of Milemark's settings."""
    known = {field.name for field in fields(template_of(params).settings)}
    return [key for key in params if key not in known]


def own_sections(params: Mapping[str, Any], graph_file: Path) -> list[str]:
    """Return those of the unknown keys that a stage in this dvc.yaml lists. The rest are typos."""
    if not ((unknown := unknown_keys(params)) and graph_file.is_file()):
        return []
    document = parse_yaml(graph_file, graph_file)
    stages = document.get("stages") if isinstance(document, dict) else None
    bodies = [own.get("do", own) for own in (stages or {}).values() if isinstance(own, dict)]
    listed = {name.partition(".")[0] for own in bodies for name in listed_params(own)}
    return [key for key in unknown if key in listed]


def checked(params: dict[str, Any], file: Path | str, origin: str = "") -> CommonSettings:
    """Return Milemark's settings in `params`. An error names `origin`, or else their `file`.

    Sections that a stage lists in the dvc.yaml beside that file are the user's own, and left out.
    """
    own = own_sections(params, Path(file).parent / "dvc.yaml")
    values = {key: value for key, value in plain(params).items() if key not in own}
    try:
        return convert(template_of(params).settings, values)
    except SettingError as error:
        advice = " A section of your own must be among the `params` of a stage in dvc.yaml."
        advice *= bool(unknown_keys(values))
        raise SettingError(f"{origin or file}: {error}{advice}") from error


def plain(params: dict[str, Any]) -> dict[str, Any]:
    return msgspec.to_builtins(params, enc_hook=_plain)


def _plain(value: object) -> object:
    """Turn one of ruamel's comment-keeping scalars into the type that it stands for."""
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return str(value)


def apply_overrides(params: dict[str, Any], overrides: Sequence[str]) -> None:
    """Change `params` by overrides of the form KEY=VALUE, with the value in YAML."""
    # The stage that reads a section of the user's own checks its values.
    own = dict.fromkeys(flat_values({key: params[key] for key in unknown_keys(params)}), Any)
    types = own | setting_types(template_of(params).settings)
    for override in overrides:
        name, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise SettingError(
                f"--set takes KEY=VALUE, as in filter.min_steps=5, not {override!r}."
            )
        if name not in types:
            raise unknown_setting(name, types)
        assign(params, name, convert(types[name], parse_yaml(text, f"The value of {name}"), name))


def flat_values(params: dict[str, Any]) -> dict[str, Any]:
    """Return every value by its dotted name, in the types that JSON has."""
    return dict(leaves(msgspec.json.decode(msgspec.json.encode(plain(params)))))


def fill_in(params: dict[str, Any], settings: CommonSettings) -> None:
    """Write out the values that are missing or differ from `settings`, so that DVC sees all."""
    present = flat_values(params)
    for name, value in flat_values(msgspec.to_builtins(settings)).items():
        if name not in present or present[name] != value:
            assign(params, name, value)


def recipe_params(recipe: Recipe) -> dict[str, Any]:
    """Return what params.yaml holds in a new workspace with this recipe."""
    params: dict[str, Any] = msgspec.to_builtins(Settings())
    values = recipe_values(DRIVING_PRESETS, recipe)
    for name, value in (values | {"sim.task": recipe.task}).items():
        assign(params, name, value)
    return params


def current_settings(overrides: Sequence[str]) -> Settings:
    """Return the settings of the workspace in this folder, or else those of the goal task."""
    workspace = Workspace(Path.cwd())
    is_here = workspace.exists()
    params = load_params(workspace.params) if is_here else recipe_params(Recipe("goal", "quick"))
    if (template := template_of(params)) is not DRIVING:
        raise SettingError(
            f"This command is for driving logs, and this workspace is for {template.name}."
        )
    apply_overrides(params, overrides)
    settings = checked(params, workspace.params, "The settings")
    assert isinstance(settings, Settings)
    return settings


def source_paths(names: Sequence[str], root: Path) -> list[Source]:
    """Turn saved sources into paths and addresses. A relative path starts from the workspace."""
    return [parse_source(name, root) for name in names]


def is_sampled(params: dict[str, Any]) -> bool:
    """Tell whether the cache reads only a sample of the sources."""
    return bool(params.get("cache", {}).get("limit"))


def load_plugins(
    params: dict[str, Any], settings: CommonSettings, root: Path, stages: Sequence[str] = ()
) -> list[Plugin]:
    """Import the user's code that the settings name for these stages, or by default for all."""
    plugins = template_of(params).plugins(settings)
    if stages:
        plugins = [plugin for plugin in plugins if set(plugin.stages) & set(stages)]
    for plugin in plugins:
        loaded = load_plugin(plugin.path, plugin.setting, root)
        if not plugin.fits(loaded):
            raise SettingError(f"{plugin.setting} names {plugin.path}, which {plugin.misfit}.")
    return plugins
