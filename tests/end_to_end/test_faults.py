"""Servers that are down, a full disk, and awkward text."""

import shlex
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psycopg
import pytest

from support.commands import BIN, environment, ledger, milemark, query, wait_for
from support.servers import PASSWORD, answers, free_port, postgres, running

SMALL = ["--set", "demo.scenes=2", "--until", "filter"]
WAITING_BUILDER = """
import pathlib, time, numpy

def feature(*arguments):
    pathlib.Path("started").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
    return {"one": numpy.ones(1)}
"""


@pytest.fixture
def folder(tmp_path):
    milemark("init", "w", cwd=tmp_path)
    return tmp_path / "w"


@contextmanager
def cable(port):
    """A way to a server on loopback. Yields its own port, and an event that cuts all use."""
    unplugged = threading.Event()

    def carry(source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not unplugged.is_set():
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while near := listener.accept()[0]:
                if unplugged.is_set():
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], unplugged


def run_with_an_outage(folder, env, begin):
    (folder / "waiting.py").write_text(WAITING_BUILDER)
    words = [BIN / "milemark", "run", *SMALL, "--set", 'cache.features=["waiting:feature"]']
    with running(words, folder / "log", cwd=folder, env=environment(env)) as run:
        wait_for(lambda: (folder / "started").exists() or run.poll() is not None)
        begin()
        (folder / "go").touch()
        assert run.wait(120) == 0, (folder / "log").read_text()
    assert "will be sent with the next run" in (folder / "log").read_text()
    assert PASSWORD not in (folder / "log").read_text()


@pytest.mark.parametrize(
    ("variable", "form"),
    [
        ("MILEMARK_DATABASE_URL", "postgresql://me:{}@127.0.0.1:{}/runs"),
        ("MLFLOW_TRACKING_URI", "http://me:{}@127.0.0.1:{}"),
    ],
)
def test_a_server_that_is_down_is_named_before_any_work(folder, variable, form):
    port = free_port()
    done = milemark("run", cwd=folder, env={variable: form.format(PASSWORD, port)}, ok=False)
    assert f"127.0.0.1:{port}" in done.stderr
    assert PASSWORD not in done.stdout + done.stderr
    assert not (folder / "outputs").exists()


def test_records_that_postgres_missed_arrive_with_the_next_run(folder):
    with postgres("runs") as server, cable(urlsplit(server).port) as (port, unplugged):
        url = server.replace(f":{urlsplit(server).port}", f":{port}") + "runs"
        run_with_an_outage(folder, {"MILEMARK_DATABASE_URL": url}, unplugged.set)
        unplugged.clear()
        milemark("run", *SMALL, cwd=folder, env={"MILEMARK_DATABASE_URL": url})
        with psycopg.connect(url) as database:
            rows = database.execute("select status from stage_runs where stage = 'filter'")
            assert sorted(rows) == [("finished",), ("up_to_date",)]


def test_records_that_mlflow_missed_arrive_with_the_next_run(folder, tmp_path):
    port, store = free_port(), f"sqlite:///{folder}/.milemark/served.db"
    (folder / ".milemark").mkdir(exist_ok=True)
    serve = [BIN / "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    quiet = environment({"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
    with (
        running([*serve, "--backend-store-uri", store], tmp_path / "log", cwd=tmp_path, env=quiet),
        cable(port) as (near, unplugged),
    ):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{near}"}
        run_with_an_outage(folder, env, unplugged.set)
        unplugged.clear()
        milemark("run", *SMALL, cwd=folder, env=env)
    statement = "select value from metrics where key = 'track.kept'"
    assert query(folder, statement, "served.db")[-1] == (ledger(folder)["filter"]["track"]["kept"],)
    assert query(folder, "select distinct status from runs", "served.db") == [("FINISHED",)]


# The disk fills as the run is opened, as the first stage begins, and in the midst of a stage.
@pytest.mark.parametrize("size", ["130k", "500k", "2400k"])
def test_a_full_disk_is_a_clear_error(tmp_path, demo_folder, size):
    mount = "mount -t tmpfs -o size={} none disk && cd disk"
    (tmp_path / "disk").mkdir()
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*alone, mount.format("1m")], cwd=tmp_path).returncode
    ):
        pytest.skip("this machine does not let us mount a small disk")
    run = f"milemark init . && milemark run {shlex.quote(str(demo_folder))} --until filter"
    done = subprocess.run(
        [*alone, f"{mount.format(size)} && {run}"],
        cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=300,
    )  # fmt: skip
    assert done.returncode == 1
    assert "disk is full" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_source_with_quotes_dollars_and_semicolons_stays_text(folder, demo_folder):
    odd = shutil.copytree(demo_folder, folder.parent / 'it\'s "${seed}" $(touch hit); touch hit')
    milemark("run", odd, "--until", "cache", cwd=folder)
    assert ledger(folder)["cache"]["scene"]["kept"] >= 12
    done = milemark("run", "--set", "seed=$(touch hit); '", cwd=folder, ok=False)
    assert "seed" in done.stderr
    assert not list(folder.parent.rglob("hit"))
