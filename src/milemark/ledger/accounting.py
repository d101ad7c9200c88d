"""The ledger: a Parquet row for every item given to a stage, and the check that it adds up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from milemark.base.errors import MilemarkError
from milemark.base.tables import read_table, versioned
from milemark.ledger.reasons import Outcome, Reason, Unit

LEDGER_FILE = "ledger.parquet"
VERSION = 1
SCHEMA = versioned(
    VERSION,
    unit=pa.string(),
    id=pa.string(),
    parent=pa.string(),
    outcome=pa.string(),
    reason=pa.string(),
    detail=pa.string(),
    children=pa.int64(),
)
ROW_GROUP = 65_536
FAILURE_SAMPLE = 100
_UNITS = {unit.value: unit for unit in Unit}
_REASONS = {reason.value: reason for reason in Reason}


class BalanceError(MilemarkError):
    """Items went missing, or appeared, without a ledger row."""


class OwnReason(str):
    """A reason for a loss that a user's stage gives. Such a stage may have units of its own too."""

    outcome: Outcome

    @classmethod
    def of(cls, name: str, outcome: Outcome) -> Self:
        reason = cls(name)
        reason.outcome = outcome
        return reason


class Row(NamedTuple):
    """What became of one item. It was kept if there is no reason."""

    unit: str  # a `Unit`, but for a user's own
    id: str
    parent: str = ""
    reason: Reason | OwnReason | None = None
    detail: str = ""
    children: int = 0  # a file's scenes, a scene's tracks, a track's episodes, an episode's steps

    @property
    def outcome(self) -> Outcome:
        return self.reason.outcome if self.reason else Outcome.KEPT


@dataclass
class Count:
    """One unit's balance in one stage."""

    given: int = 0
    kept: int = 0
    lost: Counter[Any] = field(default_factory=Counter)

    def add(self, reason: Reason | OwnReason | None, amount: int) -> None:
        if reason is None:
            self.kept += amount
        elif amount:
            self.lost[reason] += amount

    def by_reason(self, outcome: Outcome) -> dict[str, int]:
        losses = sorted(self.lost.items(), key=lambda loss: (-loss[1], loss[0]))
        return {str(reason): n for reason, n in losses if reason.outcome is outcome}

    def as_json(self) -> dict[str, Any]:
        return {
            "in": self.given,
            "kept": self.kept,
            "dropped": self.by_reason(Outcome.DROPPED),
            "failed": self.by_reason(Outcome.FAILED),
        }


class Contents(NamedTuple):
    """What a stage's output holds, as found by opening it again."""

    ids: Mapping[Any, Sequence[str] | pa.ChunkedArray]
    steps: int | None = None


class Ledger:
    """Streams a stage's rows to a file and tallies them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.counts: dict[str, Count] = {}
        self.failures: list[Row] = []  # the first FAILURE_SAMPLE
        self.examples: dict[tuple[str, str], Row] = {}  # the first loss of each kind
        self._pending: list[Row] = []
        self._writer = pq.ParquetWriter(path, SCHEMA, compression="zstd")

    def expect(self, unit: str, amount: int) -> None:
        """Raise `in`, by the last stage's kept rows or a parent's children, never by outcomes."""
        self.counts.setdefault(unit, Count()).given += amount

    def add(self, row: Row) -> None:
        self.counts[row.unit].add(row.reason, 1)
        if row.unit is Unit.EPISODE:
            self.counts[Unit.STEP].add(row.reason, row.children)
        if row.reason:
            self.examples.setdefault((row.unit, row.reason), row)
            if row.reason.outcome is Outcome.FAILED and len(self.failures) < FAILURE_SAMPLE:
                self.failures.append(row)
        self._pending.append(row)
        if len(self._pending) >= ROW_GROUP:
            self._flush()

    def extend(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.add(row)

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def as_json(self) -> dict[str, dict[str, Any]]:
        return {str(unit): count.as_json() for unit, count in self.counts.items()}

    def describe_losses(self, unit: str) -> list[str]:
        """For error messages: an indented line per reason, most frequent first, with an example."""
        lines = []
        for reason, amount in self.counts[unit].lost.most_common():
            example = self.examples[unit, reason]
            lines.append(f"  {amount:,} {reason}, such as {example.id}: {example.detail}")
        return lines

    def _flush(self) -> None:
        if not self._pending:
            return
        unit, id_, parent, reason, detail, children = zip(*self._pending, strict=True)
        outcome = [row.outcome for row in self._pending]
        columns = [unit, id_, parent, outcome, reason, detail, children]
        self._writer.write_table(pa.table(columns, schema=SCHEMA))
        self._pending.clear()


def read_ledger(path: Path, columns: Sequence[str], filters: Sequence[Any]) -> pa.Table:
    """Some columns of the rows that match PyArrow `filters`."""
    return read_table(path, VERSION, columns=columns, filters=filters)


def kept_rows(path: Path, unit: str) -> pa.Table:
    """The `id` and `children` of a ledger's kept rows of one unit."""
    kept = [("unit", "=", str(unit)), ("outcome", "=", Outcome.KEPT.value)]
    return read_ledger(path, ["id", "children"], kept)


def _reason(name: str, outcome: str) -> Reason | OwnReason:
    known = _REASONS.get(name)
    return known if known and known.outcome == outcome else OwnReason.of(name, Outcome(outcome))


def read_rows(path: Path, filters: Sequence[Any]) -> list[Row]:
    """The rows that match PyArrow `filters`."""
    return [
        Row(
            _UNITS.get(row["unit"], row["unit"]),
            row["id"],
            row["parent"],
            _reason(row["reason"], row["outcome"]) if row["reason"] else None,
            row["detail"],
            row["children"],
        )
        for row in read_table(path, VERSION, filters=filters).to_pylist()
    ]


def total_children(rows: pa.Table) -> int:
    return int(pc.sum(rows["children"], min_count=0).as_py())


def audit(stage: str, counts: Mapping[str, Any], path: Path, contents: Contents) -> None:
    """Check that in = kept + dropped + failed, and that the output holds exactly the kept items."""
    for name, count in counts.items():
        dropped = sum(count["dropped"].values())
        failed = sum(count["failed"].values())
        if count["in"] != count["kept"] + dropped + failed:
            raise BalanceError(
                f"The counts of {stage} do not add up: {count['in']:,} {name}s came in, but it "
                f"kept {count['kept']:,}, dropped {dropped:,} and failed {failed:,}."
            )
        if name == Unit.STEP:
            if contents.steps != count["kept"]:
                raise BalanceError(
                    f"{stage} kept {count['kept']:,} steps, but its output holds {contents.steps}."
                )
            continue
        kept = kept_rows(path, name)["id"].combine_chunks()
        found = pa.table({"id": contents.ids[name]})["id"].cast(pa.string()).combine_chunks()
        if len(kept) != count["kept"] or not kept.sort().equals(found.sort()):
            missing = kept.filter(pc.invert(pc.is_in(kept, found)))
            which = f" It lacks {missing[0].as_py()}." if len(missing) else ""
            raise BalanceError(
                f"{stage} kept {count['kept']:,} {name}s and its ledger lists {len(kept):,}, "
                f"but its output holds {len(found):,} and they are not the same.{which}"
            )
