"""Milemark's own scene files: `milemark.write`, and their reader.

A file holds one scene exactly, as gzipped safetensors with one JSON entry of metadata.
"""

import gzip
import json
import os
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import get_type_hints

import msgspec
import numpy as np
import safetensors.numpy

from milemark.base.errors import MilemarkError, describe_error
from milemark.base.files import write_whole
from milemark.base.hashing import value_hash
from milemark.readers.listing import LogFile
from milemark.readers.problems import JSON_MARKS, BadInput, check_nodes, malformed, parsing
from milemark.readers.protocol import Reader
from milemark.readers.scene_checks import check_scene
from milemark.scene import Scene, Trigger
from milemark.scene.parts import PLAIN, TUPLES, from_parts, plain_number, to_parts

VERSION = 1
SUFFIX = ".scene.gz"
_KEY = "milemark.scene"
_HEADER_SIZE = struct.Struct("<Q")
_TYPES = get_type_hints(Scene)


def file_name(scene_id: str) -> str:
    """Return a name that is safe on any file system, and that no other id has."""
    readable = re.sub(r"[^A-Za-z0-9_.=]+", "-", scene_id)[:80].strip("-.") or "scene"
    return f"{readable}-{value_hash(scene_id)[:12]}{SUFFIX}"


def _encode(scene: Scene) -> bytes:
    header, arrays = to_parts(scene)
    header |= {"version": VERSION, "id": scene.id}
    content = safetensors.numpy.save(
        {name: np.ascontiguousarray(array) for name, array in arrays.items()},
        {_KEY: json.dumps(header, sort_keys=True, default=plain_number)},
    )
    _decode(content)  # so that nothing is written that cannot be read
    return gzip.compress(content, compresslevel=1, mtime=0)


def _check_types(scene: Scene) -> None:
    """Raise `msgspec.ValidationError` if the header gave a field a value of another type."""
    for name in ("id", *PLAIN, *TUPLES, "notes", "faults"):
        msgspec.convert(msgspec.to_builtins(getattr(scene, name)), _TYPES[name])
    msgspec.convert([(m.agent, m.distance) for m in scene.missions], list[tuple[int, float]])
    scripts = msgspec.to_builtins([(script.agent, script.triggers) for script in scene.scripts])
    msgspec.convert(scripts, list[tuple[int, list[Trigger]]])


def _decode(content: bytes) -> Scene:
    faults = (safetensors.SafetensorError, msgspec.ValidationError, KeyError, TypeError, ValueError)
    with parsing("it is no whole scene", *faults):
        arrays = {name: array.copy() for name, array in safetensors.numpy.load(content).items()}
        (size,) = _HEADER_SIZE.unpack_from(content)
        listed = json.loads(content[_HEADER_SIZE.size : _HEADER_SIZE.size + size])
        header = json.loads(listed["__metadata__"][_KEY])
        if header["version"] != VERSION:
            raise malformed(
                f"it has format version {header['version']}, and this Milemark reads version "
                f"{VERSION}; open it with the release that wrote it, or a newer one"
            )
        msgspec.convert(header["agents"], list[str])
        scene = from_parts(header["id"], header, arrays)
        _check_types(scene)
    check_scene(scene)
    return scene


def write(scenes: Scene | Iterable[Scene], folder: str | os.PathLike[str]) -> list[Path]:
    """Write each scene to a file of its own, and return the files' paths.

    The folder is then a source for every command, and `read` gives the scenes back bit for bit.

    Args:
        scenes: One scene or several, with distinct ids.
        folder: A folder on disk. The file of an earlier scene with the same id is replaced, and
            other files are left alone.

    Example::

        milemark.write(milemark.read("logs"), "copies")
    """
    if "://" in os.fspath(folder):
        raise MilemarkError(f"Scenes are written to a folder on disk, and {folder} is an address.")
    written: dict[str, Path] = {}
    for scene in [scenes] if isinstance(scenes, Scene) else scenes:
        if not isinstance(scene, Scene):
            raise MilemarkError(f"write takes scenes, and was given a {type(scene).__name__}.")
        if scene.id in written:
            raise MilemarkError(f"Two scenes have the id {scene.id!r}. Give each its own.")
        path = written[scene.id] = Path(folder, file_name(scene.id))
        try:
            write_whole(path, _encode(scene))
        except BadInput as bad:
            raise MilemarkError(f"The scene {scene.id!r} cannot be written: {bad.detail}.") from bad
        except OSError as error:
            raise MilemarkError(f"{path} cannot be written: {describe_error(error)}") from error
    return list(written.values())


class SceneFileReader(Reader):
    name = "milemark"
    is_exact = True

    def promises(self, file_name: str) -> bool:
        return file_name.lower().endswith(SUFFIX)

    def recognises(self, log: LogFile) -> bool:
        opening = f'{{"__metadata__":{{"{_KEY}":'.encode()
        return log.head.startswith(opening, _HEADER_SIZE.size) or self.promises(log.path.name)

    def read(self, log: LogFile) -> Scene:
        content = log.content()
        header_end = _HEADER_SIZE.size + int.from_bytes(content[: _HEADER_SIZE.size], "little")
        check_nodes(content[:header_end], JSON_MARKS, log.checked_size())
        return _decode(content)
