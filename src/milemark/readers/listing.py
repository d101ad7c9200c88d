"""What a format's reader is given, and what it says of a file before decoding any of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from milemark.scene import Scene


class LogFile(NamedTuple):
    path: Path
    maps: Mapping[str, Path] = {}  # by name, the map files that it may need


class Span(NamedTuple):
    """Where a scene lies in its file: in bytes, or for a database in frames."""

    offset: int
    size: int


@dataclass(frozen=True)
class Listing:
    """A file's scenes. This is the count that their outcomes must add up to."""

    format: str
    spans: list[Span]
    divisible: bool = False  # whether spans are bytes that different workers can read
    map: str = ""  # the name of the map that it uses


ReadSpan = Callable[[Span], Scene]  # raises BadInput if that one scene is at fault
