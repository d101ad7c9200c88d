"""What a format's reader is given, and what it says of a file before decoding any of it."""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from milemark.ledger.reasons import Reason
from milemark.readers.problems import MAX_SCENE_BYTES, BadInput, check_limit, check_nodes, malformed
from milemark.scene import Scene

HEAD_BYTES = 4096
GZIP = b"\x1f\x8b\x08"
GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)


@dataclass(frozen=True)
class LogFile:
    """A file that is handed to a `Reader`. Its methods unpack gzip."""

    path: Path  #: Where it is on disk.
    companions: tuple[Path, ...] = ()  #: The existing files that `Reader.companions` named.

    @cached_property
    def stored_head(self) -> bytes:
        """The first bytes of the file."""
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)

    @cached_property
    def head(self) -> bytes:
        """The first bytes of the content, which a gzip file holds packed."""
        if self.stored_head.startswith(GZIP):
            with suppress(*GZIP_ERRORS), gzip.open(self.path) as file:
                return file.read1(HEAD_BYTES)
        return self.stored_head

    def open(self) -> BufferedIOBase:
        """Open the content, unpacking it if need be."""
        return gzip.open(self.path) if self.stored_head.startswith(GZIP) else self.path.open("rb")

    def checked_size(self) -> int:
        """Return the file's size, if that is within the limit for one scene."""
        size = self.path.stat().st_size
        check_limit(size, MAX_SCENE_BYTES, "bytes")
        return size

    def content(self) -> bytes:
        """Return the whole content of a file of one scene."""
        self.checked_size()
        if not self.stored_head.startswith(GZIP):
            return self.path.read_bytes()
        try:
            with self.open() as file:
                content = file.read(MAX_SCENE_BYTES + 1)
        except EOFError as error:
            raise BadInput(Reason.TRUNCATED, "its gzip stream is cut off") from error
        except GZIP_ERRORS as error:
            raise malformed(f"its gzip stream is damaged: {error}") from error
        check_limit(len(content), MAX_SCENE_BYTES, "or more bytes once unpacked")
        return content

    def markup(self, marks: bytes) -> bytes:
        """Return the content of a JSON or XML file, if it is safe to parse. See `check_nodes`."""
        content = self.content()
        check_nodes(content, marks, self.checked_size())
        return content


class Span(NamedTuple):
    """Where a scene lies in its file: in bytes, frames or whatever its reader counts."""

    offset: int  #: Where it starts.
    size: int  #: How long it is.


@dataclass(frozen=True)
class Listing:
    """A file's scenes. This is the count that their outcomes must add up to."""

    format: str  #: The reader's name.
    spans: list[Span]  #: One for each scene.
    divisible: bool = False  #: Whether the spans are bytes, which different workers can read.
    companions: tuple[Path, ...] = ()  #: The companions that the file uses.
    reader: int = 0  #: which of the readers listed it; `Formats` fills this in


ReadSpan = Callable[[Span], Scene]  # raises BadInput if that one scene is at fault
