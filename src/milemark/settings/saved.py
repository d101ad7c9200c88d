"""The record of the values that commands have saved in a workspace's params.yaml."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from milemark.base.files import write_whole
from milemark.base.state import read_state, write_state
from milemark.settings.params import assign, load_params, remove, save_params, yaml_bytes
from milemark.settings.schema import flat_values
from milemark.store.workspace import Workspace


class SavedValue(msgspec.Struct, frozen=True):
    value: Any
    by_user: bool  # given with --set, and not by a preset or as a default
    replaces: "SavedValue | None" = None  # of a temporary value: what it gives way to again


def saved_values(workspace: Workspace) -> dict[str, SavedValue]:
    """Return the saved values that params.yaml still holds, by setting."""
    record = read_state(workspace.saved_settings, dict[str, SavedValue])
    if not record:
        return {}
    current = flat_values(load_params(workspace.params))
    return {name: saved for name, saved in record.items() if current.get(name) == saved.value}


def record_saved(
    workspace: Workspace,
    values: Mapping[str, Any],
    by_user: Collection[str],
    temporary: Collection[str] = (),
) -> None:
    """Note the values that a command is about to save. `undo_temporary` takes some back."""
    record = saved_values(workspace)
    current = flat_values(load_params(workspace.params))
    for name, value in values.items():
        before = record.get(name) or SavedValue(current.get(name), False)
        replaces = before if name in temporary else None
        record[name] = SavedValue(value, name in by_user, replaces)
    write_state(workspace.saved_settings, record)


def shown(value: object) -> str:
    """Return a setting's value as messages give it."""
    if value is None:
        return "(missing)"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def describe_temporary(workspace: Workspace) -> list[str]:
    """Return a line for each temporary value that params.yaml holds."""
    return [
        f"params.yaml: {name} is {shown(saved.value)} until the next flow run, and then "
        f"{shown(saved.replaces.value)}. To keep it, give it with --set."
        for name, saved in saved_values(workspace).items()
        if saved.replaces and saved.replaces.value != saved.value
    ]


def undo_temporary(workspace: Workspace) -> list[str]:
    """Put back what temporary values replaced in params.yaml, and return a line for each change."""
    record = saved_values(workspace)
    lasting = {name: saved.replaces for name, saved in record.items() if saved.replaces}
    if not lasting:
        return []
    params = load_params(workspace.params, keep_comments=True)
    for name, saved in lasting.items():
        if saved.value is None:
            remove(params, name)
        else:
            assign(params, name, saved.value)
    save_params(workspace.params, params)
    write_state(workspace.saved_settings, record | lasting)
    return [
        f"params.yaml: {name}: {shown(record[name].value)} -> {shown(saved.value)}, "
        "as it was before an earlier flow run"
        for name, saved in lasting.items()
        if saved.value != record[name].value
    ]


@contextmanager
def settings_restored(workspace: Workspace) -> Iterator[None]:
    """Undo what commands save during the block. Edits that the user makes meanwhile stay."""
    old_text = workspace.params.read_bytes()
    old_values = flat_values(load_params(workspace.params))
    old_record = saved_values(workspace)
    try:
        yield
    finally:
        undo_temporary(workspace)
        params = load_params(workspace.params, keep_comments=True)
        for name, saved in saved_values(workspace).items():
            if saved != old_record.get(name) and name in old_values:
                assign(params, name, old_values[name])
        text = yaml_bytes(params)
        only_spacing_differs = text.split() == old_text.split()
        write_whole(workspace.params.resolve(), old_text if only_spacing_differs else text)
        write_state(workspace.saved_settings, old_record)
