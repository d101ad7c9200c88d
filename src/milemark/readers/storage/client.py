"""Requests to object storage through fsspec, whose libraries page listings and find credentials."""

import errno
import hashlib
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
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
_CREDENTIALS = {
    "s3": "Check your AWS credentials, or log in again with `aws sso login`. For a public bucket, "
    "set FSSPEC_S3_ANON=true.",
    "gs": "Check your Google credentials, as with `gcloud auth application-default login`.",
}
_REQUESTER_PAYS = {
    "s3": "For a requester-pays bucket, set FSSPEC_S3_REQUESTER_PAYS=true: AWS then bills you.",
    "gs": "For a requester-pays bucket, set FSSPEC_GS_REQUESTER_PAYS to the id of the project that "
    "Google is to bill.",
}
_S3_READS = ("GetObject", "HeadObject", "ListObjectsV2")  # any other operation is a login's
_S3_LOGIN_CODES = ("InvalidToken", "TokenRefreshRequired", "AuthorizationHeaderMalformed")
_UNDECRYPTABLE = re.compile(r"kms:Decrypt|\bKMS[. ]|Server Side Encryption|encryption key")
_BUSY = re.compile(r"Throttl|SlowDown|RequestTimeout")  # S3 gives some of these the status 400
# botocore's errors of the network. Its others are of the user's profile, tokens or settings.
_BOTOCORE_NETWORK = {"ConnectionError", "HTTPClientError", "IncompleteReadError"}

logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # it logs each error that it raises


class StoredObject(NamedTuple):
    """An object as its listing describes it."""

    url: str
    size: int
    version: str  # changes when the content does
    hash: str = ""  # the SHA-256 that its content must have, if that is known
    is_folder: bool = False  # it stands for all the objects under a prefix
    is_kept: bool = False  # a local copy of it outlives the reading of one log
    is_encoded: bool = False  # it has a Content-Encoding, and `size` is that of the encoded bytes

    @property
    def path(self) -> Path:
        """A path that exists nowhere, with the folders and the name by which readers pair files."""
        return Path("/", self.url)

    @property
    def listing_hash(self) -> str:
        """A hash that changes with the content, and needs no download."""
        return value_hash([self.url, self.size, self.version, *["encoded"] * self.is_encoded])


class Content(NamedTuple):
    """What an object held when it was downloaded."""

    hash: str  # SHA-256
    size: int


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


class _Answer(NamedTuple):
    """A server's error. All is empty if no server answered."""

    status: int = 0
    code: str = ""  # S3's name for it
    is_to_login: bool = False  # it is from the service that hands out credentials

    @property
    def is_final(self) -> bool:
        """Whether the same request would get the same answer."""
        is_busy = self.status in (408, 429) or _BUSY.search(self.code)
        return 300 <= self.status < 500 and not is_busy


def _answer(error: Exception) -> _Answer:
    original = error.__cause__ or error
    if isinstance(response := getattr(original, "response", None), dict):  # botocore's
        return _Answer(
            response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0),
            response.get("Error", {}).get("Code") or "",
            getattr(original, "operation_name", "") not in _S3_READS,
        )
    status = 403 if str(error).startswith("Forbidden") else getattr(error, "code", 0)  # gcsfs's
    return _Answer(status if isinstance(status, int) else 0)


def _is_of_credentials(error: Exception, answer: _Answer) -> bool:
    """Tell whether credentials are missing, malformed, unknown to the store or expired."""
    if answer.status:
        is_rejected = answer.status == 401 or answer.code in _S3_LOGIN_CODES
        is_rejected |= isinstance(error, PermissionError) and not _refusal(error, answer)
        return answer.is_final and (is_rejected or answer.is_to_login)
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return (
        ("BotoCoreError" in kinds and not kinds & _BOTOCORE_NETWORK)
        # botocore wraps the HTTP client's refusal to send a key that holds a line break.
        or isinstance(getattr(error, "kwargs", {}).get("error"), ValueError)
        or bool(getattr(error, "filename", None))  # a token's file cannot be opened
        or (isinstance(error, RuntimeError) and "still expired" in str(error))
        or "NonRetryableError" in kinds  # gcsfs cannot refresh them
    )


def _refusal(error: Exception, answer: _Answer) -> str:
    """Return why the store keeps one object back, or "" if the fault is not the object's."""
    if answer.is_final and _UNDECRYPTABLE.search(f"{answer.code} {error}"):
        return "It cannot be decrypted"
    if answer.code == "InvalidObjectState":
        return "It is archived"
    if answer.status == 403 and answer.code in ("AccessDenied", "403", ""):
        return "Access denied"
    if "Can not decode content-encoding" in str(error):
        return "It is marked as gzip, but is not"
    return ""


def _translated(error: Exception, url: str) -> MilemarkError:
    scheme = url.partition(":")[0]
    answer = _answer(error)
    message = f"{url} cannot be read: {_cause(error)}."
    if _is_of_credentials(error, answer):
        return MilemarkError(f"{message} {_CREDENTIALS[scheme]}")
    if isinstance(error, FileNotFoundError):
        return NotFound(f"{url} does not exist.")
    if "requester pays" in str(error).lower():  # GCS says so. S3 only denies access.
        return MilemarkError(f"{url} cannot be read without paying. {_REQUESTER_PAYS[scheme]}")
    if cause := _refusal(error, answer):
        advice = [_CREDENTIALS[scheme], _REQUESTER_PAYS[scheme]] if answer.status == 403 else []
        return Refused(" ".join([message, *advice]), cause)
    if answer.is_final or isinstance(error, ValueError):  # the latter is of a wrong endpoint
        return MilemarkError(message)
    return TransientError(f"{message} Run again when the store answers.")


def _request(method: str, url: str, *arguments: object, **options: object) -> Any:
    """Call a method of the address's file system, again and again while the fault may pass."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return getattr(_filesystem(url.partition(":")[0]), method)(url, *arguments, **options)
        except (MilemarkError, MemoryError):
            raise
        except Exception as cause:  # the libraries' errors have no common base class
            if getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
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
        is_encoded=entry.get("contentEncoding", "").lower() == "gzip",  # only GCS lists it
    )


def list_folder(url: Url) -> list[StoredObject]:
    """Return a folder's own objects and subfolders, or the one object that `url` names."""
    return [_described(url.scheme, entry) for entry in _request("ls", str(url), detail=True)]


def list_tree(url: Url) -> list[StoredObject]:
    """Return a folder's objects at any depth."""
    entries = _request("find", str(url), detail=True).values()
    return [_described(url.scheme, entry) for entry in entries]


def _blocks(stored: StoredObject) -> Iterator[bytes]:
    if not stored.is_encoded:
        for start in range(0, stored.size, BLOCK_BYTES):
            end = min(start + BLOCK_BYTES, stored.size)
            yield _request("cat_file", stored.url, start=start, end=end, timeout=BLOCK_SECONDS)
        return
    # A range of an encoded object cannot be decoded, so it comes in one request.
    with tempfile.TemporaryDirectory(prefix="milemark-") as folder:
        decoded = Path(folder, "content")
        _request("get_file", stored.url, str(decoded), concurrency=1)
        with decoded.open("rb") as file:
            yield from iter(partial(file.read, BLOCK_BYTES), b"")


def stream(stored: StoredObject, write: Callable[[bytes], object] = lambda _: None) -> Content:
    """Pass an object's content to `write`, a block at a time, without its Content-Encoding."""
    digest = hashlib.sha256()
    received = 0
    for block in _blocks(stored):
        received += len(block)
        digest.update(block)
        write(block)
    has_its_size = stored.is_encoded or received == stored.size
    if not has_its_size or stored.hash not in ("", digest.hexdigest()):
        raise MilemarkError(f"{stored.url} changed after it was listed. Run again.")
    return Content(digest.hexdigest(), received)
