"""Names and ids in ScenarioNet, which come as text or as numbers, mixed in one file."""

from typing import Any

from milemark.base.hashing import seed_of


def text(value: Any) -> str:
    """Return a name or a number as text, and anything else as empty text."""
    return str(value) if type(value) in (str, int, float) else ""


def feature_id(name: Any) -> int:
    """Return a map feature's id as a number: its own if it is one, or else a hash of it."""
    spelled = text(name)
    if spelled.isdecimal() and len(spelled) <= 18:
        return int(spelled)
    return seed_of(spelled) >> 1


def feature_ids(names: list[Any]) -> list[int]:
    """Return the `feature_id` of each name; at one go, if all are the digits of short numbers."""
    is_text = set(map(type, names)) == {str}
    if is_text and all(map(str.isdecimal, names)) and max(map(len, names)) <= 18:
        return list(map(int, names))
    return [feature_id(name) for name in names]
