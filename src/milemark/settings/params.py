"""Reading and writing params.yaml, and turning its values into checked settings."""

import difflib
import io
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.error import YAMLError

from milemark.base import versions
from milemark.base.errors import SettingError, without_passwords
from milemark.base.files import write_whole
from milemark.settings.sections import VERSION
from milemark.settings.templates import template_of

_WANTED = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text (put it in quotes)",
}


def parse_yaml(source: Path | str, what: object, *, keep_comments: bool = False) -> Any:
    try:
        return YAML(typ="rt" if keep_comments else "safe", pure=True).load(source)
    except YAMLError as error:
        raise SettingError(f"{what} is not valid YAML: {' '.join(str(error).split())}") from error


def load_params(path: Path, *, keep_comments: bool = False) -> dict[str, Any]:
    """Return the settings in a file: up to date, or with `keep_comments` just as they stand."""
    params = parse_yaml(path, path, keep_comments=keep_comments)
    if not isinstance(params, dict):
        raise SettingError(f"{path} must hold settings by name, such as `seed: 0`.")
    if not keep_comments:
        upgrade(params, path)
    return params


def assign(params: dict[str, Any], name: str, value: object) -> None:
    """Set a dotted name. Lists stay on one line, so that their comment stays beside them."""
    *sections, key = name.split(".")
    for section in sections:
        if not isinstance(params.get(section), dict):
            params[section] = {}
        params = params[section]
    if isinstance(value, list | tuple):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    params[key] = value


def remove(params: dict[str, Any], name: str) -> None:
    *sections, key = name.split(".")
    del reduce(getitem, sections, params)[key]


def _sections_of(name: str) -> set[str]:
    return {name.rsplit(".", up + 1)[0] for up in range(name.count("."))}


def upgrade(params: dict[str, Any], origin: object) -> None:
    """Migrate the settings of the file `origin` in place, and give missing ones their defaults."""
    template, old = template_of(params), dict(leaves(params))
    new = dict(leaves(msgspec.to_builtins(template.settings())))
    new |= versions.upgrade(origin, old, old.get("version", 1), VERSION, template.migrations)
    for name in old.keys() - new:
        remove(params, name)
    sections = {section for name in old for section in _sections_of(name)}
    for name, value in (new | {"version": VERSION}).items():
        # A value where a section belongs, or the reverse, stays for the settings' check to name.
        is_misplaced = name in sections or old.keys() & _sections_of(name)
        if not is_misplaced and old.get(name, MISSING) != value:
            assign(params, name, value)


def save_params(path: Path, params: Mapping[str, Any]) -> None:
    write_whole(path.resolve(), yaml_bytes(params))


def yaml_bytes(params: Mapping[str, Any]) -> bytes:
    yaml = YAML()
    yaml.width = 4096
    text = io.BytesIO()
    yaml.dump(params, text)
    return text.getvalue()


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested mappings, with its dotted name."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def setting_types(kind: Any, prefix: str = "") -> dict[str, Any]:
    """Return the type of every setting within a settings class, by dotted name."""
    if not is_dataclass(kind):
        return {prefix.removesuffix("."): kind}
    nested = (setting_types(field.type, f"{prefix}{field.name}.") for field in fields(kind))
    return {name: hint for types in nested for name, hint in types.items()}


def unknown_setting(name: str, known: Mapping[str, Any]) -> SettingError:
    def likeness(candidate: str) -> float:
        pairs = ((name, candidate), (name.rpartition(".")[2], candidate.rpartition(".")[2]))
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    sections = {*known, *(section for key in known for section in _sections_of(key))}
    nearest = max(sorted(sections - {name}), key=likeness)
    return SettingError(f"There is no setting {name}. Did you mean {nearest}?")


def _wanted(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(get_args(kind))
    if get_origin(kind) is tuple and ... not in get_args(kind):
        return f"a list of {len(get_args(kind))} numbers"
    if get_origin(kind) is tuple:
        return f"a list, as in [a, b], with each item {_wanted(get_args(kind)[0])}"
    return _WANTED.get(kind, f"of the type {kind}")


def convert(kind: Any, value: Any, name: str = "") -> Any:
    """Convert `value` to a plain type, or to a settings class whose missing keys take defaults."""
    if not is_dataclass(kind):
        try:
            return msgspec.convert(
                value, kind, strict=not (kind is int and isinstance(value, float))
            )
        except msgspec.ValidationError as error:
            shown = without_passwords(repr(value))
            raise SettingError(f"{name} is {shown}, but must be {_wanted(kind)}.") from error
    prefix = f"{name}." if name else ""
    hints = {field.name: field.type for field in fields(kind)}
    if any(isinstance(hint, str) for hint in hints.values()):  # a user's module postpones them
        hints |= {key: hint for key, hint in get_type_hints(kind).items() if key in hints}
    if not isinstance(value, Mapping):
        raise SettingError(
            f"{name} is {value!r}, but must hold settings such as {prefix}{fields(kind)[0].name}."
        )
    for key in value:
        if key not in hints:
            raise unknown_setting(f"{prefix}{key}", setting_types(kind, prefix))
    for field in fields(kind):
        if field.name not in value and field.default is field.default_factory is MISSING:
            raise SettingError(f"params.yaml lacks {prefix}{field.name}.")
    make: Any = kind
    return make(**{key: convert(hints[key], item, prefix + key) for key, item in value.items()})
