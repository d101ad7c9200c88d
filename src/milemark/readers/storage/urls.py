"""A source as the user spells it: a path, or an s3:// or gs:// address."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from milemark.base.errors import SettingError

_URL = re.compile(r"\s*([A-Za-z][A-Za-z0-9+]*)://(.*?)\s*", re.DOTALL)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_QUERY = re.compile(r"\?.*=", re.DOTALL)  # as of a signed address
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs"}


@dataclass(frozen=True)
class Url:
    """An object, or a prefix that stands for a folder. It holds no credentials."""

    scheme: str  # s3 or gs
    path: str  # the bucket and the key, with no slash at the end

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> "Url":
        return Url(self.scheme, f"{self.path}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parents(self) -> list["Url"]:
        """The folders above it, from the nearest up to the bucket."""
        depth = self.path.count("/")
        return [Url(self.scheme, self.path.rsplit("/", up)[0]) for up in range(1, depth + 1)]

    def resolve(self) -> "Url":
        """Return itself: object storage has no links."""
        return self

    absolute = resolve


Source = Path | Url


def parse_source(name: str | os.PathLike[str], root: Path = Path()) -> Source:
    """Return the address or the path that `name` spells. A relative path starts from `root`.

    A refused address is never quoted, since it may hold a secret.
    """
    match = _URL.fullmatch(os.fspath(name))
    if not match:
        return root / Path(name).expanduser()
    scheme = _SCHEMES.get(match[1].lower())
    if not scheme:
        raise SettingError(
            f"A source starts with {match[1]}://. Give a path, s3://BUCKET/PREFIX or "
            "gs://BUCKET/PREFIX."
        )
    path = match[2].rstrip("/")
    bucket, *folders = path.split("/")
    if not _BUCKET.fullmatch(bucket) or _QUERY.search(path) or ".." in folders:
        raise SettingError(
            f"A source is not of the form {scheme}://BUCKET/PREFIX. It can hold no credentials, "
            "port, query or '..'. Credentials and the endpoint come from the environment."
        )
    return Url(scheme, path)
