"""Bringing stored data to the format version that this release works with.

Each format has a version and a migration for each step up to it. To change a format, raise its
version and add the migration from the version before. Files are never rewritten.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

from milemark.base.errors import check_version

Content = TypeVar("Content")
Migrations = Mapping[int, Callable[[Content], Content]]  # by the version that each starts from


def upgrade(
    what: object, content: Content, found: object, current: int, migrations: Migrations[Content]
) -> Content:
    """Return `content`, which was stored in version `found`, in the `current` version.

    A version that the migrations do not lead from, such as a newer one, is refused.
    """
    while isinstance(found, int) and found < current and found in migrations:
        content = migrations[found](content)
        found += 1
    check_version(what, found, current)
    return content
