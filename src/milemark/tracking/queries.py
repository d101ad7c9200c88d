"""Reading past runs back from SQL."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from milemark.base.errors import MilemarkError
from milemark.ledger.reasons import Unit
from milemark.tracking import schema

Fields = Mapping[Any, Any]


class NoSuchRun(MilemarkError):
    pass


class PastRun(NamedTuple):
    run: Fields
    stages: dict[str, Fields]
    counts: dict[str, dict[str, Any]]  # as `milemark ledger --json` has them
    hashes: dict[str, str]  # of outputs, by path


def recent_runs(connection: sa.Connection, workspace: str | None, limit: int) -> list[str]:
    """Return the ids of a workspace's runs, or without one of everyone's, the newest first."""
    runs = schema.runs.c
    query = sa.select(runs.id).order_by(runs.started.desc()).limit(limit)
    return list(
        connection.scalars(query.where(runs.workspace == workspace) if workspace else query)
    )


def past_run(connection: sa.Connection, name: str) -> PastRun:
    """Read the run whose id is `name`, or ends in it."""
    named = sa.select(schema.runs).where(schema.runs.c.id.endswith(name, autoescape=True)).limit(2)
    found = connection.execute(named).mappings().all()
    if not found:
        raise NoSuchRun(f"No run ends in {name!r}. `milemark runs` lists them.")
    if len(found) > 1:
        raise MilemarkError(f"Several runs end in {name!r}. `milemark runs` lists them.")

    def rows(table: sa.Table, *order: str) -> list[Fields]:
        return list(
            connection.execute(
                sa.select(table).filter_by(run_id=found[0]["id"]).order_by(*order)
            ).mappings()
        )

    stages = {row["stage"]: row for row in rows(schema.stage_runs, "position")}
    counts: dict[str, dict[str, Any]] = {stage: {} for stage in stages}
    for row in sorted(
        rows(schema.counts),
        key=lambda row: ([*Unit, row["unit"]].index(row["unit"]), -row["count"], row["reason"]),
    ):
        count = counts[row["stage"]].setdefault(
            row["unit"], {"in": 0, "kept": 0, "dropped": {}, "failed": {}}
        )
        if row["reason"]:
            count[row["outcome"]][row["reason"]] = row["count"]
        else:
            count[row["outcome"]] = row["count"]
    hashes = {row["path"]: row["hash"] for row in rows(schema.hashes) if row["role"] == "output"}
    return PastRun(found[0], stages, counts, hashes)
