"""A reader for CSV files of tracks. Copy it into a workspace, and set cache.readers=[csv_reader].

Each `*.tracks.csv` is one scene, with the columns agent, step, x, y, heading and speed. It may be
as a spreadsheet saved it: with any separator and letter case, a title, or totals.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import milemark

ENCODING = "utf-8-sig"  # UTF-8, with or without a byte order mark
COLUMNS = ["agent", "step", "x", "y", "heading", "speed"]
HEADER = re.compile(r"^(?=.*\bagent\b)(?=.*\bstep\b).*$", re.IGNORECASE | re.MULTILINE)
TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)


def count(path: Path) -> int:
    return int(path.name.lower().endswith(".tracks.csv"))


def companions(path: Path) -> list[Path]:
    """Return the side files that `read` opens. With none, a change to one log rereads only it."""
    return []


def _text(path: Path) -> str:
    try:
        return unicodedata.normalize("NFKC", path.read_text(ENCODING))
    except UnicodeDecodeError as error:
        row = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"row {row} is not {ENCODING}: save it so, or change ENCODING") from None


def _rows(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yield each row of data: its number in the file, its agent, and its other COLUMNS."""
    header = HEADER.search(text)
    if not header:
        raise ValueError(f"no row names the columns {', '.join(COLUMNS)}")
    separator = max(",;\t|", key=header[0].count)
    table = csv.reader(
        io.StringIO(text[header.start() :]), delimiter=separator, skipinitialspace=True
    )
    first = text.count("\n", 0, header.start()) + 1
    names = [name.strip().lower() for name in next(table)]
    if missing := [name for name in COLUMNS if name not in names]:
        raise ValueError(f"row {first} lacks the columns {', '.join(missing)}")
    places = [names.index(name) for name in COLUMNS]
    for row, cells in enumerate(table, first + 1):
        agent, *values = (cells[place].strip() if place < len(cells) else "" for place in places)
        is_remark = not agent and not values[0].isdecimal()  # blank, or of units
        if is_remark or TOTAL.fullmatch(agent) or values[0].lower() == "step":
            continue
        if len(cells) <= max(places) or any(map(str.strip, cells[len(names) :])):
            raise ValueError(f"row {row} has {len(cells)} cells under {len(names)} columns")
        # Where commas do not separate the cells, they are decimal marks.
        yield row, agent, values if separator == "," else [v.replace(",", ".") for v in values]


def _number(cell: str, row: int, column: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-") or "nan")
    except ValueError:
        raise ValueError(f"row {row} has {cell!r} for {column}, which is no number") from None


def _states(path: Path) -> dict[tuple[str, int], list[float]]:
    """Return x, y, heading and speed, by agent and step."""
    states: dict[tuple[str, int], list[float]] = {}
    for row, agent, cells in _rows(_text(path)):
        step, *state = (
            _number(cell, row, name) for cell, name in zip(cells, COLUMNS[1:], strict=True)
        )
        if not agent:
            raise ValueError(f"row {row} names no agent")
        if not (step >= 0 and step.is_integer()):
            raise ValueError(f"row {row} has {cells[0]!r} for step, not a whole number from 0")
        earlier = states.setdefault((agent, int(step)), state)
        if earlier is not state and not np.array_equal(earlier, state, equal_nan=True):
            raise ValueError(f"row {row} differs from an earlier row of {agent} at step {step:.0f}")
    if not states:
        raise ValueError("it has no rows")
    return states


def read(path: Path, index: int) -> milemark.Scene:
    rows = _states(path)
    names, step = zip(*rows, strict=True)
    agents, agent = np.unique(names, return_inverse=True)
    states = np.zeros((len(agents), max(step) + 1, 4))
    states[agent, step] = list(rows.values())
    valid = np.zeros(states.shape[:2], bool)
    valid[agent, step] = True
    heading = states[..., 2]
    speed = states[..., 3]
    return milemark.build_scene(
        "",  # no id of its own, so it is named by its content
        position=states[..., :2],
        heading=heading,
        velocity=np.stack([speed * np.cos(heading), speed * np.sin(heading)], axis=-1),
        valid=valid,
        size=(4.5, 1.9),
        agent_ids=agents.tolist(),
        assumed_sizes=True,
    )
