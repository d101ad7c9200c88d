"""A picture of where in an exam family's parameters a driver fails: a cell for each case."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from milemark.viz.labels import OUTCOME_WORDS
from milemark.viz.pictures import BACKGROUND, FAILED

CELL_WIDTH, CELL_HEIGHT, LINE, MARGIN = 124, 40, 22, 20  # pixels
INK, FAINT = "#1f2328", "#59636e"
PASSED, NOT_COUNTED, OTHER_FAILURE = "#cfe3f7", "#e6e8eb", "#f2c14e"
CONTACTS = ("collision", "offroad")
UNITS = {
    **dict.fromkeys(("speed", "other", "slower"), "km/h"),
    **dict.fromkeys(("headway", "ttc", "gap"), "s"),
    **dict.fromkeys(("offset", "radius", "clearance", "length", "intrusion"), "m"),
    **dict.fromkeys(("overlap", "impact"), "%"),
    "braking": "m/s2",
    "lateral": "m/s",
}

Row = Mapping[str, Any]


def _look(row: Row) -> tuple[str, str, str]:
    """Return a cell's words, their colour and its own."""
    if not row["passable"]:
        return "not counted", FAINT, NOT_COUNTED
    if row["outcome"] == "success":
        return "passed", INK, PASSED
    words = OUTCOME_WORDS[row["outcome"]]
    return (words, "white", FAILED) if row["outcome"] in CONTACTS else (words, INK, OTHER_FAILURE)


def _axis(rows: Sequence[Row], names: Sequence[str]) -> list[tuple[str, ...]]:
    """Return each row's labels for some of its parameters."""
    return [
        tuple(f"{name} {row['parameters'][name]} {UNITS.get(name, '')}".strip() for name in names)
        for row in rows
    ]


def draw_family(path: Path, title: str, summary: str, rows: Sequence[Row]) -> None:
    """Write a PNG. The first half of the parameters go down, and the others across."""
    names = list(rows[0]["parameters"])
    down, across = _axis(rows, names[: len(names) // 2]), _axis(rows, names[len(names) // 2 :])
    lines, columns = list(dict.fromkeys(down)), list(dict.fromkeys(across))
    font, large = ImageFont.load_default(13), ImageFont.load_default(18)
    counted = [row for row in rows if row["passable"]]
    passed = sum(row["outcome"] == "success" for row in counted)
    title += f": {passed} of {len(counted)} passed"
    left = MARGIN + 10 + max(round(font.getlength(", ".join(labels))) for labels in lines)
    cell = max(CELL_WIDTH, *(14 + round(font.getlength(text)) for c in columns for text in c))
    width = max(left + cell * len(columns), MARGIN + round(large.getlength(title))) + MARGIN
    caption = textwrap.wrap(summary.replace("`", ""), (width - 2 * MARGIN) // 7)
    top = MARGIN + LINE * (2 + len(caption) + len(columns[0]))
    image = Image.new("RGB", (width, top + CELL_HEIGHT * len(lines) + MARGIN), BACKGROUND)
    draw = ImageDraw.Draw(image)
    draw.text((MARGIN, MARGIN), title, INK, large)
    draw.text((MARGIN, MARGIN + 1.3 * LINE), "\n".join(caption), FAINT, font)
    for k, labels in enumerate(columns):
        place = (left + (k + 0.5) * cell, top - 8)
        draw.text(place, "\n".join(labels), INK, font, "md", align="center")
    for k, labels in enumerate(lines):
        draw.text((left - 10, top + (k + 0.5) * CELL_HEIGHT), ", ".join(labels), INK, font, "rm")
    for row, line, column in zip(rows, down, across, strict=True):
        x, y = left + cell * columns.index(column), top + CELL_HEIGHT * lines.index(line)
        words, ink, colour = _look(row)
        draw.rectangle((x + 1, y + 1, x + cell - 2, y + CELL_HEIGHT - 2), colour)
        draw.text((x + cell / 2, y + CELL_HEIGHT / 2), words, ink, font, "mm")
    image.save(path)
