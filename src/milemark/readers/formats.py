"""The readers in force, and what is done alike for every format before and after them."""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from milemark.base.errors import MilemarkError
from milemark.ledger.reasons import Reason
from milemark.readers.argoverse2.reader import Argoverse2Reader
from milemark.readers.commonroad import CommonRoadReader
from milemark.readers.config import ReadConfig
from milemark.readers.gpudrive_json import JsonReader
from milemark.readers.lanelet2 import Lanelet2Reader
from milemark.readers.listing import Listing, LogFile, Span
from milemark.readers.mending import mend
from milemark.readers.nuplan.reader import NuplanReader
from milemark.readers.opendrive import OpenDriveReader
from milemark.readers.problems import BadInput, malformed
from milemark.readers.protocol import FileIndex, Reader
from milemark.readers.scenarionet import ScenarioNetReader
from milemark.readers.scene_files import SceneFileReader
from milemark.readers.users import UsersReader
from milemark.readers.waymo_records import WaymoReader
from milemark.scene import Scene

KNOWN = (
    "Waymo, GPUDrive, ScenarioNet, nuPlan, Argoverse 2, CommonRoad, OpenDRIVE, Lanelet2 "
    "and its own scene"
)
_ARCHIVE = re.compile(r"\.(zip|7z|rar|tgz|txz|tbz2?|tar(\.\w+)?|bz2|xz|zst)$", re.IGNORECASE)
_LFS_POINTER = b"version https://git-lfs"
_APPLE_DOUBLE = b"\x00\x05\x16\x07"  # the attributes that macOS stores beside a copied file


def built_in_readers(config: ReadConfig) -> list[Reader]:
    """Return the readers in the order in which they are asked."""
    return [
        SceneFileReader(),
        WaymoReader(),
        NuplanReader(config.nuplan),
        Argoverse2Reader(config.assumed_sizes),
        CommonRoadReader(),
        OpenDriveReader(),
        Lanelet2Reader(),
        ScenarioNetReader(),
        JsonReader(config.json_headings),
    ]


def _placeholder(log: LogFile) -> str:
    """Return what a file holds in place of data, if it holds none."""
    head = log.stored_head
    if not head:
        return "the file is empty"
    if head.startswith(_LFS_POINTER):
        return "it is a Git LFS pointer; fetch its content with `git lfs pull`"
    if any(head):
        return ""
    with log.path.open("rb") as file:
        while chunk := file.read(2**20):
            if chunk.count(0) < len(chunk):
                return ""
    return "it holds only zeros, as an unfinished download does"


@contextmanager
def _faults_of_the_file() -> Iterator[None]:
    """Count what bad values make a library raise as the file's fault. Anything else is a bug."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):  # bad values are reported by track
            yield
    except MilemarkError:
        raise
    except (ValueError, OverflowError, RecursionError, shapely.errors.ShapelyError) as error:
        raise malformed(f"{type(error).__name__}: {error}") from error


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A parser makes objects by the 100,000, and the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Formats:
    """The user's readers, then the built-in ones."""

    def __init__(self, config: ReadConfig) -> None:
        self._users = [UsersReader(name) for name in config.readers]
        self._built_in = built_in_readers(config)
        self._readers = [*self._users, *self._built_in]

    def name_key(self, file_name: str) -> list[str]:
        """Return as much of a file's name as the built-in readers go by."""
        return [key for reader in self._built_in if (key := reader.name_key(file_name))]

    def companions(self, path: Path, files: FileIndex) -> tuple[Path, ...]:
        """Return the files that any reader would need beside this one."""
        found = (other for reader in self._readers for other in reader.companions(path, files))
        return tuple(dict.fromkeys(found))

    def _reader_of(self, log: LogFile) -> Reader:
        name = log.path.name
        if log.stored_head.startswith(_APPLE_DOUBLE):
            raise BadInput(Reason.NOT_A_LOG, "another file's attributes, from macOS")
        if any(reader.promises(name) for reader in self._readers) and (why := _placeholder(log)):
            raise BadInput(Reason.EMPTY_FILE, why)
        for reader in self._readers:
            if reader.recognises(log):
                return reader
        if _ARCHIVE.search(name):
            raise BadInput(Reason.ARCHIVE, "it is an archive; unpack it, and give the folder")
        raise BadInput(Reason.NOT_A_LOG, "not in a log format that Milemark reads")

    def list_scenes(self, log: LogFile) -> Listing:
        """Raise `BadInput` for a file that is no log, or of which nothing can be read."""
        with _faults_of_the_file():
            reader = self._reader_of(log)
            return replace(reader.list_scenes(log), reader=self._readers.index(reader))

    @contextmanager
    def open_scenes(
        self, log: LogFile, listing: Listing
    ) -> Iterator[Callable[[Span], Scene | BadInput]]:
        """Yield a function from a span to its mended scene, or to what is wrong with it."""
        reader = self._readers[listing.reader]
        is_users = reader in self._users

        def attempt(span: Span) -> Scene | BadInput:
            try:
                with _faults_of_the_file(), nullcontext() if is_users else _collector_paused():
                    scene = read(span)
                    return scene if reader.is_exact else mend(scene, is_users=is_users)
            except BadInput as bad:
                return bad

        with ExitStack() as stack:
            try:
                with _faults_of_the_file():
                    read = stack.enter_context(reader.open(log, listing))
            except BadInput as bad:
                failure = bad  # of every scene
            else:
                yield attempt
                return
        yield lambda _: failure
