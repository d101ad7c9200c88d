"""Scores: means over agents of their outcomes."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa

Scores = dict[str, float | None]


@dataclass
class _Mean:
    total: float = 0.0
    count: int = 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total += value
            self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


class Scoreboard:
    """Takes tables of OUTCOMES as they come."""

    def __init__(self) -> None:
        self._means: dict[tuple[str, str], dict[str, _Mean]] = defaultdict(
            lambda: defaultdict(_Mean)
        )

    def add(self, outcomes: pa.Table) -> None:
        for row in outcomes.to_pylist():
            success = row["outcome"] == "success"
            values = {
                "success": success,
                **{name: row[name] for name in ("goal", "collision", "offroad", "ade")},
                "ade_successful": row["ade"] if success else None,
            }
            for name, value in values.items():
                self._means[row["driver"], row["mode"]][name].add(value)

    def scores(self) -> dict[str, dict[str, Scores]]:
        """By driver and mode. A mean over no agent is None, never 0."""
        table: dict[str, dict[str, Scores]] = {}
        for (driver, mode), means in self._means.items():
            table.setdefault(driver, {})[mode] = {name: mean.value for name, mean in means.items()}
        return table
