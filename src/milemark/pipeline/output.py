"""What a stage is handed to write into, and what it may complain of."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from milemark.base.errors import MilemarkError
from milemark.ledger.accounting import LEDGER_FILE, Contents, Ledger, audit
from milemark.ledger.validity import Validity, flatten

Item = TypeVar("Item")
Reopen = Callable[[Path], Contents]


@dataclass
class Output:
    stage: str
    folder: Path
    ledger: Ledger
    validity: Validity = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # shown under the funnel
    headlines: tuple[str, ...] = ()  # the metrics that DVC shows; all, if empty
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    on_curves: Callable[[], None] = lambda: None  # called when they have grown

    @classmethod
    def create(cls, stage: str, folder: Path) -> "Output":
        folder.mkdir(parents=True)
        return cls(stage, folder, Ledger(folder / LEDGER_FILE))

    def report_curves(self, curves: dict[str, list[tuple[int, float]]]) -> None:
        """Set the curves so far. They are tracked even if the stage then fails."""
        self.curves = curves
        self.on_curves()

    @contextmanager
    def audited(self, reopen: Reopen) -> Iterator["Output"]:
        """Close the ledger whatever happens, and check it against the output if all went well."""
        try:
            yield self
        finally:
            self.ledger.close()
        audit(self.stage, self.ledger.as_json(), self.ledger.path, reopen(self.folder))

    def account(self) -> dict[str, Any]:
        """Return the counts, failures, notes and statistics that describe the stage's data.

        It holds no hash or setting, so the report is made again only when the data changes.
        """
        failures = [
            {"unit": r.unit, "id": r.id, "reason": str(r.reason), "detail": r.detail}
            for r in self.ledger.failures
        ]
        figures = {"validity": flatten(self.validity), "curves": self.curves}
        return {
            "counts": self.ledger.as_json(),
            "failures": failures,
            "notes": self.notes,
        } | figures

    def nothing_left(self, unit: str, advice: str) -> MilemarkError:
        given = self.ledger.counts[unit].given
        lines = [f"{self.stage} kept 0 of {given:,} {unit}s.", *self.ledger.describe_losses(unit)]
        return MilemarkError("\n".join([*lines, advice]))


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def check_failed_share(
    doing: str, failed: int, total: int, units: str, losses: list[str], limit: float
) -> None:
    if failed > 1 and failed / total > limit:
        summary = (
            f"cache could not {doing} {failed:,} of {total:,} {units}: a share of "
            f"{failed / total:.3f}, and cache.max_failed_share is {limit:g}."
        )
        advice = (
            "Mend the cause, or go on without them: milemark run --set cache.max_failed_share=1"
        )
        raise MilemarkError("\n".join([summary, *losses, advice]))
