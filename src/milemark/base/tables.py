"""Parquet tables that carry a format version."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.errors import MilemarkError, check_version

_VERSION_KEY = b"milemark.version"


def versioned(version: int, /, **columns: pa.DataType) -> pa.Schema:
    return pa.schema(columns.items(), metadata={_VERSION_KEY: str(version)})


def write_table(path: Path, table: pa.Table) -> None:
    pq.write_table(table, path, compression="zstd")


def require_file(path: Path, stage: str) -> Path:
    if not path.exists():
        raise MilemarkError(f"There is no {path}. Make it with: milemark run --until {stage}")
    return path


def read_table(path: Path, version: int, **selection: Any) -> pa.Table:
    """Read a table of this format version. `selection` holds PyArrow's `columns` and `filters`."""
    try:
        table = pq.read_table(path, partitioning=None, **selection)
    except (pa.ArrowInvalid, OSError) as error:
        raise MilemarkError(f"{path} is missing or damaged: {error}") from error
    check_version(path, int((table.schema.metadata or {}).get(_VERSION_KEY, 0)), version)
    return table
