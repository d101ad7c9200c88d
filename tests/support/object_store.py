"""Object storage on loopback: an S3 server that can be made to fail, and an emulator of GCS."""

import gzip
import hashlib
import json
import logging
import os
import re
import threading
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from gcp_storage_emulator.server import create_server
from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from support.servers import free_port

KEY_ID = "AKIAMADEUPFORTHETESTS"
SECRET = "made/up+secret/of/the/tests"


def _serve(port, application):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", port, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server


class S3:
    """The bucket `logs`. `fault` is asked about each download, and may answer in its place."""

    def __init__(self):
        self.port = free_port()
        self.downloads = []  # the keys of all requests but listings
        self.listings = []  # their prefixes
        self.downloaders = set()  # the key ids that signed those
        self.fault = lambda key: None
        self.gate = lambda request: None  # likewise, but it is asked about every request
        self._moto = create_backend_app("s3")
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._backend.reset()
        self._backend.create_bucket("logs", "us-east-1")
        self._server = None

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }

    def put(self, key, content):
        self._backend.put_object("logs", key, content)

    def upload(self, folder, prefix):
        """Copy a folder to a prefix, and return the address."""
        for path in filter(Path.is_file, folder.rglob("*")):
            self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"s3://logs/{prefix}"

    def _answer(self, environ, start_response):
        request = Request(environ)
        key = request.path.removeprefix("/logs").removeprefix("/")
        if response := self.gate(request):
            return response(environ, start_response)
        if "list-type" in request.args:
            self.listings.append(request.args.get("prefix"))
        elif response := self.fault(key):
            return response(environ, start_response)
        else:
            self.downloads.append(key)
            self.downloaders.update(re.findall(r"Credential=(\w+)", str(request.headers)))
        return self._moto(environ, start_response)

    def start(self):
        self._server = _serve(self.port, self._answer)

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


def s3_error(status, code, message=""):
    body = f"<Error><Code>{code}</Code><Message>{message or code}</Message></Error>"
    return Response(body, status, content_type="application/xml")


@contextmanager
def s3_server():
    server = S3()
    server.start()
    try:
        yield server
    finally:
        server.stop()


def _gcs_environment(port):
    no_login = {"CLOUDSDK_CONFIG": os.devnull, "GOOGLE_APPLICATION_CREDENTIALS": ""}
    return mock.patch.dict(os.environ, no_login, STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}")


def gcs_error(status, message):
    return Response(json.dumps({"error": {"code": status, "message": message}}), status)


class Gcs:
    """The flat folder gs://logs/all, with the answers that the emulator cannot give."""

    def __init__(self):
        self.objects = {}  # the stored bytes, by name
        self.encoded = set()  # the names with Content-Encoding: gzip
        self.transcodes = False  # whether it decodes those itself, and so ignores Range
        self.gate = lambda request: None  # it may answer in the store's place
        self.downloads = []

    def _entry(self, name):
        content = self.objects[name]
        entry = {"name": f"all/{name}", "size": str(len(content))}
        entry["md5Hash"] = hashlib.md5(content).hexdigest()
        return entry | ({"contentEncoding": "gzip"} if name in self.encoded else {})

    def answer(self, request):
        if response := self.gate(request):
            return response
        if request.args.get("alt") != "media":
            return Response(json.dumps({"items": [*map(self._entry, self.objects)]}))
        self.downloads.append(name := request.path.rpartition("/")[2])
        content = self.objects[name]
        if name in self.encoded and self.transcodes:
            return Response(gzip.decompress(content))
        response = Response(
            content, headers={"Content-Encoding": "gzip"} if name in self.encoded else {}
        )
        return response.make_conditional(request, accept_ranges=True, complete_length=len(content))


@contextmanager
def gcs_server():
    gcs, port = Gcs(), free_port()
    server = _serve(port, Request.application(gcs.answer))
    with server, _gcs_environment(port):
        try:
            yield gcs
        finally:
            server.shutdown()


@contextmanager
def gcs_emulator(folder):
    """Serve a folder's files as Google Cloud Storage does, to anyone, and yield their address."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    with (
        _gcs_environment(port),
        create_server("127.0.0.1", port, in_memory=True, default_bucket="logs"),
    ):
        for path in filter(Path.is_file, folder.rglob("*")):
            url = f"{endpoint}/upload/storage/v1/b/logs/o?uploadType=media&name=all/"
            headers = {"Content-Type": "application/octet-stream"}
            upload = urllib.request.Request(
                f"{url}{path.relative_to(folder)}", path.read_bytes(), headers
            )
            urllib.request.urlopen(upload).close()
        yield "gs://logs/all"
