"""MLflow stores that are shared, moved, out of date or refused, and journals that get stuck."""

import re
import shlex
import shutil

import mlflow
import mlflow.experiments
import pytest
import sqlalchemy as sa
from alembic import command
from mlflow.store.db.utils import _get_alembic_config

from milemark import MilemarkError
from milemark.base.files import write_whole
from milemark.tracking import mlflow_runs, sql
from milemark.tracking.addresses import database_url, own_mlflow_uri
from milemark.tracking.publish import check_reachable, open_mlflow, publish
from milemark.tracking.records import Journal, Owner, StageRecord, Status, now
from support.commands import query

pytestmark = pytest.mark.xdist_group("stores")
MODEL = "milemark-policy"


def record_training(state, policy):
    """Leave the journal of a run that trained a policy file with this content."""
    journal = Journal.begin(state, "milemark", Owner(0, 0), {})
    write_whole(journal.artifacts("train") / "policy.safetensors", policy)
    record = StageRecord("train", 0, Status.FINISHED, now())
    record.summary.outputs = {"outputs/train/policy.safetensors": policy.decode()}
    journal.save_stage(record)
    run = journal.run()
    run.status, run.ended = Status.FINISHED, now()
    journal.save_run(run)
    return journal


def train(state, policy):
    record_training(state, policy)
    return publish(state)


def load(state, version, folder):
    with open_mlflow(state) as log:
        return log.registry.fetch(f"models:/{MODEL}{version}", folder).read_bytes()


def client_of(uri):
    return mlflow.MlflowClient(uri, uri)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The state folder of a workspace whose own store is new."""
    state = tmp_path_factory.mktemp("first") / ".milemark"
    with open_mlflow(state):
        return state


@pytest.fixture
def state(first, tmp_path):
    (state := tmp_path / "a/.milemark").mkdir(parents=True)
    shutil.copy(first / "mlflow.db", state)
    return state


@pytest.fixture
def shared(first, tmp_path, monkeypatch):
    uri = f"sqlite:///{shutil.copy(first / 'mlflow.db', tmp_path)}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return client_of(uri)


@pytest.mark.parametrize("deleted", [0, 1])
def test_two_workspaces_on_one_database_each_load_their_model_without_the_other(
    shared, tmp_path, deleted
):
    states = [tmp_path / name / "w/.milemark" for name in "ab"]
    assert [train(state, b"policy%d" % n) for n, state in enumerate(states)] == [True, True]
    kept = 1 - deleted
    assert load(states[kept], f"/{deleted + 1}", tmp_path) == b"policy%d" % deleted
    shutil.rmtree(states[deleted].parent)
    assert load(states[kept], f"/{kept + 1}", tmp_path) == b"policy%d" % kept
    with pytest.raises(MilemarkError, match="were deleted, or are on another machine"):
        load(states[kept], f"/{deleted + 1}", tmp_path)
    assert train(states[kept], b"later")
    assert not states[deleted].parent.exists()


def test_an_experiment_with_a_shared_place_keeps_everyones_models(shared, tmp_path):
    shared.create_experiment("milemark", str(tmp_path / "team"))
    assert train(tmp_path / "a/.milemark", b"of a")
    shutil.rmtree(tmp_path / "a")
    assert train(tmp_path / "b/.milemark", b"of b")
    assert load(tmp_path / "b/.milemark", "/1", tmp_path) == b"of a"
    assert {found.name for found in shared.search_experiments()} == {"Default", "milemark"}


def test_a_moved_workspace_keeps_its_versions_and_writes_nothing_to_its_old_place(state, tmp_path):
    assert all(train(state, policy) for policy in (b"one", b"two", b"three"))
    client = client_of(own_mlflow_uri(state))
    client.delete_model_version(MODEL, "1")
    client.set_registered_model_alias(MODEL, "champion", "2")
    moved = state.parent.rename(tmp_path / "b") / ".milemark"
    assert train(moved, b"four")
    assert not state.parent.exists()
    assert load(moved, "@champion", tmp_path) == b"two"
    found = client_of(own_mlflow_uri(moved)).search_model_versions(f"name = '{MODEL}'")
    hashes = {int(own.version): own.tags["hash.train/policy.safetensors"] for own in found}
    assert hashes == {2: "two", 3: "three", 4: "four"}
    for version in found:  # as MLflow's own loader finds them
        assert mlflow.artifacts.list_artifacts(f"{version.source}/data")


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_moved_workspace_lists_its_own_runs(tmp_path, monkeypatch, is_shared):
    def record(name):
        state = tmp_path / name / ".milemark"
        run = Journal.begin(state, "milemark", Owner(0, 0), {}).run()
        assert publish(state)
        return run.id

    if is_shared:
        monkeypatch.setenv("MILEMARK_DATABASE_URL", f"sqlite:///{tmp_path}/team.db")
    before, _ = record("a"), record("other")
    (tmp_path / "a").rename(tmp_path / "b")
    after, state = record("b"), tmp_path / "b/.milemark"
    with sql.transaction(database_url(state)) as connection:
        assert sql.recent_runs(connection, state, 9) == [after, before]
        assert sql.past_run(connection, f"{before} ").run["id"] == before


def test_a_store_of_an_older_mlflow_is_upgraded_with_its_content(state, tmp_path):
    assert train(state, b"one")
    command.downgrade(_get_alembic_config(own_mlflow_uri(state)), "-1")
    older = query(state.parent, "select * from alembic_version", "mlflow.db")
    assert train(state, b"two")
    assert query(state.parent, "select * from alembic_version", "mlflow.db") != older
    assert load(state, "/1", tmp_path) == b"one"


def test_a_store_of_a_newer_mlflow_is_left_as_it_is(state, capsys):
    with sa.create_engine(own_mlflow_uri(state)).begin() as connection:
        connection.exec_driver_sql("update alembic_version set version_num = 'future'")
    content = (state / "mlflow.db").read_bytes()
    assert not train(state, b"one")
    assert "a newer MLflow" in capsys.readouterr().err
    assert (state / "mlflow.db").read_bytes() == content


def test_a_deleted_experiment_is_restored_by_the_command_given_and_no_run_is_lost(
    state, tmp_path, capsys, monkeypatch
):
    assert train(state, b"one")
    client = client_of(own_mlflow_uri(state))
    client.delete_experiment(client.get_experiment_by_name("milemark").experiment_id)
    assert [train(state, b"two"), train(state, b"three")] == [False, False]
    assert query(state.parent, "select count(*) from runs") == [(3,)]
    said = re.search(r"restore it with: (.*)", capsys.readouterr().err)[1]
    setting, _mlflow, _experiments, *words = shlex.split(said)
    monkeypatch.setenv(*setting.split("="))
    mlflow.experiments.commands(words, standalone_mode=False)
    assert publish(state)
    assert [load(state, f"/{n}", tmp_path) for n in (2, 3)] == [b"two", b"three"]


def test_a_journal_that_mlflow_rejects_is_kept_and_holds_up_no_other(
    state, tmp_path, capsys, monkeypatch
):
    def write_stage(log, child, parent, record):
        if "one" in record.summary.outputs.values():
            raise mlflow.MlflowException("The server refuses it.")

    stuck = record_training(state, b"one")
    monkeypatch.setattr(mlflow_runs.MlflowLog, "_write_stage", write_stage)
    assert not train(state, b"two")
    assert str(stuck.folder) in capsys.readouterr().err
    assert load(state, "/2", tmp_path) == b"two"
    assert not train(state, b"three")
    assert [journal.folder.name[-1] for journal in Journal.all_in(state)] == ["1", "3"]


def test_a_bug_in_publishing_is_raised_and_holds_up_no_later_run(state, tmp_path, monkeypatch):
    buggy = record_training(state, b"one").run().id
    run_name = mlflow_runs.descriptions.run_name
    monkeypatch.setattr(
        mlflow_runs.descriptions,
        "run_name",
        lambda run, earlier: run_name(run, earlier) if run.id != buggy else 1 / 0,
    )
    with pytest.raises(ZeroDivisionError):
        publish(state)
    assert not train(state, b"two")
    assert load(state, "/1", tmp_path) == b"two"


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("databricks", "does not support Databricks"),
        ("databricks://team", "does not support Databricks"),
        ("file:///data/mlruns", "migrate-filestore"),
        ("./mlruns", "migrate-filestore"),
        ("postgres://host/mlflow", "postgres: is no kind of address"),
    ],
)
def test_other_kinds_of_address_are_refused_with_what_to_do(tmp_path, monkeypatch, address, cause):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    with pytest.raises(MilemarkError, match=f"{cause}.*Set MLFLOW_TRACKING_URI to"):
        check_reachable(tmp_path)
