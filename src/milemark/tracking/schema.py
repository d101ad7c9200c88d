"""The SQL tables as they are now. `migrations/` brings a database to this state."""

import sqlalchemy as sa

REVISION = "0001"
VERSION_TABLE = "milemark_version"  # not Alembic's default, which MLflow and Prefect also use

metadata = sa.MetaData()


def _of_stage(name: str, *columns: sa.Column) -> sa.Table:  # type: ignore[type-arg]
    return sa.Table(
        name,
        metadata,
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("stage", sa.Text, primary_key=True),
        *columns,
        sa.ForeignKeyConstraint(["run_id", "stage"], ["stage_runs.run_id", "stage_runs.stage"]),
    )


runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("workspace", sa.Text, nullable=False),
    sa.Column("launcher", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("started", sa.DateTime(timezone=True), nullable=False),
    sa.Column("ended", sa.DateTime(timezone=True)),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("mlflow_run_id", sa.Text),
)
stage_runs = sa.Table(
    "stage_runs",
    metadata,
    sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("stage", sa.Text, primary_key=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("started", sa.DateTime(timezone=True), nullable=False),
    sa.Column("position", sa.Integer, nullable=False),  # in the graph
    sa.Column("made_by", sa.Text),  # if it was up to date: the run that did the work, where known
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("error", sa.Text, nullable=False),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("metrics", sa.JSON, nullable=False),
    sa.Column("validity", sa.JSON, nullable=False),
    sa.Column("mlflow_run_id", sa.Text),
)
counts = _of_stage(
    "counts",
    sa.Column("unit", sa.Text, primary_key=True),
    sa.Column("outcome", sa.Text, primary_key=True),  # in, kept, dropped or failed
    sa.Column("reason", sa.Text, primary_key=True),  # empty for in and kept
    sa.Column("count", sa.BigInteger, nullable=False),
)
failures = _of_stage(
    "failures",
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("unit", sa.Text, nullable=False),
    sa.Column("item", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
)
hashes = _of_stage(
    "hashes",
    sa.Column("role", sa.Text, primary_key=True),  # input or output
    sa.Column("path", sa.Text, primary_key=True),
    sa.Column("hash", sa.Text, nullable=False),
)
