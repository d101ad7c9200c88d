import multiprocessing
import signal

import pytest

from milemark.base.errors import TransientError
from milemark.execution.executor import Executor


def test_a_killed_worker_is_a_passing_fault_and_leaves_no_other_behind(monkeypatch):
    monkeypatch.setenv("MILEMARK_WORKERS", "2")
    before = set(multiprocessing.active_children())
    with pytest.raises(TransientError, match="worker process died"), Executor(2) as workers:
        list(workers.map(signal.raise_signal, [signal.SIGCHLD, signal.SIGKILL]))
    assert set(multiprocessing.active_children()) <= before
