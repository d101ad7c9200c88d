"""What the survey hands to the cache: the list of files, and apart from it, where they are."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from milemark.base.errors import MilemarkError
from milemark.base.files import write_whole
from milemark.base.hashing import file_hash
from milemark.base.tables import read_table, versioned, write_table
from milemark.readers.maps import map_name
from milemark.readers.sources import printable
from milemark.readers.storage.client import Content, StoredObject
from milemark.readers.storage.copies import Copies, File, path_of
from milemark.store.workspace import objects_folder

VERSION = 1
FILES_FILE = "files.parquet"
FILES = versioned(
    VERSION,
    id=pa.string(),
    hash=pa.string(),
    size=pa.int64(),
    validation=pa.bool_(),
    name=pa.string(),
)


class SurveyedFile(NamedTuple):
    id: str  # its path within its source
    hash: str
    size: int
    validation: bool
    name: str  # as much of its path as a reader may go by

    @property
    def is_map(self) -> bool:
        return bool(map_name(Path(self.name)))


class Location(NamedTuple):
    path: str  # or an address in object storage
    size: int
    modified: int
    changed: int  # the inode's time, which tools that preserve the other cannot set back
    hash: str
    version: str | None = None  # of an object
    encoded_size: int | None = None  # of an object that has a Content-Encoding

    @classmethod
    def of(cls, path: Path, status: os.stat_result, content_hash: str) -> "Location":
        return cls(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, content_hash)

    @classmethod
    def of_object(cls, stored: StoredObject, content: Content | None = None) -> "Location":
        """Locate an object. One that has not been read goes by the hash of its listing."""
        digest, size = content or (stored.listing_hash, stored.size)
        encoded_size = stored.size if stored.is_encoded else None
        return cls(stored.url, size, 0, 0, digest, stored.version, encoded_size)

    @property
    def file(self) -> File:
        if self.version is None:
            return Path(self.path)
        stored = StoredObject(self.path, self.size, self.version)
        if self.encoded_size is not None:
            stored = stored._replace(size=self.encoded_size, is_encoded=True)
        return stored if self.hash == stored.listing_hash else stored._replace(hash=self.hash)

    @property
    def name(self) -> str:
        path = path_of(self.file)
        return printable(map_name(path) or path.name)

    def matches(self, status: os.stat_result) -> bool:
        return self == Location.of(Path(self.path), status, self.hash)


def write_files(path: Path, files: list[SurveyedFile]) -> None:
    write_table(path, pa.table(list(zip(*files, strict=True)), schema=FILES))


def read_files(path: Path) -> list[SurveyedFile]:
    columns = read_table(path, VERSION).to_pydict().values()
    return [SurveyedFile(*row) for row in zip(*columns, strict=True)]


def write_locations(path: Path, locations: list[Location]) -> None:
    if locations != read_locations(path):
        write_whole(path, json.dumps(locations).encode())


def read_locations(path: Path) -> list[Location]:
    """Return none if the file is missing or damaged. The survey then hashes the sources again."""
    try:
        return [Location(*row) for row in json.loads(path.read_bytes())]
    except (FileNotFoundError, ValueError, TypeError):
        return []


def tidied_copies(locations_file: Path, locations: list[Location]) -> Copies:
    """Return the place for local copies, rid of those whose objects have changed or gone."""
    copies = Copies(objects_folder(locations_file))
    files = (location.file for location in locations)
    copies.tidy([file for file in files if isinstance(file, StoredObject)])
    return copies


class Finder:
    """Where the surveyed files are."""

    def __init__(self, locations: list[Location]) -> None:
        self._places = {(place.hash, place.name): place for place in locations}

    def find(self, file: SurveyedFile) -> File:
        """Return a file's path, after checking that it still holds what the survey hashed.

        An object is checked when it is read.
        """
        if not (place := self._places.get((file.hash, file.name))):
            raise MilemarkError(f"The survey is out of date: it cannot place {file.id}. Run again.")
        path = place.file
        if isinstance(path, StoredObject):
            return path
        if not path.exists() or not (place.matches(path.stat()) or file_hash(path) == place.hash):
            raise MilemarkError(f"{path} changed or went away after the survey. Run again.")
        return path
