"""What a stage is handed to write into, and what it may complain of."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TypeVar

from milemark.errors import MilemarkError
from milemark.ledger import LEDGER_FILE, Contents, Ledger, audit
from milemark.reasons import Unit
from milemark.validity import Validity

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
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)

    @classmethod
    def create(cls, stage: str, folder: Path) -> "Output":
        folder.mkdir(parents=True)
        return cls(stage, folder, Ledger(folder / LEDGER_FILE))

    @contextmanager
    def audited(self, reopen: Reopen) -> Iterator["Output"]:
        """Close the ledger whatever happens, and check it against the output if all went well."""
        try:
            yield self
        finally:
            self.ledger.close()
        audit(self.stage, self.ledger.as_json(), self.ledger.path, reopen(self.folder))

    def nothing_left(self, unit: Unit, advice: str) -> MilemarkError:
        given = self.ledger.counts[unit].given
        lines = [f"{self.stage} kept 0 of {given:,} {unit}s.", *self.ledger.describe_losses(unit)]
        return MilemarkError("\n".join([*lines, advice]))


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
