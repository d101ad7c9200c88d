"""Requests to object storage through fsspec, whose libraries page, retry and find credentials."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from milemark.base.errors import MilemarkError, TransientError, without_passwords
from milemark.base.hashing import value_hash
from milemark.readers.storage.urls import Url

BLOCK_BYTES = 8 * 2**20  # in one request
BLOCK_SECONDS = 120  # for one block, retries included
_VERSION_KEYS = ("ETag", "md5Hash", "generation", "LastModified")  # the best first
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_REFUSALS = ("AccessDenied", "InvalidObjectState", "403")  # the second is of an archived object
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
    s3_code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    if s3_code in _REFUSALS or str(error).startswith("Forbidden"):  # the latter is gcsfs's 403
        return Refused(f"{message} {advice}", s3_code or "Forbidden")
    is_unknown_user = isinstance(error, PermissionError) or getattr(error, "code", None) == 401
    if is_unknown_user or type(error).__name__ in _SETUP_ERRORS:
        return MilemarkError(f"{message} {advice}")
    if isinstance(error, ValueError):  # a wrong endpoint, or a request that the store rejects
        return MilemarkError(message)
    return TransientError(f"{message} Run again when the store answers.")


@contextmanager
def _store_of(url: str) -> Iterator[Any]:
    """Yield the file system of an address. The libraries' errors have no common base class."""
    try:
        yield _filesystem(url.partition(":")[0])
    except (MilemarkError, MemoryError):
        raise
    except Exception as error:
        raise _translated(error, url) from None  # a traceback could show credentials


def _described(scheme: str, entry: dict[str, Any]) -> StoredObject:
    return StoredObject(
        url=f"{scheme}://{entry['name']}",
        size=entry["size"],
        version=str(next((entry[key] for key in _VERSION_KEYS if entry.get(key)), "")),
        is_folder=entry["type"] == "directory",
    )


def list_folder(url: Url) -> list[StoredObject]:
    """Return a folder's own objects and subfolders, or the one object that `url` names."""
    with _store_of(str(url)) as store:
        entries = store.ls(url.path, detail=True)
    return [_described(url.scheme, entry) for entry in entries]


def list_tree(url: Url) -> list[StoredObject]:
    """Return a folder's objects at any depth."""
    with _store_of(str(url)) as store:
        entries = store.find(url.path, detail=True).values()
    return [_described(url.scheme, entry) for entry in entries]


def stream(stored: StoredObject, write: Callable[[bytes], object] = len) -> str:
    """Pass an object's content to `write`, a block at a time, and return its SHA-256."""
    digest = hashlib.sha256()
    received = 0
    for start in range(0, stored.size, BLOCK_BYTES):
        end = min(start + BLOCK_BYTES, stored.size)
        with _store_of(stored.url) as store:
            block = store.cat_file(stored.url, start=start, end=end, timeout=BLOCK_SECONDS)
        received += len(block)
        digest.update(block)
        write(block)
    if received != stored.size or stored.hash not in ("", digest.hexdigest()):
        raise MilemarkError(f"{stored.url} changed after it was listed. Run again.")
    return digest.hexdigest()
