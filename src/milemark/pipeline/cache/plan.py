"""Which files are read, with which maps, and which of them share a shard."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from milemark.base.hashing import value_hash
from milemark.pipeline.surveyed import Finder, SurveyedFile
from milemark.readers.config import ReadConfig
from milemark.readers.formats import list_scenes
from milemark.readers.listing import LogFile
from milemark.readers.maps import Atlas
from milemark.readers.problems import BadInput
from milemark.readers.sources import name_hint

BUCKET_BYTES = 2**30  # of source, unless one file is larger


@dataclass(frozen=True)
class Log:
    """A file to read. It holds all that the result depends on, but for code and settings."""

    file: SurveyedFile
    maps: tuple[SurveyedFile, ...]
    name_matters: bool
    take: int | None = None  # its first scenes only

    @property
    def key(self) -> str:
        """Logs with one key read alike, and so are read once."""
        hint = name_hint(self.file.name)
        name = self.file.name if self.name_matters or hint == "argoverse2" else hint
        return value_hash([self.file.hash, name, [(m.name, m.hash) for m in self.maps], self.take])


Bucket = list[Log]


def find_log(log: Log, finder: Finder) -> LogFile:
    return LogFile(finder.path(log.file), {file.name: finder.path(file) for file in log.maps})


def logs_among(files: Sequence[SurveyedFile], config: ReadConfig) -> list[Log]:
    """Every file but the maps. A user's reader may go by a file's name."""
    atlas = Atlas((file.name, file) for file in sorted(files, key=lambda f: f.hash) if file.is_map)
    return [
        Log(
            file,
            tuple(sorted(atlas.for_log(file.name).values(), key=lambda m: m.name)),
            bool(config.readers),
        )
        for file in files
        if not file.is_map
    ]


def limited(logs: list[Log], limit: int, finder: Finder, config: ReadConfig) -> list[Log]:
    """Files in order of content hash, until `limit` scenes are listed on each side."""
    chosen, room = [], {False: limit, True: limit}
    for log in sorted(logs, key=lambda log: (log.file.hash, log.file.id)):
        if left := room[log.file.validation]:
            try:
                scenes = len(list_scenes(find_log(log, finder), config).spans)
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
    return _divide([log for _, log in sorted({log.key: log for log in logs}.items())], 255)
