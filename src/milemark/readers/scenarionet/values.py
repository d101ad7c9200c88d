"""Names and ids in ScenarioNet, which come as text or as numbers, mixed in one file."""

from typing import Any

from milemark.base.hashing import seed_of


def text(value: Any) -> str:
    """Return a name or a number as text, and anything else as empty text."""
    return str(value) if isinstance(value, str | int | float) else ""


def feature_id(name: Any) -> int:
    """Return a map feature's id as a number: its own if it is one, or else a hash of it."""
    spelled = text(name)
    if spelled.isdecimal() and len(spelled) <= 18:
        return int(spelled)
    return seed_of(spelled) >> 1
