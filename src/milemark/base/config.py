"""What all settings classes share: each field declares its default and its range in one place."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, Literal, TypeVar, get_args, get_origin

from milemark.base.errors import SettingError, check_range

Value = TypeVar("Value")


def ranged(default: Value, low: float, high: float) -> Value:
    """Declare a field of a `Section` that lies from `low` to `high`. In a tuple, each item does."""
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True, kw_only=True)
class Section:
    """A section of params.yaml. Making one checks each `ranged` and each `Literal` field.

    A field also takes the form that JSON gives it: a list for a tuple, a dict for a section.
    """

    prefix: ClassVar[str] = ""  # of its settings' names in messages, as in "train.ppo."

    def __post_init__(self) -> None:
        for own in fields(self):
            name, value = self.prefix + own.name, getattr(self, own.name)
            kind: Any = own.type
            if isinstance(value, list):
                object.__setattr__(self, own.name, value := tuple(value))
            elif isinstance(value, dict) and isinstance(kind, type) and is_dataclass(kind):
                object.__setattr__(self, own.name, kind(**value))
            if "range" in own.metadata:
                for item in value if isinstance(value, tuple) else [value]:
                    check_range(name, item, *own.metadata["range"])
            if get_origin(kind) is Literal and value not in get_args(kind):
                choices = ", ".join(get_args(kind))
                raise SettingError(f"{name} is {value!r}, but must be one of {choices}.")
