"""Object storage on loopback: an S3 server that can be made to fail, and an emulator of GCS."""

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


class S3:
    """The bucket `logs`. `fault` is asked about each download, and may answer in its place."""

    def __init__(self):
        self.port = free_port()
        self.downloads = []  # the keys of all requests but listings
        self.listings = []  # their prefixes
        self.downloaders = set()  # the key ids that signed those
        self.fault = lambda key: None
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
        if "list-type" in request.args:
            self.listings.append(request.args.get("prefix"))
        elif response := self.fault(key):
            return response(environ, start_response)
        else:
            self.downloads.append(key)
            self.downloaders.update(re.findall(r"Credential=(\w+)", str(request.headers)))
        return self._moto(environ, start_response)

    def start(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", self.port, self._answer, threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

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


@contextmanager
def gcs_emulator(folder):
    """Serve a folder's files as Google Cloud Storage does, to anyone, and yield their address."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    no_login = {"CLOUDSDK_CONFIG": os.devnull, "GOOGLE_APPLICATION_CREDENTIALS": ""}
    with (
        mock.patch.dict(os.environ, no_login, STORAGE_EMULATOR_HOST=endpoint),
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
