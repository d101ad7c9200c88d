"""A Dask cluster on loopback."""

from contextlib import ExitStack, contextmanager

from support.commands import BIN, environment, wait_for
from support.servers import free_port, running


class Dask:
    """A scheduler on loopback and its workers, each a process that a test may kill."""

    def __init__(self, folder, stack, env):
        self.address = f"tcp://127.0.0.1:{free_port()}"
        self._folder = folder
        self._stack = stack
        self._env = env

    def _start(self, role, *words):
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        program = [BIN / "dask", role, *words, *local]
        options = {"cwd": self._folder, "env": environment(self._env)}
        return self._stack.enter_context(running(program, self._folder / role, **options))

    def start(self):
        self.scheduler = self._start("scheduler", f"--port={self.address.rpartition(':')[2]}")
        self.start_worker()

    def start_worker(self):
        self.worker = self._start("worker", self.address, "--nthreads=1", "--no-nanny")
        wait_for(lambda: "Registered" in (self._folder / "worker").read_text())


@contextmanager
def dask_cluster(folder, env):
    """A scheduler and one worker, with these additions to their environment."""
    with ExitStack() as stack:
        dask = Dask(folder, stack, env)
        dask.start()
        yield dask
