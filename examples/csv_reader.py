"""A reader for CSV files of tracks. Copy it into a workspace, and set cache.readers=[csv_reader].

Each `*.tracks.csv` is one scene, with the columns agent, step, x, y, heading and speed. It may be
as a spreadsheet saved it: with any separator, encoding and letter case, a title, or totals.
"""

import io
import re
import unicodedata
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

import milemark

NUMBERS = ["step", "x", "y", "heading", "speed"]
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEADER = re.compile(r"^(?=.*\bagent\b)(?=.*\bstep\b).*$", re.IGNORECASE | re.MULTILINE)


def count(path: Path) -> int:
    return int(path.name.lower().endswith(".tracks.csv"))


def companions(path: Path) -> list[Path]:
    """Return the side files that `read` opens. With none, a change to one log rereads only it."""
    return []


def _table(path: Path) -> pd.DataFrame:
    decoded = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1).best()
    text = "\n".join(unicodedata.normalize("NFKC", str(decoded or "")).splitlines())
    header = HEADER.search(text)
    if not header:
        raise ValueError(f"no line names the columns agent, {', '.join(NUMBERS)}")
    separator = max(",;\t|", key=header[0].count)
    rows = io.StringIO(text[header.start() :].replace("\N{MINUS SIGN}", "-"))
    table = pd.read_csv(
        rows, sep=separator, dtype=str, na_filter=False, index_col=False, skipinitialspace=True
    )
    table.columns = table.columns.str.strip().str.lower()
    table = table[["agent", *NUMBERS]].apply(lambda column: column.str.strip())
    is_total = table["agent"].str.fullmatch(r"(grand |sub)?(totals?|sum):?", case=False)
    is_header = table["step"].str.lower() == "step"
    is_remark = (table["agent"] == "") & ~table["step"].str.isdecimal()  # blank, or of units
    table = table[~is_total & ~is_header & ~is_remark]
    if table.empty or (table["agent"] == "").any():
        raise ValueError("it has no rows, or a row that names no agent")
    for name in NUMBERS:
        # Where commas do not separate the cells, they are decimal marks.
        cells = table[name] if separator == "," else table[name].str.replace(",", ".")
        table[name] = cells.replace("", "nan").astype(float)
    if not ((table["step"] >= 0) & (table["step"] % 1 == 0)).all():
        raise ValueError("a step is not a whole number from 0")
    return table.astype({"step": int}).drop_duplicates()


def read(path: Path, index: int) -> milemark.Scene:
    table = _table(path)
    if table.duplicated(["agent", "step"]).any():
        raise ValueError("an agent has two different rows for one step")
    agent, agents = pd.factorize(table["agent"], sort=True)
    step = table["step"].to_numpy()
    states = np.zeros((len(agents), step.max() + 1, 4))
    states[agent, step] = table[["x", "y", "heading", "speed"]]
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
        agent_ids=list(agents),
        assumed_sizes=True,
    )
