"""The process in which a Dask worker does one stage's tasks.

A worker outlives edits to the code that it has imported. A new process for each stage imports the
code as it is now, just as a local worker does.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

from milemark.base.errors import MilemarkError, TransientError
from milemark.base.garbage import collect_seldom
from milemark.base.hashing import file_hash

PROCESSES_PER_THREAD = 2  # stages may share a cluster, and a killed one never ends its process


class StageContext(NamedTuple):
    id: str  # new for every stage that is run
    workspace: str
    module_hashes: dict[str, str]  # of the code that the stage's results will be kept under


class _TaskProcess:
    def __init__(self, context: StageContext) -> None:
        if not Path(context.workspace).is_dir():
            raise MilemarkError(
                f"A Dask worker cannot see {context.workspace}. The workspace must be on shared "
                "storage."
            )
        self.connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                cwd=context.workspace,
                env=os.environ | {"MILEMARK_WORKERS": "1"},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.connection.send(context.module_hashes)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()


_processes: dict[tuple[str, int], _TaskProcess] = {}  # by stage and thread, the oldest first


def _end(keys: list[tuple[str, int]]) -> None:
    for key in keys:
        if process := _processes.pop(key, None):
            process.end()


def end_processes(stage_id: str) -> None:
    _end([key for key in list(_processes) if key[0] == stage_id])


def run_task(context: StageContext, call: bytes) -> bytes:
    """On a worker: have the stage's process make a pickled call, and return its pickled outcome."""
    thread = threading.get_ident()
    key = (context.id, thread)
    if key not in _processes:
        _processes[key] = _TaskProcess(context)
        _end([other for other in list(_processes) if other[1] == thread][:-PROCESSES_PER_THREAD])
    connection = _processes[key].connection
    try:
        connection.send_bytes(call)
        return connection.recv_bytes()
    except (EOFError, OSError) as error:
        _end([key])
        raise TransientError("A Dask worker's process died, perhaps for lack of memory.") from error


def _check_modules(unchecked: dict[str, str]) -> None:
    for name in unchecked.keys() & sys.modules.keys():
        path = Path(sys.modules[name].__file__ or "")
        if file_hash(path) != unchecked[name]:
            raise MilemarkError(
                f"A Dask worker has another version of {name} than this run, in {path}."
            )
        del unchecked[name]


def _serve(connection: Connection) -> None:
    sys.path.append(str(Path.cwd()))  # for the user's plug-ins
    unchecked = connection.recv()
    while True:
        call = connection.recv_bytes()
        try:
            result = pickle.loads(call)()
            _check_modules(unchecked)
            outcome = pickle.dumps((result, None))
        except Exception as error:
            error.add_note(traceback.format_exc())
            outcome = pickle.dumps((None, error))
        connection.send_bytes(outcome)


if __name__ == "__main__":
    collect_seldom()
    with suppress(EOFError, ConnectionError):  # the worker has gone
        _serve(Connection(int(sys.argv[1])))
