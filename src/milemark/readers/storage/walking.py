"""Finding the objects under a prefix, by the rules for a folder on disk."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from milemark.readers.nuplan.files import SENSOR_FOLDER
from milemark.readers.storage.client import (
    NotFound,
    Refused,
    StoredObject,
    list_folder,
    list_tree,
)
from milemark.readers.storage.urls import Url

# Listing folder by folder passes over the millions of objects in a sensor folder, but takes a
# request for each folder. Beyond these limits, a whole tree is listed at once.
MAX_SUBFOLDERS = 8
MAX_DEPTH = 3


def _is_entered(folder_name: str) -> bool:
    return not folder_name.startswith(".") and folder_name != SENSOR_FOLDER


def _entries(folder: Url, depth: int) -> Iterator[StoredObject]:
    """Yield a folder's objects at any depth, and perhaps some that are to be passed over."""
    listed = list_folder(folder)
    names = [entry.url[len(f"{folder}/") :] for entry in listed if entry.is_folder]
    has_unnamed_folder = "" in names  # from a key with two slashes in a row
    if names and (len(names) > MAX_SUBFOLDERS or depth == MAX_DEPTH or has_unnamed_folder):
        yield from list_tree(folder)
        return
    yield from (
        entry for entry in listed if not entry.is_folder or entry.path.name == SENSOR_FOLDER
    )
    for name in filter(_is_entered, names):
        yield from _entries(folder / name, depth + 1)


def objects_of(source: Url) -> dict[str, StoredObject]:
    """Return a source's objects by their names within it, in the order of a walk on disk.

    Hidden folders and folder markers are passed over. A sensor folder is one entry.
    """
    found = {}
    for entry in _entries(source, 0):
        name = entry.url[len(f"{source}/") :] if entry.url != str(source) else source.name
        *folders, own_name = name.split("/")
        stop = next((i for i, folder in enumerate(folders) if not _is_entered(folder)), None)
        if stop is None and own_name not in ("", ".", ".."):
            found[name] = entry
        elif stop is not None and folders[stop] == SENSOR_FOLDER:
            name = "/".join(folders[: stop + 1])
            found[name] = StoredObject(str(source / name), 0, "", is_folder=True)
    order = sorted(found, key=lambda name: (name.split("/")[:-1], name))
    return {name: found[name] for name in order}


def matching(folder: Url, pattern: str) -> list[StoredObject]:
    """Return the objects that a glob finds in a folder; none if it is absent or is not ours."""
    try:
        objects = objects_of(folder)
    except (NotFound, Refused):
        return []
    names = (name for name in objects if name.count("/") == pattern.count("/"))
    return [objects[name] for name in sorted(names) if fnmatchcase(name, pattern)]
