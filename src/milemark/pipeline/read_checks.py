"""Whether a cache stage has read enough of its sources to go on. All templates share the rules."""

from collections.abc import Iterable
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.ledger.accounting import Count, read_rows
from milemark.ledger.reasons import Outcome, Unit
from milemark.pipeline.output import Output, check_failed_share
from milemark.pipeline.surveyed import SurveyedFile


def _failed(count: Count) -> int:
    return sum(count.by_reason(Outcome.FAILED).values())


def check_enough_read(
    out: Output,
    unit: Unit,
    survey_ledger: Path,
    max_failed_share: float,
    advice: str,
    ruined_files: int = 0,
) -> None:
    """Stop if no item of `unit` is kept, or if too many items or too many files have failed.

    Files have a share of their own, since nobody knows how many items an unreadable one holds.
    `ruined_files` are those that the ledger has kept, but whose every item failed. `advice` says
    what can be read.
    """
    files = out.ledger.counts[Unit.FILE]
    items = out.ledger.counts[unit]
    unopened = read_rows(survey_ledger, [("outcome", "=", Outcome.FAILED.value)])
    losses = [*out.ledger.describe_losses(Unit.FILE), *out.ledger.describe_losses(unit)]
    if unopened:
        first = unopened[0]
        losses.append(f"  {len(unopened):,} {first.reason}, such as {first.id}: {first.detail}")
    if not items.kept:
        summary = f"cache found no usable {unit} in {files.given + len(unopened):,} files."
        raise MilemarkError("\n".join([summary, *losses, advice]))

    failed_files = len(unopened) + _failed(files)
    failed_items = failed_files + _failed(items)  # a file holds at least one
    shares = [
        (failed_items, items.kept + failed_items, f"{unit}s"),
        (failed_files + ruined_files, files.kept + failed_files, "files"),
    ]
    for failed, total, units in shares:
        check_failed_share("read", failed, total, units, losses, max_failed_share)


def check_validation_read(files: Iterable[SurveyedFile], unit: Unit, any_kept: bool) -> None:
    """Stop if there are validation sources, and no item of `unit` was kept from them."""
    if not any_kept and any(file.validation for file in files):
        raise MilemarkError(
            f"The validation sources hold no usable {unit}. `milemark ledger` says why."
        )
