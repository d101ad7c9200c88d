"""What became of one file, scene or track in the last run."""

from collections import Counter
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.cli.tables import table
from milemark.ledger.accounting import Row, read_rows
from milemark.ledger.reasons import Unit
from milemark.pipeline.surveyed import FILES_FILE, read_files, read_locations
from milemark.runner.runs import RunView

SHOWN_CHILDREN = 12  # beyond this, their counts by reason
SHOWN_EXAMPLES = 3
Found = dict[str, list[Row]]


def _find(view: RunView, column: str, values: set[str]) -> Found:
    """Return, by stage, the rows whose `column` holds one of these values."""
    files = {r.stage: view.ledger_file(r) for r in view.records if r.summary.counts}
    filters = [[(column, "=", value)] for value in values]
    return {
        s: read_rows(file, filters) if values and file.exists() else [] for s, file in files.items()
    }


def _file_ids(view: RunView, name: str) -> set[str]:
    """Return the ids of the files that a path on disk, or a bare file name, may mean."""
    survey = view.stages.get("survey")
    if not (survey and survey.has_output):
        return set()
    listing = view.output("survey", FILES_FILE)
    path = Path(name).expanduser().resolve()
    places = (
        p for p in read_locations(view.workspace.locations) if Path(p.path).name == Path(name).name
    )
    hashes = {place.hash for place in places if Path(place.path).resolve() == path}
    named = [f for f in read_files(listing) if Path(f.id).name.partition("~")[0] == Path(name).name]
    return {file.id for file in named if file.hash in hashes or name == Path(name).name}


def _verdict(row: Row) -> str:
    return f"{row.outcome} ({row.reason})" if row.reason else row.outcome


def _children(stage: str, rows: list[Row]) -> list[list[str]]:
    if len(rows) <= SHOWN_CHILDREN:
        return [[stage, f"  {row.unit} {row.id}", _verdict(row), row.detail] for row in rows]
    lines = []
    for verdict, amount in Counter(map(_verdict, rows)).most_common():
        first = [row for row in rows if _verdict(row) == verdict][:SHOWN_EXAMPLES]
        if amount == len(first):
            lines += _children(stage, first)
        else:
            examples = ", ".join(row.id for row in first)
            lines.append([stage, f"  {amount:,} {rows[0].unit}s", verdict, f"{examples}, ..."])
    return lines


def explain(view: RunView, name: str) -> list[str]:
    """List an item's rows and its children's, stage by stage; for a track also its scene's."""
    own = _find(view, "id", {name})
    if not any(own.values()):
        own = _find(view, "id", _file_ids(view, name))
    found = [row for rows in own.values() for row in rows]
    if not found and name != name.strip():  # as when it was pasted
        return explain(view, name.strip())
    if not found:
        raise MilemarkError(
            f"The last run's ledgers have no item {name!r}. A file goes by its path, a scene by "
            "its id, and a track by <scene>/<agent>."
        )
    children = _find(view, "parent", {row.id for row in found})
    scenes = _find(view, "id", {row.parent for row in found if row.unit is Unit.TRACK})
    lines = []
    for stage, record in view.stages.items():
        rows = [*scenes.get(stage, []), *own.get(stage, [])]
        lines += [[stage, f"{row.unit} {row.id}", _verdict(row), row.detail] for row in rows]
        lines += _children(stage, children.get(stage, []))
        if record is None:
            lines.append([stage, "", view.absence(stage), ""])
    return [line.rstrip() for line in table(lines, left=4)]
