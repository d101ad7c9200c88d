import multiprocessing
import signal
from contextlib import ExitStack
from functools import partial

import pytest

from milemark.base.code_watch import watching
from milemark.base.errors import MilemarkError, TransientError
from milemark.base.plugins import load_plugin
from milemark.execution.executor import Executor
from support.commands import BIN, environment, wait_for
from support.servers import free_port, running


def test_a_killed_worker_is_a_transient_error_and_leaves_no_other_behind(monkeypatch):
    monkeypatch.setenv("MILEMARK_WORKERS", "2")
    before = set(multiprocessing.active_children())
    with pytest.raises(TransientError, match="worker process died"), Executor(2) as workers:
        list(workers.map(signal.raise_signal, [signal.SIGCHLD, signal.SIGKILL]))
    assert set(multiprocessing.active_children()) <= before


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """The address of a cluster with one worker."""
    folder = tmp_path_factory.mktemp("dask")
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:
        for role, *words in (["scheduler", f"--port={port}"], ["worker", address, "--nthreads=1"]):
            program = [BIN / "dask", role, *words, *local]
            stack.enter_context(running(program, folder / role, cwd=folder, env=environment()))
        wait_for(lambda: "Registered" in (folder / "worker").read_text())
        yield address


def plugin_values(*paths):
    with Executor(1) as workers:
        return list(workers.map(partial(load_plugin, setting="a setting"), paths))


@pytest.fixture
def on_dask(scheduler, tmp_path, monkeypatch):
    monkeypatch.setenv("MILEMARK_DASK_SCHEDULER", scheduler)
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


def test_no_result_is_handed_on_after_a_data_file_has_changed(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("1")
    with watching({}, [table]), Executor(1) as workers:
        results = workers.map(lambda text: text and table.write_text(text), ["", "22"])
        next(results)
        with pytest.raises(MilemarkError, match=r"table\.csv changed while"):
            next(results)
