"""The sections of params.yaml that belong to stages of the user's own."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from milemark.settings.params import parse_yaml
from milemark.settings.templates import template_of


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
