import multiprocessing
import os
import signal
from functools import partial

import pytest

from milemark.base.code_watch import watching
from milemark.base.errors import MilemarkError, TransientError
from milemark.base.plugins import load_plugin
from milemark.execution import cluster
from milemark.execution.executor import Executor
from support.cluster import dask_cluster

pytestmark = pytest.mark.xdist_group("executor")
ONE_DEATH_FAILS_A_TASK = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}


def test_a_killed_worker_is_a_transient_error_and_leaves_no_other_behind(monkeypatch):
    monkeypatch.setenv("MILEMARK_WORKERS", "2")
    before = set(multiprocessing.active_children())
    with pytest.raises(TransientError, match="worker process died"), Executor(2) as workers:
        list(workers.map(signal.raise_signal, [signal.SIGCHLD, signal.SIGKILL]))
    assert set(multiprocessing.active_children()) <= before


def test_the_caller_works_meanwhile_only_beside_workers_that_have_tasks(monkeypatch):
    def tasks():
        for number in range(9):
            events.append("task")
            yield -number

    monkeypatch.setenv("MILEMARK_WORKERS", "2")
    for useful, before in ((2, [6]), (1, [])):
        events = []
        with Executor(useful) as workers:
            results = workers.map(abs, tasks(), partial(events.append, "meanwhile"))
            assert list(results) == list(range(9))
        assert [place for place, event in enumerate(events) if event == "meanwhile"] == before


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """A cluster with one worker. The last test that uses it kills it."""
    with dask_cluster(tmp_path_factory.mktemp("dask"), ONE_DEATH_FAILS_A_TASK) as dask:
        yield dask


def plugin_values(*paths):
    with Executor(1) as workers:
        return list(workers.map(partial(load_plugin, setting="a setting"), paths))


@pytest.fixture
def on_dask(dask, tmp_path, monkeypatch):
    monkeypatch.setenv("MILEMARK_DASK_SCHEDULER", dask.address)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plug.py").write_text("from part import VALUE\n")
    (tmp_path / "part.py").write_text("VALUE = 'old'\n")


def test_a_dask_worker_runs_the_code_as_it_is_when_the_stage_starts(on_dask, tmp_path):
    assert plugin_values("plug:VALUE") == ["old"]
    (tmp_path / "part.py").write_text("VALUE = 'edited'\n")
    assert plugin_values("plug:VALUE") == ["edited"]
    with pytest.raises(MilemarkError, match="plug:NOTHING, which cannot be loaded"):
        plugin_values("plug:NOTHING")


def test_a_dask_worker_with_other_code_than_the_stage_is_refused(on_dask, tmp_path):
    (tmp_path / "ours.py").write_text("VALUE = 'ours'\n")
    with (
        watching({"part": tmp_path / "ours.py"}, []),
        pytest.raises(MilemarkError, match="another version of part"),
    ):
        plugin_values("plug:VALUE")


def test_a_task_that_kills_its_workers_and_a_cluster_without_any_are_transient_errors(
    on_dask, dask, monkeypatch
):
    with Executor(1) as workers:
        with pytest.raises(TransientError, match="has died"):
            list(workers.map(partial(os.kill, dask.worker.pid), [signal.SIGKILL]))
        monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 1)
        with pytest.raises(TransientError, match="no worker for 1 s"):
            list(workers.map(abs, [-1]))
    dask.start_worker()


def test_a_scheduler_that_returns_gets_the_unfinished_tasks_and_one_that_hangs_is_transient(
    on_dask, dask, monkeypatch
):
    with Executor(1) as workers:
        results = workers.map(abs, range(0, -10, -1))
        first = next(results)
        dask.scheduler.kill()
        dask.worker.kill()
        dask.start()
        assert [first, *results] == list(range(10))
        dask.scheduler.send_signal(signal.SIGSTOP)
        monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.5)
        monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
        with pytest.raises(TransientError, match=f"{dask.address} cannot be used"):
            list(workers.map(abs, [-1]))
    dask.scheduler.kill()


def test_no_result_is_handed_on_after_a_data_file_has_changed(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("1")
    with watching({}, [table]), Executor(1) as workers:
        results = workers.map(lambda text: text and table.write_text(text), ["", "22"])
        next(results)
        with pytest.raises(MilemarkError, match=r"table\.csv changed while"):
            next(results)
