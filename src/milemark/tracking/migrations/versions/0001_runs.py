"""Runs, stage runs, counts, failures and hashes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _key(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in names]


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _of_stage(name: str, *columns: sa.Column[Any]) -> None:
    stage = sa.ForeignKeyConstraint(["run_id", "stage"], ["stage_runs.run_id", "stage_runs.stage"])
    op.create_table(name, *_key("run_id", "stage"), *columns, stage)


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.create_table(
        "runs",
        *_key("id"),
        *_required(sa.Text, "workspace", "launcher", "status"),
        *_required(time, "started"),
        sa.Column("ended", time),
        *_required(sa.JSON, "settings"),
        sa.Column("mlflow_run_id", sa.Text),
    )
    op.create_table(
        "stage_runs",
        *_key("run_id", "stage"),
        *_required(sa.Text, "status"),
        *_required(time, "started"),
        *_required(sa.Integer, "position"),
        sa.Column("made_by", sa.Text),
        *_required(sa.Double, "seconds"),
        *_required(sa.Text, "error"),
        *_required(sa.JSON, "settings", "metrics", "validity"),
        sa.Column("mlflow_run_id", sa.Text),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"]),
    )
    _of_stage("counts", *_key("unit", "outcome", "reason"), *_required(sa.BigInteger, "count"))
    number = sa.Column("number", sa.Integer, primary_key=True)
    _of_stage("failures", number, *_required(sa.Text, "unit", "item", "reason", "detail"))
    _of_stage("hashes", *_key("role", "path"), *_required(sa.Text, "hash"))
