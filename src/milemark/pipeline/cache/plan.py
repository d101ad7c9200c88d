"""Which files are read, with which companions, and which of them share a shard."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from milemark.base.hashing import rank_of, value_hash
from milemark.pipeline.surveyed import Finder, Location, SurveyedFile
from milemark.readers.config import ReadConfig
from milemark.readers.formats import Formats
from milemark.readers.problems import BadInput
from milemark.readers.protocol import FileIndex
from milemark.readers.sources import printable
from milemark.readers.storage.client import Refused, StoredObject
from milemark.readers.storage.copies import Copies, File, kept_if, path_of
from milemark.readers.users import UsersReader, outside_state, unsurveyed_neighbours

BUCKET_BYTES = 2**30  # of source, unless one file is larger


class Places:
    """Where each surveyed file lies. Copies of one file in several folders are told apart."""

    def __init__(
        self, files: Sequence[SurveyedFile], locations: list[Location], copies: Copies
    ) -> None:
        self.copies = copies
        self.kept: set[SurveyedFile] = set()  # whose copies last, if they are objects
        self.refused: dict[SurveyedFile, str] = {}  # why the store kept each back from `fetch`
        self._fetched: dict[SurveyedFile, SurveyedFile] = {}
        alike = defaultdict(list)
        for location in locations:
            alike[location.hash, location.name].append(location)
        self._locations: dict[SurveyedFile, Location] = {}
        # The survey lists the locations of the validation sources first.
        for file in sorted(files, key=lambda file: (not file.validation, -file.id.count("/"))):
            left = alike[file.hash, file.name]
            ending = "/" + file.id.removesuffix(file.id.rpartition("/")[2]) + Path(file.name).name
            if left:
                own = next((at for at in left if printable(at.path).endswith(ending)), left[0])
                self._locations[file] = left.pop(left.index(own))

    def guess(self, file: SurveyedFile) -> Path:
        """Return a file's path without looking at it, or a stand-in if the logs are elsewhere."""
        location = self._locations.get(file)
        return path_of(location.file) if location else Path(file.id).parent / file.name

    def find(self, file: SurveyedFile) -> File:
        """Return a file's path, after checking that it is as surveyed, or its object."""
        found = Finder([self._locations[file]] if file in self._locations else []).find(file)
        return kept_if(found, file in self.kept)

    def fetch(self, file: SurveyedFile) -> SurveyedFile | None:
        """Make a lasting copy if a file is an object. Return the file with its content's hash.

        Returns None if the store refuses it.
        """
        if file in self.refused:
            return None
        if file not in self._fetched and isinstance(stored := self.find(file), StoredObject):
            try:
                _, digest = self.copies.kept(stored)
            except Refused as error:
                self.refused[file] = error.cause
                return None
            hashed = self._fetched[file] = file._replace(hash=digest)
            self._locations[hashed] = self._locations[file]._replace(hash=digest)
            self.kept.add(hashed)
        return self.as_fetched(file)

    def as_fetched(self, file: SurveyedFile) -> SurveyedFile:
        return self._fetched.get(file, file)


@dataclass(frozen=True)
class Log:
    """A file to read. It holds all that the result depends on, but for code and settings."""

    file: SurveyedFile
    companions: tuple[SurveyedFile, ...]
    outside: tuple[Path, ...]  # companions that are in no source
    context: str  # a hash of whatever else the readers go by
    take: int | None = None  # its first scenes only

    @property
    def key(self) -> str:
        """Logs with one key read alike, and so are read once."""
        companions = [(file.name, file.hash) for file in self.companions]
        return value_hash([self.file.hash, self.context, companions, self.take])


Bucket = list[Log]


def find_log(log: Log, places: Places) -> tuple[File, tuple[File, ...]]:
    """Return where a log is, and where its companions are."""
    return places.find(log.file), (*map(places.find, log.companions), *log.outside)


def _undeclared_inputs(files: dict[Path, SurveyedFile], config: ReadConfig) -> str:
    """Hash every file that a user's reader might open, if one does not name its companions."""
    if all(UsersReader(name).names_companions for name in config.readers):
        return ""
    surveyed = sorted((str(path), file.hash) for path, file in files.items())
    return value_hash([surveyed, outside_state(unsurveyed_neighbours(list(files)))])


def logs_among(files: Sequence[SurveyedFile], places: Places, config: ReadConfig) -> list[Log]:
    """Return a log for every file but the maps."""
    formats = Formats(config)
    by_path = {places.guess(file): file for file in sorted(files, key=lambda file: file.hash)}
    index = FileIndex(by_path)
    undeclared = _undeclared_inputs(by_path, config)
    logs = []
    for file in files:
        if file.is_map:
            continue
        path = places.guess(file)
        needed = formats.companions(path, index)
        outside = tuple(other for other in needed if other not in by_path)
        context: list[object] = [formats.name_key(file.name)]
        if config.readers:  # they may go by a file's name and folder
            context += [str(path), undeclared, outside_state(outside)]
        surveyed = tuple(by_path[other] for other in needed if other in by_path)
        logs.append(Log(file, surveyed, outside, value_hash(context)))
    return logs


def _sample_order(log: Log) -> tuple[float, float]:
    """Shuffle by what a listing tells, so that a sample needs no other file's content."""
    return rank_of(log.file.size), rank_of(log.file.id)


def limited(logs: list[Log], limit: int, places: Places, config: ReadConfig) -> list[Log]:
    """Return a sample of the files that lists `limit` scenes on each side."""
    formats = Formats(config)
    chosen = []
    room = {False: limit, True: limit}
    for surveyed in sorted(logs, key=_sample_order):
        if (left := room[surveyed.file.validation]) and (fetched := places.fetch(surveyed.file)):
            companions = tuple(filter(None, map(places.fetch, surveyed.companions)))
            log = replace(surveyed, file=fetched, companions=companions)
            try:
                with places.copies.log(*find_log(log, places)) as file:
                    scenes = len(formats.list_scenes(file).spans)
            except BadInput:  # it is accounted for when it is read
                scenes = 0
            chosen.append(replace(log, take=left) if scenes > left else log)
            room[log.file.validation] -= min(scenes, left)
    return chosen


def _divide(logs: list[Log], bit: int) -> list[Bucket]:
    if len(logs) <= 1 or bit < 0 or sum(log.file.size for log in logs) <= BUCKET_BYTES:
        return [logs] if logs else []
    halves = ([log for log in logs if int(log.file.hash, 16) >> bit & 1 == side] for side in (0, 1))
    return [bucket for half in halves for bucket in _divide(half, bit - 1)]


def buckets_of(logs: list[Log]) -> list[Bucket]:
    """Halve by successive bits of the content hash. A new file so disturbs only its own bucket."""
    ordered = sorted(logs, key=lambda log: (log.file.hash, log.file.id))
    return _divide(list({log.key: log for log in ordered}.values()), 255)
