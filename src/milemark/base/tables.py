"""Parquet tables that carry a format version."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.errors import MilemarkError
from milemark.base.versions import Migrations, upgrade

_VERSION_KEY = b"milemark.version"


def versioned(version: int, /, **columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items(), metadata={_VERSION_KEY: str(version)})


def write_table(path: Path, table: pa.Table) -> None:
    pq.write_table(table, path, compression="zstd")


def read_table(
    path: Path,
    version: int,
    migrations: Migrations[pa.Table] | None = None,
    *,
    columns: Sequence[str] | None = None,
    filters: Any = None,
) -> pa.Table:
    """Read a table in this format version, migrating an older one.

    `columns` and `filters` are PyArrow's, and refer to the table as it is in `version`.
    """
    try:
        found = int((pq.read_schema(path).metadata or {}).get(_VERSION_KEY, 0))
        if found == version and filters is None:  # read_table would import pandas
            with pq.ParquetFile(path) as file:
                return file.read(columns)
        if found == version:
            return pq.read_table(path, partitioning=None, columns=columns, filters=filters)
        stored = pq.read_table(path, partitioning=None)
    except (pa.ArrowInvalid, OSError) as error:
        raise MilemarkError(f"{path} is missing or damaged: {error}") from error
    table = upgrade(path, stored, found, version, migrations or {})
    if filters is not None:
        table = table.filter(pq.filters_to_expression(filters))
    if columns is not None:
        table = table.select(columns)
    return table.replace_schema_metadata({_VERSION_KEY: str(version)})
