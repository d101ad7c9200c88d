import fcntl
import threading
from types import SimpleNamespace

import pytest

from milemark.jit import cache


@pytest.fixture
def kernel(tmp_path):
    """A stand-in that another process is compiling, until `other` is closed."""
    calls = []
    with (tmp_path / "step.lock").open("w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        stats = SimpleNamespace(cache_path=str(tmp_path))
        yield SimpleNamespace(
            __name__="step", stats=stats, compile=calls.append, calls=calls, other=other
        )


def test_a_kernel_that_another_process_compiles_is_waited_for(kernel):
    waiter = threading.Thread(target=cache.entry_point, args=(kernel, 1.0))
    waiter.start()
    waiter.join(0.3)
    assert kernel.calls == []
    kernel.other.close()
    waiter.join(30)
    assert len(kernel.calls) == 1


def test_a_suspended_process_is_not_waited_for_without_end(kernel, monkeypatch):
    monkeypatch.setattr(cache, "PATIENCE", 0.1)
    cache.entry_point(kernel, 1.0)
    assert len(kernel.calls) == 1
