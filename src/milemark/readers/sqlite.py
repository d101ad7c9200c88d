"""Reading SQLite files of a source without touching them."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from milemark.readers.problems import parsing

ERRORS = (sqlite3.DatabaseError, ValueError, TypeError)


@contextmanager
def read_only(path: Path, what: str) -> Iterator[sqlite3.Connection]:
    """`immutable` keeps SQLite from making lock and journal files beside the source.

    SQLite lets any column hold any type, so errors of conversion in the block are the file's.
    """
    with (
        parsing(what, *ERRORS),
        closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as database,
    ):
        yield database


def table_names(database: sqlite3.Connection) -> set[str]:
    return {
        name for (name,) in database.execute("select name from sqlite_master where type = 'table'")
    }
