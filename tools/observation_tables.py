"""Write each observation group's columns into docs/observations.md, from their declaration."""

import re
from pathlib import Path

from milemark.sim.config import SimConfig, Task
from milemark.sim.observation import Column, observation_groups

PAGE = Path(__file__).parents[1] / "docs" / "observations.md"
# A marker such as `<!-- route task: ego -->`, and the table that follows it, if there is one.
TABLE = re.compile(r"^(<!-- (route|goal) task: (\w+) -->)\n(?:\n(?:\|.*\n)+)?", re.MULTILINE)


def row(index: int, column: Column) -> str:
    formula = column.formula or ("q" if column.scale == 1 else f"q / {column.scale:g}")
    return f"| {index} | `{column.name}` | {column.meaning} | {column.unit} | `{formula}` |"


def table(task: Task, group: str) -> str:
    columns = observation_groups(SimConfig(task=task))[group].columns
    heading = ["| Index | Name | Quantity `q` | Unit | Stored as |", "|---|---|---|---|---|"]
    return "\n".join([*heading, *(row(index, column) for index, column in enumerate(columns))])


def with_tables(page: str) -> str:
    """Return the page with an up-to-date table after each marker."""

    def marker_and_table(found: re.Match[str]) -> str:
        return f"{found[1]}\n\n{table('route' if found[2] == 'route' else 'goal', found[3])}\n"

    return TABLE.sub(marker_and_table, page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
