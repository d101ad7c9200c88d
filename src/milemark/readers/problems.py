"""How a reader says that input cannot be used, and the limits beyond which it is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from milemark.base.errors import MilemarkError
from milemark.ledger.reasons import Reason
from milemark.readers.text import escaped

MAX_SCENE_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 16 * 2**30  # of a gzip file
# A parser takes up to 250 bytes for each JSON value or XML node, however few the file spends on it.
MAX_NODES = 12_000_000
NODES_PER_BYTE = 10  # of the file as stored. Real ones have about one, once packed
FREE_NODES = 2_000_000  # that any file may have, however small
JSON_MARKS = b"{[,"  # every value but the outermost follows one of these
XML_MARKS = b"<=&"  # every tag, attribute and entity has one
MAX_FIELDS = 10_000_000  # protobuf fields at one level of a record
MAX_STATES = 2_000_000  # agents, or lights, times steps
MAX_LOG_ROWS = 30_000_000  # frames in a nuPlan log, or scenes in a file
MAX_MAP_POINTS = 20_000_000
MAX_LINKS = 1_000_000  # between the lanes of a scene
MAX_MAP_METRES = 20_000_000  # all polylines of a scene, end to end
MAX_DISTANCE = 100_000.0  # metres from the scene's origin
MAX_SPEED = 100_000.0  # m/s in a velocity; implausible speeds are for the filter to judge
MAX_SIZE = 100.0  # metres along a box
MAX_ANGLE = 1e6  # radians in a heading that was never wrapped


class BadInput(MilemarkError):
    """The error that a reader raises for a file or a scene that it cannot read.

    Args:
        reason: The ledger's reason, such as `Reason.MALFORMED`.
        detail: What is wrong, which `milemark explain` shows.
    """

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = escaped(detail)  # it may quote the file

    def __str__(self) -> str:
        return f"{self.detail} ({self.reason})"


@contextmanager
def parsing(what: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a parser's complaints into `malformed`."""
    try:
        yield
    except errors as error:
        raise malformed(f"{what}: {' '.join(str(error).split())}") from error


def malformed(detail: str) -> BadInput:
    return BadInput(Reason.MALFORMED, detail)


def check_limit(amount: float, limit: int, what: str) -> None:
    if amount > limit:
        raise BadInput(Reason.TOO_LARGE, f"it has {amount:,.0f} {what}; the limit is {limit:,}")


def check_nodes(text: bytes, marks: bytes, stored_bytes: int) -> None:
    """Refuse JSON or XML that would fill the memory if it were parsed, by counting its `marks`."""
    limit = min(max(NODES_PER_BYTE * stored_bytes, FREE_NODES), MAX_NODES)
    if len(text) > limit:
        what = f"values or elements in a file of {stored_bytes:,} bytes"
        check_limit(sum(map(text.count, marks)), limit, what)
