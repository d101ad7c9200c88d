"""Keeping a workspace's storage sound: damaged outputs, and what a kill or a power cut leaves."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from milemark.base.progress import say
from milemark.base.shards import SUFFIX
from milemark.base.state import read_state, write_state
from milemark.runner.dvc_store import DvcStore, md5_of
from milemark.runner.graph import read_graph
from milemark.runner.processes import is_running
from milemark.store.outputs import SUMMARY_FILE, is_intact
from milemark.store.workspace import Workspace


class Damage(NamedTuple):
    output: Path
    copies: list[Path]  # those that are bad, of the output itself and its object in DVC's cache


class _Hasher:
    """Hashes each inode once. A shard's hash is remembered between runs, until its time moves.

    That is safe because a reader checks what it reads of a shard, and moves the time of a bad one.
    """

    def __init__(self, record: Path) -> None:
        self.remembered = read_state(record, dict[str, str])
        self.shards: dict[str, str] = {}
        self._others: dict[str, str] = {}

    def md5(self, path: Path, *, may_remember: bool) -> str:
        status = path.stat()
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
        known = self.shards if may_remember else self._others
        if stamp not in known:
            known[stamp] = (may_remember and self.remembered.get(stamp)) or md5_of(path)
        return known[stamp]


def _stage_damage(folder: Path, store: DvcStore, hasher: _Hasher) -> list[Damage]:
    listing = store.listing(folder.name)

    def differs(path: Path, name: str, *, afresh: bool = False) -> bool:
        may_remember = name.endswith(SUFFIX) and not afresh
        return path.is_file() and hasher.md5(path, may_remember=may_remember) != listing[name]

    changed = [name for name in listing if differs(folder / name, name)]
    if changed and changed != [SUMMARY_FILE] and is_intact(folder):
        changed = []  # a sound output of another run than dvc.lock's, as after `git checkout`
    found = []
    for name, md5 in listing.items():
        copies = [folder / name] if name in changed else []
        if differs(store.object(md5), name, afresh=name in changed):
            copies.append(store.object(md5))
        if copies:
            found.append(Damage(folder / name, copies))
    return found


def find_damage(workspace: Workspace, stages: Iterable[str]) -> list[Damage]:
    """Check these stages' outputs, and DVC's copies of them, against the hashes in dvc.lock."""
    store = DvcStore(workspace)
    hasher = _Hasher(workspace.verified)
    return [d for stage in stages for d in _stage_damage(workspace.outputs / stage, store, hasher)]


def purge_damaged(workspace: Workspace) -> list[Damage]:
    """Delete every bad copy of an output. DVC trusts its cache, and would put one back for ever."""
    store = DvcStore(workspace)
    hasher = _Hasher(workspace.verified)
    folders = [workspace.outputs / stage for stage in read_graph(workspace)]
    found = [damage for folder in folders for damage in _stage_damage(folder, store, hasher)]
    for damage in found:
        say(f"{damage.output.relative_to(workspace.root)} is damaged, and will be made again")
        for copy in damage.copies:
            copy.unlink(missing_ok=True)
    # The inode of a deleted shard may be given to its sound successor.
    remembered = {} if found else hasher.shards
    if remembered != hasher.remembered:
        write_state(workspace.verified, remembered)
    return found


def recover_dvc(workspace: Workspace) -> None:
    """Clear up after a DVC that was killed. It writes these two files in place."""
    claims = workspace.root / ".dvc/tmp/rwlock"
    if claims.exists():  # DVC would honour the claims of a process that is dead but not yet reaped
        holders = re.findall(rb'"pid": (\d+)', claims.read_bytes())
        if not any(is_running(int(pid)) for pid in holders):
            claims.unlink()
    lock = workspace.dvc_lock
    if lock.exists() and not lock.read_bytes().endswith(b"\n"):
        lock.unlink()  # DVC restores it from its run cache
