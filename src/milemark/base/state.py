"""Reading the state files whose content can be worked out again."""

from pathlib import Path
from typing import TypeVar

import msgspec

from milemark.base.files import write_whole

State = TypeVar("State")


def read_state(path: Path, kind: type[State]) -> State:
    """Read a JSON list or mapping. A file that is missing or damaged gives an empty one."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return kind()


def write_state(path: Path, value: object) -> None:
    write_whole(path, msgspec.json.encode(value))
