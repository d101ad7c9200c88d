"""Run metadata in SQL: SQLite by default, or any database that MILEMARK_DATABASE_URL names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from milemark.base.errors import MilemarkError, ServiceError
from milemark.base.state import read_state, write_state
from milemark.ledger.reasons import Unit
from milemark.tracking import schema
from milemark.tracking.addresses import database_url, own_database_url
from milemark.tracking.records import RunRecord, StageRecord, Status, count_rows

CONNECT_SECONDS = 4
_OWN_RUNS_FILE, _REMEMBERED = "own_runs.json", 500
_MIGRATION_LOCK = 0x4D494C45

Fields = Mapping[Any, Any]


class NoSuchRun(MilemarkError):
    pass


class PastRun(NamedTuple):
    run: Fields
    stages: dict[str, Fields]
    counts: dict[str, dict[str, Any]]  # as `milemark ledger --json` has them
    hashes: dict[str, str]  # of outputs, by path


def _migrate(connection: sa.Connection) -> None:
    if sa.inspect(connection).has_table(schema.VERSION_TABLE):
        found = connection.scalar(
            sa.select(sa.column("version_num")).select_from(sa.table(schema.VERSION_TABLE))
        )
        if found == schema.REVISION:
            return
        if found and found > schema.REVISION:
            raise MilemarkError(f"The run database has schema {found}, from a newer Milemark.")
    from alembic import command, config  # slow, and needed once

    if connection.dialect.name == "postgresql":  # workspaces that share it may start together
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    elif connection.dialect.name == "sqlite":  # whose driver would commit each table by itself
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    settings = config.Config(attributes={"connection": connection})
    folder = Path(__file__).with_name("migrations")
    settings.set_main_option("script_location", str(folder).replace("%", "%%"))
    command.upgrade(settings, "head")


@contextmanager
def transaction(
    address: str, what: str = "The run database", *, migrate: bool = True
) -> Iterator[sa.Connection]:
    try:
        url = sa.make_url(address.replace("postgres://", "postgresql://", 1))
        options = (
            {"connect_timeout": CONNECT_SECONDS} if url.get_backend_name() == "postgresql" else {}
        )
        with sa.create_engine(
            url, connect_args=options, poolclass=sa.NullPool
        ).begin() as connection:
            if migrate:
                _migrate(connection)
            yield connection
    except (sa.exc.SQLAlchemyError, ModuleNotFoundError) as error:
        raise ServiceError(what, address, getattr(error, "orig", error)) from error


def _put(
    connection: sa.Connection, table: sa.Table, key: dict[str, str], values: dict[str, Any]
) -> None:
    if not connection.execute(table.update().filter_by(**key).values(values)).rowcount:
        connection.execute(table.insert().values(key | values))


def _maker(connection: sa.Connection, record: StageRecord) -> str | None:
    """Return the first run that did a skipped stage's work, by the hashes of its output."""
    table = schema.stage_runs.c
    hashes = schema.hashes.c
    outputs = record.summary.outputs
    same = (
        sa.select(table.run_id)
        .select_from(schema.stage_runs.join(schema.hashes))
        .where(
            table.stage == record.stage, table.status == Status.FINISHED, hashes.role == "output"
        )
        .where(sa.tuple_(hashes.path, hashes.hash).in_(list(outputs.items())))
        .group_by(table.run_id, table.started)
        .having(sa.func.count() == len(outputs))
    )
    return connection.scalar(same.order_by(table.started).limit(1))


def makers(connection: sa.Connection, run_id: str) -> dict[str, str]:
    table = schema.stage_runs.c
    query = sa.select(table.stage, table.made_by).where(
        table.run_id == run_id, table.made_by.is_not(None)
    )
    return {stage: maker for stage, maker in connection.execute(query)}  # noqa: C416


def _write_stage(connection: sa.Connection, run_id: str, record: StageRecord) -> None:
    key = {"run_id": run_id, "stage": record.stage}
    summary = record.summary
    values = {
        name: getattr(record, name)
        for name in ("status", "started", "seconds", "error", "position")
    }
    values["made_by"] = _maker(connection, record) if record.status is Status.UP_TO_DATE else None
    values |= {name: getattr(summary, name) for name in ("settings", "metrics", "validity")}
    _put(connection, schema.stage_runs, key, values)
    if record.status is Status.RUNNING:  # it is written again, and its details go in only once
        return
    paths = {"input": summary.inputs, "output": summary.outputs}
    details: dict[sa.Table, list[tuple[Any, ...]]] = {
        schema.counts: list(count_rows(summary)),
        schema.failures: [
            (i, f.unit, f.id, f.reason, f.detail) for i, f in enumerate(summary.failures)
        ],
        schema.hashes: [(role, *item) for role, hashes in paths.items() for item in hashes.items()],
    }
    for table, rows in details.items():
        if rows:
            names = table.columns.keys()[len(key) :]
            connection.execute(
                table.insert(), [key | dict(zip(names, row, strict=True)) for row in rows]
            )


def write_run(
    connection: sa.Connection, workspace: Path, run: RunRecord, stages: Mapping[str, StageRecord]
) -> None:
    """Bring the database up to the journal. Doing it twice changes nothing."""
    values = {name: getattr(run, name) for name in ("launcher", "status", "started", "ended")}
    _put(
        connection,
        schema.runs,
        {"id": run.id},
        values | {"workspace": str(workspace), "settings": run.params},
    )
    table = schema.stage_runs
    ended = sa.select(table.c.stage).where(
        table.c.run_id == run.id, table.c.status != Status.RUNNING
    )
    written = set(connection.scalars(ended))
    for record in stages.values():
        if record.stage not in written:
            _write_stage(connection, run.id, record)


def link_mlflow(
    connection: sa.Connection, run_id: str, parent: str, children: Mapping[str, str]
) -> None:
    connection.execute(schema.runs.update().filter_by(id=run_id).values(mlflow_run_id=parent))
    for stage, child in children.items():
        update = schema.stage_runs.update().filter_by(run_id=run_id, stage=stage)
        connection.execute(update.values(mlflow_run_id=child))


def remember_run(state: Path, run_id: str) -> None:
    """Note in a workspace that a run is its own, which still holds once it is moved or copied."""
    known = read_state(state / _OWN_RUNS_FILE, list[str])
    if run_id not in known:
        write_state(state / _OWN_RUNS_FILE, [*known, run_id][-_REMEMBERED:])


def _newest_first(state: Path | None, *columns: sa.Column[Any]) -> sa.Select[Any]:
    """Select a workspace's runs, or without one everyone's. Its own database holds no others."""
    runs = schema.runs.c
    query = sa.select(*columns).order_by(runs.started.desc())
    if state is None or database_url(state) == own_database_url(state):
        return query
    remembered = read_state(state / _OWN_RUNS_FILE, list[str])
    return query.where((runs.workspace == str(state.parent)) | runs.id.in_(remembered))


def recent_runs(connection: sa.Connection, state: Path | None, limit: int) -> list[str]:
    """Return the ids of a workspace's runs, or without one of everyone's, the newest first."""
    return list(connection.scalars(_newest_first(state, schema.runs.c.id).limit(limit)))


def earlier_settings(connection: sa.Connection, state: Path, run: RunRecord) -> Fields | None:
    """Return the settings of the workspace's last finished run before this one that did work."""
    runs = schema.runs.c
    did_work = (runs.status == Status.FINISHED) & runs.mlflow_run_id.is_not(None)
    query = _newest_first(state, runs.settings).where(did_work, runs.started < run.started)
    return connection.scalar(query.limit(1))


def past_run(connection: sa.Connection, name: str) -> PastRun:
    """Read the run whose id is `name`, or ends in it."""
    name = name.strip()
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
