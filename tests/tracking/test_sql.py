import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from milemark import MilemarkError
from milemark.tracking import schema, sql
from milemark.tracking.publish import check_reachable
from support.servers import PASSWORD, free_port, postgres


def assert_schema(url):
    with sql.transaction(url) as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_the_migrations_build_the_schema_that_the_code_uses(tmp_path):
    assert_schema(f"sqlite:///{tmp_path}/runs.db")
    with postgres("runs") as server:
        assert_schema(server + "runs")


@pytest.mark.parametrize(
    ("variable", "scheme"),
    [
        ("MILEMARK_DATABASE_URL", "postgresql"),
        ("MLFLOW_TRACKING_URI", "postgresql"),
        ("MLFLOW_TRACKING_URI", "http"),
    ],
)
def test_a_server_that_is_down_is_named_without_its_password(
    tmp_path, monkeypatch, variable, scheme
):
    port = free_port()
    monkeypatch.setenv(variable, f"{scheme}://me:{PASSWORD}@127.0.0.1:{port}/db")
    with pytest.raises(MilemarkError, match=rf"127\.0\.0\.1:{port}/db cannot be used") as caught:
        check_reachable(tmp_path)
    assert PASSWORD not in str(caught.value)
