"""What a stage leaves in its run's journal for MLflow, since a later run may replace its output."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from milemark.base.files import write_whole

ARTIFACTS = ("policy.safetensors", "report.html", "scores.json", "agents.parquet", "*.png", "*.svg")
LOST_FILE = "lost.csv"
MOST_LOST = 100_000  # rows of dropped items, and as many of failed ones
_COLUMNS = ["unit", "id", "outcome", "reason", "detail"]
# The start of a formula; or all of a number, a date or a time, such as the id 12e45 or 0012.
_NOT_TEXT = r"^(\s*[=+\-@]|[\t\r']|\s*[0-9.][0-9.,:/eE+\- ]*$)"


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before each value that a spreadsheet would run, or read as a number."""
    return pc.replace_substring_regex(column.cast(pa.string()), _NOT_TEXT, r"'\0")


def _lost_rows(ledger: Path) -> bytes:
    """Return the first rows of failed items, and then of dropped ones, as CSV."""
    sink = pa.BufferOutputStream()
    with pq.ParquetFile(ledger) as file:
        empty = pa.Table.from_batches([], file.schema_arrow).select(_COLUMNS)
        found = dict.fromkeys(("failed", "dropped"), empty)
        for batch in file.iter_batches(columns=_COLUMNS):
            for outcome, rows in found.items():
                if len(rows) < MOST_LOST:
                    # A Python value in a comparison would have PyArrow import pandas.
                    more = pa.table(batch.filter(pc.starts_with(batch["outcome"], outcome)))
                    found[outcome] = pa.concat_tables([rows, more]).slice(0, MOST_LOST)
    lost = pa.concat_tables(found.values())
    pyarrow.csv.write_csv(pa.table(list(map(_as_text, lost.columns)), _COLUMNS), sink)
    return sink.getvalue().to_pybytes()


def keep_artifacts(output: Path, ledger: Path, folder: Path) -> None:
    """Copy a stage's ARTIFACTS from its `output` to `folder`, and list what its ledger lost."""
    for file in (file for pattern in ARTIFACTS for file in output.glob(pattern)):
        write_whole(folder / file.name, file.read_bytes())
    write_whole(folder / LOST_FILE, _lost_rows(ledger))
