"""Throw-away servers on loopback."""

import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest

from support.commands import wait_for

PASSWORD = "s3cret-of-the-tests"


def free_port():
    """Below the range that the kernel hands to clients, which could take it before the server."""
    while True:
        port = 20_000 + secrets.randbelow(10_000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False


def post(url, body=None, tries=5):
    """Prefect answers 503 while its SQLite file is locked, and its own client tries again too."""
    request = urllib.request.Request(
        url, json.dumps(body or {}).encode(), {"Content-Type": "application/json"}
    )
    try:
        with urllib.request.urlopen(request, timeout=10) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        if error.code != 503 or tries == 1:
            raise
    time.sleep(1)
    return post(url, body, tries - 1)


def allows_origin(api, origin):
    """Ask as a browser does before it lets a page from `origin` post to the server."""
    headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    request = urllib.request.Request(f"{api}/deployments/filter", None, headers, method="OPTIONS")
    try:
        with urllib.request.urlopen(request, timeout=10) as response:
            return response.headers["Access-Control-Allow-Origin"] in (origin, "*")
    except urllib.error.HTTPError:
        return False


def _status(url, body, headers):
    """Send no header but these: a page's simple request has no Content-Type."""
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc, timeout=10)) as connection:
        connection.request("POST" if body else "GET", address.path, body, headers)
        return connection.getresponse().status


def check_own_origin_only(prefect, mlflow, names=("localhost", "localhost")):
    """Both servers, on loopback, serve their own pages and clients that call them by `names`."""
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade |= {"Sec-WebSocket-Key": "A" * 22 + "==", "Sec-WebSocket-Protocol": "prefect"}
    for url, body, headers, success in (
        (f"{prefect}/api/events/out", None, upgrade, 101),
        (f"{prefect}/api/deployments/filter", b"{}", {"Content-Type": "application/json"}, 200),
        (f"{prefect}/api/deployments/filter", b"{}", {}, None),
        (f"{mlflow}/", None, {}, 200),
        (f"{mlflow}/graphql", b'{"query": "{test}"}', {}, None),
    ):
        port = urlsplit(url).port
        host = names[url.startswith(f"{mlflow}/")]
        own = [{}, {"Origin": f"http://localhost:{port}"}, {"Host": f"{host}:{port}"}]
        if success:
            assert [_status(url, body, headers | more) for more in own] == [success] * 3, url
        origins = ("http://other.example", "http://127.0.0.1:1", "null", "http://localhost:x")
        foreign = [{"Origin": origin} for origin in origins] + [{"Host": f"other.example:{port}"}]
        foreign += [{"Host": f"other.example:{port}", "Origin": f"http://other.example:{port}"}]
        assert {_status(url, body, headers | more) for more in foreign} == {403}, url


@contextmanager
def running(words, log, **options):
    """A process that is ended, with all that it started, when the block is."""
    with log.open("w") as file:
        process = subprocess.Popen(
            words, stdout=file, stderr=file, stdin=subprocess.DEVNULL, **options
        )
    try:
        yield process
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(3)
        for member in [process, *family]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def _postgres_programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    for initdb in filter(None, found):
        return Path(initdb).parent
    assert not os.environ.get("CI"), "CI must install Postgres"
    pytest.skip("Postgres is not installed")


@contextmanager
def postgres(*databases):
    """Yields the server's URL, to which a database's name is added."""
    programs, port = _postgres_programs(), free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # Postgres refuses to run as root
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, **user)
        create = ["-D", "data", "-N", "-E", "UTF8"]
        create += ["-U", "milemark", "--pwfile=password", "-A", "scram-sha-256"]
        subprocess.run(
            [programs / "initdb", *create], cwd=folder, check=True, capture_output=True, **user
        )
        serve = [programs / "postgres", "-D", "data", "-F"]
        serve += ["-h", "127.0.0.1", "-p", str(port), "-k", ""]
        url = f"postgresql://milemark:{PASSWORD}@127.0.0.1:{port}/"

        def connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(url + "postgres", autocommit=True)

        with running(serve, folder / "log", cwd=folder, **user):
            with wait_for(connect) as connection:
                for name in databases:
                    connection.execute(f"create database {name}")
            yield url
