"""`milemark up`: a Prefect server, a worker and the MLflow UI for one workspace, on loopback."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from milemark.base.errors import MilemarkError, without_passwords
from milemark.base.state import read_state, write_state
from milemark.runner.processes import is_alive, path_with_our_python, this_process
from milemark.runner.reaper import Reaper
from milemark.store.workspace import Workspace
from milemark.tracking.addresses import OFFLINE, UI_VARIABLE, mlflow_uri
from milemark.tracking.publish import check_reachable
from milemark.tracking.records import Owner

HOST = "127.0.0.1"
SERVE = "milemark.runner.serve"
POOL = "milemark"
_SERVED_FILE = "up.json"
START_SECONDS = 180
MAX_RESTARTS = 3  # of each service


def _require_free(port: int, option: str) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except (OSError, OverflowError) as error:
            raise MilemarkError(
                f"Port {port} is busy or not allowed. Choose another with {option}."
            ) from error


def _answers(url: str) -> bool:
    with (
        suppress(OSError),
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=2),
    ):
        return True
    return False


class _Served(msgspec.Struct):
    """MLflow's UI, as a `milemark up` serves it."""

    owner: Owner
    store: str
    ui: str


def served_mlflow(workspace: Workspace) -> str:
    """Return where a running `milemark up` shows this workspace's MLflow store, or ""."""
    store = without_passwords(mlflow_uri(workspace.state))
    served = read_state(workspace.state / _SERVED_FILE, list[_Served])
    return next((own.ui for own in served if own.store == store and is_alive(own.owner)), "")


class Services:
    def __init__(self, workspace: Workspace, environment: dict[str, str], reaper: Reaper) -> None:
        self._workspace = workspace
        self._environment = environment
        self._reaper = reaper
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._restarts: Counter[str] = Counter()

    def start(self, name: str, program: str, *arguments: str) -> "subprocess.Popen[bytes]":
        log = self._log(name)
        log.parent.mkdir(exist_ok=True)
        log.write_text("")
        return self._spawn(name, [sys.executable, "-P", "-m", program, *arguments])

    def _spawn(self, name: str, words: Any) -> "subprocess.Popen[bytes]":
        with self._log(name).open("a") as file:
            process = subprocess.Popen(
                words,
                cwd=self._workspace.root,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,  # Ctrl-C comes to us alone, and they are stopped in order
            )
        self._reaper.add(name, process.pid)
        self._running[name] = process
        return process

    def run(self, name: str, program: str, *arguments: str) -> None:
        if self.start(name, program, *arguments).wait():
            self.check()
        del self._running[name]

    def check(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise MilemarkError(self._last_words(name))

    def restart_stopped(self) -> list[str]:
        """Start each service that has stopped again, and return a line for it."""
        lines = []
        for name, process in list(self._running.items()):
            if process.poll() is None:
                continue
            if self._restarts[name] == MAX_RESTARTS:
                raise MilemarkError(self._last_words(name))
            self._restarts[name] += 1
            lines.append(f"{name} stopped, and is started again (see {self._log(name)})")
            with suppress(ProcessLookupError):  # its children could hold its port
                os.killpg(process.pid, signal.SIGTERM)
            self._spawn(name, process.args)
        return lines

    def _last_words(self, name: str) -> str:
        last = "".join(self._log(name).read_text(errors="replace").strip().splitlines()[-1:])
        return without_passwords(f"{name} stopped: {last} (see {self._log(name)})")

    def wait_for(self, url: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(url):
            self.check()
            if time.monotonic() > deadline:
                raise MilemarkError(
                    f"{url} did not answer in {START_SECONDS} s. See {self._log('').parent}."
                )
            time.sleep(0.2)

    def _log(self, name: str) -> Path:
        return self._workspace.state / "logs" / f"{name}.log"


@contextmanager
def up(
    workspace: Workspace, prefect_port: int, mlflow_port: int
) -> Iterator[tuple[Services, list[str]]]:
    """Start the services and register the deployments. Yield them, with lines for the user."""
    store = mlflow_uri(workspace.state)
    prefect = f"http://{HOST}:{prefect_port}"
    ui = store if store.startswith("http") else f"http://{HOST}:{mlflow_port}"
    _require_free(prefect_port, "--prefect-port")
    if ui != store:
        _require_free(mlflow_port, "--mlflow-port")
    environment = (
        {"PREFECT_HOME": str(workspace.state / "prefect"), "PREFECT_WORKER_QUERY_SECONDS": "1"}
        | os.environ
        | OFFLINE
    )
    environment |= {
        "PATH": path_with_our_python(),
        "PREFECT_API_URL": f"{prefect}/api",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{prefect},http://localhost:{prefect_port}",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",  # a sign-up form covers the page
        "PREFECT_UI_STATIC_DIRECTORY": str(workspace.state / "prefect" / "ui"),
        "MLFLOW_BACKEND_STORE_URI": store,
        UI_VARIABLE: without_passwords(ui),
    }
    with ExitStack() as stack:
        stack.enter_context(workspace.lock("up"))
        services = Services(workspace, environment, stack.enter_context(closing(Reaper())))
        check_reachable(workspace.state)
        services.start("prefect", SERVE, "prefect", f"--port={prefect_port}")
        if ui != store:
            from milemark.tracking.mlflow_runs import MlflowLog

            MlflowLog(workspace.state)  # two processes that both create the store would crash
            artifacts = f"--artifacts={workspace.state / 'mlartifacts'}"
            services.start("mlflow", SERVE, "mlflow", f"--port={mlflow_port}", artifacts)
        services.wait_for(f"{prefect}/api/health")
        services.start("worker", "prefect", "worker", "start", "--pool", POOL, "--type", "process")
        services.wait_for(f"{prefect}/api/work_pools/{POOL}")
        services.run("deploy", "prefect", "--no-prompt", "deploy", "--all")
        if ui != store:
            services.wait_for(f"{ui}/health")
        served = _Served(this_process(), without_passwords(store), without_passwords(ui))
        write_state(workspace.state / _SERVED_FILE, [served])
        program = shlex.quote(str(Path(sys.executable).with_name("prefect")))
        yield (
            services,
            [
                f"Prefect: {prefect}",
                f"MLflow:  {without_passwords(ui)}",
                "Start a run from another terminal with:",
                f"  PREFECT_API_URL={prefect}/api DO_NOT_TRACK=1 {program} deployment run "
                "pipeline/default --watch",
                "Ctrl-C stops them all.",
            ],
        )
