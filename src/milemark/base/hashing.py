"""Hashes that are the same on every machine: of content, and of names for sampling and seeds."""

import hashlib
import json
from pathlib import Path


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_hash(value: object) -> str:
    """Hash anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def tree_hash(path: Path) -> str:
    """Hash a file, or the names and contents of a folder's files."""
    if path.is_file():
        return file_hash(path)
    files = (file for file in path.rglob("*") if file.is_file())
    return value_hash({file.relative_to(path).as_posix(): file_hash(file) for file in files})


def seed_of(*names: object) -> int:
    """Return a 64-bit number that depends on these names alone."""
    return int(value_hash(names)[:16], 16)


def rank_of(*names: object) -> float:
    """Return a uniform draw from [0, 1] that depends on these names alone."""
    return seed_of(*names) / 2**64
