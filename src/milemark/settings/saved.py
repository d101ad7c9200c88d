"""The record of the values that commands have saved in a workspace's params.yaml."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from milemark.base.files import write_whole
from milemark.base.state import read_state, write_state
from milemark.settings.params import load_params, yaml_bytes
from milemark.settings.schema import assign, flat_values
from milemark.store.workspace import Workspace


class SavedValue(msgspec.Struct, frozen=True):
    value: Any
    original: Any  # before any command changed it; None if the key was missing
    by_user: bool  # given with --set, and not by a preset or as a default


def saved_values(workspace: Workspace) -> dict[str, SavedValue]:
    """Return the saved values that params.yaml still holds, by setting."""
    record = read_state(workspace.saved_settings, dict[str, SavedValue])
    if not record:
        return {}
    current = flat_values(load_params(workspace.params))
    return {name: saved for name, saved in record.items() if current.get(name) == saved.value}


def record_saved(workspace: Workspace, values: Mapping[str, Any], by_user: Collection[str]) -> None:
    """Note the values that a command is about to save."""
    record = saved_values(workspace)
    current = flat_values(load_params(workspace.params))
    for name, value in values.items():
        original = record[name].original if name in record else current.get(name)
        record[name] = SavedValue(value, original, name in by_user)
    write_state(workspace.saved_settings, record)


def params_as_written(workspace: Workspace) -> dict[str, Any]:
    """Load params.yaml, with its comments, as it would be if no command had saved into it."""
    params = load_params(workspace.params, keep_comments=True)
    for name, saved in saved_values(workspace).items():
        if saved.original is not None:
            assign(params, name, saved.original)
    return params


@contextmanager
def settings_restored(workspace: Workspace) -> Iterator[None]:
    """Undo what commands save during the block. Edits that the user makes meanwhile stay."""
    old_text = workspace.params.read_bytes()
    old_values = flat_values(load_params(workspace.params))
    old_record = saved_values(workspace)
    try:
        yield
    finally:
        params = load_params(workspace.params, keep_comments=True)
        for name, saved in saved_values(workspace).items():
            if saved != old_record.get(name) and name in old_values:
                assign(params, name, old_values[name])
        text = yaml_bytes(params)
        only_spacing_differs = text.split() == old_text.split()
        write_whole(workspace.params.resolve(), old_text if only_spacing_differs else text)
        write_state(workspace.saved_settings, old_record)
