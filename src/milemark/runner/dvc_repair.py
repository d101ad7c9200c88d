"""Keeping a workspace's storage sound: damaged shards, and what a kill leaves."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.files import write_json
from milemark.base.progress import say
from milemark.base.shards import SUFFIX, is_sound
from milemark.runner.processes import is_running
from milemark.store.workspace import Workspace
from milemark.tracking.addresses import OFFLINE


def dvc(workspace: Workspace, *arguments: str) -> str:
    words = [sys.executable, "-P", "-m", "dvc", *arguments]
    done = subprocess.run(
        words, cwd=workspace.root, env=os.environ | OFFLINE, capture_output=True, text=True
    )
    if done.returncode:
        raise MilemarkError(f"dvc {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _dvc_objects(workspace: Workspace, name: str) -> Iterator[Path]:
    """The copies of a shard in DVC's cache, by the listings of every folder that it has stored."""
    objects = Path(dvc(workspace, "cache", "dir")) / "files" / "md5"
    for listing in objects.glob("*/*.dir"):
        for entry in json.loads(listing.read_bytes()):
            if Path(entry["relpath"]).name == name:
                yield objects / entry["md5"][:2] / entry["md5"][2:]


def purge_damaged(workspace: Workspace) -> None:
    """DVC trusts its cache, and would put a damaged shard back for ever. So delete every bad copy.

    A shard is checked when it is new, or when its time has moved: by a write, or by a reader that
    found a bad checksum.
    """
    record = workspace.state / "verified.json"
    known, sound = json.loads(record.read_bytes()) if record.exists() else {}, {}
    for path in sorted(workspace.outputs.glob(f"*/*/*{SUFFIX}")):
        status = path.stat()
        stamp = [status.st_ino, status.st_size, status.st_mtime_ns]
        if known.get(path.name) == stamp or is_sound(path):
            sound[path.name] = stamp
            continue
        say(f"survey: the shard {path.relative_to(workspace.root)} is damaged, and will be rebuilt")
        for copy in (*_dvc_objects(workspace, path.name), workspace.work / path.name, path):
            if not is_sound(copy, path.name):
                copy.unlink(missing_ok=True)
    write_json(record, sound)


def recover_dvc(workspace: Workspace) -> None:
    """Clear up after a DVC that was killed. It writes these two files in place."""
    claims = workspace.root / ".dvc/tmp/rwlock"
    if claims.exists():  # DVC would honour the claims of a process that is dead but not yet reaped
        holders = re.findall(r'"pid": (\d+)', claims.read_text())
        if not any(is_running(int(pid)) for pid in holders):
            claims.unlink()
    lock = workspace.root / "dvc.lock"
    if lock.exists() and not lock.read_bytes().endswith(b"\n"):
        lock.unlink()  # DVC restores it from its run cache
