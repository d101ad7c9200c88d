"""Requests to object storage through fsspec, whose libraries page listings and find credentials."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from milemark.base.errors import MilemarkError, TransientError, without_passwords
from milemark.base.hashing import value_hash
from milemark.readers.storage.urls import Url

BLOCK_BYTES = 8 * 2**20  # in one request
BLOCK_SECONDS = 120  # for one block to arrive
PATIENCE_SECONDS = 30  # for which a request is repeated. botocore alone gives up after one or two
PAUSE_SECONDS = 2
_VERSION_KEYS = ("ETag", "md5Hash", "generation", "LastModified")  # the best first
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_DENIED = "Access denied"
_REFUSALS = {"AccessDenied": _DENIED, "403": _DENIED, "InvalidObjectState": "It is archived"}
_SETUP_ERRORS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"}
_CREDENTIALS = {
    "s3": "Check your AWS credentials. For a public bucket, set FSSPEC_S3_ANON=true.",
    "gs": "Check your Google credentials, as with `gcloud auth application-default login`.",
}

logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # it logs each error that it raises


class StoredObject(NamedTuple):
    """An object as its listing describes it."""

    url: str
    size: int
    version: str  # changes when the content does
    hash: str = ""  # the SHA-256 that its content must have, if that is known
    is_folder: bool = False  # it stands for all the objects under a prefix
    is_kept: bool = False  # a local copy of it outlives the reading of one log

    @property
    def path(self) -> Path:
        """A path that exists nowhere, with the folders and the name by which readers pair files."""
        return Path("/", self.url)

    @property
    def listing_hash(self) -> str:
        """A hash that changes with the content, and needs no download."""
        return value_hash([self.url, self.size, self.version])


class NotFound(MilemarkError):
    """The store has no such bucket or object."""


class Refused(MilemarkError):
    """The store knows who is asking, and will not hand this over."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message, cause)
        self.cause = cause  # without the address

    def __str__(self) -> str:
        return str(self.args[0])


def _filesystem(scheme: str) -> Any:
    import fsspec

    os.environ.setdefault("GCSFS_NO_TELEMETRY", "true")
    # That support asks each bucket for its layout, which a reader may not be allowed to see.
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    try:
        return fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError as error:
        raise MilemarkError(
            f"{scheme}:// sources need an extra. In Milemark's checkout, run: "
            f'pip install ".[{scheme}]"'
        ) from error


def _cause(error: Exception) -> str:
    """Put a library's error on one line, without the credentials that it may quote."""
    text = "no answer in time" if isinstance(error, TimeoutError) else str(error)
    for secret in filter(None, (os.environ.get(name, "").strip() for name in _SECRETS)):
        text = text.replace(secret, "***")
    return without_passwords(" ".join(text.split())).rstrip(".") or type(error).__name__


def _translated(error: Exception, url: str) -> MilemarkError:
    if isinstance(error, FileNotFoundError):
        return NotFound(f"{url} does not exist.")
    message = f"{url} cannot be read: {_cause(error)}."
    advice = _CREDENTIALS[url.partition(":")[0]]
    response = getattr(error.__cause__, "response", None)  # botocore's is a dict
    s3_code = response.get("Error", {}).get("Code", "") if isinstance(response, dict) else ""
    if s3_code in _REFUSALS or str(error).startswith("Forbidden"):  # the latter is gcsfs's 403
        return Refused(f"{message} {advice}", _REFUSALS.get(s3_code, _DENIED))
    is_unknown_user = isinstance(error, PermissionError) or getattr(error, "code", None) == 401
    # botocore wraps the HTTP client's refusal to send a key that holds a line break.
    is_unsendable = isinstance(getattr(error, "kwargs", {}).get("error"), ValueError)
    if is_unknown_user or is_unsendable or type(error).__name__ in _SETUP_ERRORS:
        return MilemarkError(f"{message} {advice}")
    if isinstance(error, ValueError):  # a wrong endpoint, or a request that the store rejects
        return MilemarkError(message)
    return TransientError(f"{message} Run again when the store answers.")


def _request(method: str, url: str, **options: object) -> Any:
    """Call a method of the address's file system, again and again while the fault may pass."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return getattr(_filesystem(url.partition(":")[0]), method)(url, **options)
        except (MilemarkError, MemoryError):
            raise
        except Exception as cause:  # the libraries' errors have no common base class
            error = _translated(cause, url)
        if not isinstance(error, TransientError) or time.monotonic() >= deadline:
            raise error  # without its cause, whose traceback could show credentials
        time.sleep(PAUSE_SECONDS)


def _described(scheme: str, entry: dict[str, Any]) -> StoredObject:
    return StoredObject(
        url=f"{scheme}://{entry['name']}",
        size=entry["size"],
        version=str(next((entry[key] for key in _VERSION_KEYS if entry.get(key)), "")),
        is_folder=entry["type"] == "directory",
    )


def list_folder(url: Url) -> list[StoredObject]:
    """Return a folder's own objects and subfolders, or the one object that `url` names."""
    return [_described(url.scheme, entry) for entry in _request("ls", str(url), detail=True)]


def list_tree(url: Url) -> list[StoredObject]:
    """Return a folder's objects at any depth."""
    entries = _request("find", str(url), detail=True).values()
    return [_described(url.scheme, entry) for entry in entries]


def stream(stored: StoredObject, write: Callable[[bytes], object] = lambda _: None) -> str:
    """Pass an object's content to `write`, a block at a time, and return its SHA-256."""
    digest = hashlib.sha256()
    received = 0
    for start in range(0, stored.size, BLOCK_BYTES):
        end = min(start + BLOCK_BYTES, stored.size)
        block = _request("cat_file", stored.url, start=start, end=end, timeout=BLOCK_SECONDS)
        received += len(block)
        digest.update(block)
        write(block)
    if received != stored.size or stored.hash not in ("", digest.hexdigest()):
        raise MilemarkError(f"{stored.url} changed after it was listed. Run again.")
    return digest.hexdigest()
