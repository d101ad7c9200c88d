"""DVC's records of a workspace's outputs, in dvc.lock and its cache, and their repair."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from configobj import ConfigObj

from milemark.base.errors import MilemarkError, SettingError
from milemark.base.files import remove_tree
from milemark.base.progress import say
from milemark.base.shards import SUFFIX
from milemark.base.state import read_state, write_state
from milemark.runner.graph import read_graph
from milemark.runner.processes import is_running
from milemark.settings.params import parse_yaml, save_params
from milemark.store.outputs import SUMMARY_FILE, is_intact
from milemark.store.workspace import Workspace
from milemark.tracking.addresses import OFFLINE

Listing = dict[str, str]  # the MD5 of each file of a folder, by its path within


def dvc(workspace: Workspace, *arguments: str) -> str:
    words = [sys.executable, "-P", "-m", "dvc", *arguments]
    done = subprocess.run(
        words, cwd=workspace.root, env=os.environ | OFFLINE, capture_output=True, text=True
    )
    if done.returncode:
        raise MilemarkError(f"dvc {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _read_listing(path: Path) -> Listing:
    """Read a folder's listing. A damaged one is deleted, since DVC would trust it."""
    if not path.exists():
        return {}
    if md5_of(path) != path.parent.name + path.stem:
        path.unlink()
        return {}
    return {entry["relpath"]: entry["md5"] for entry in json.loads(path.read_bytes())}


class DvcStore:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @cached_property
    def cache(self) -> Path:
        """The folder of DVC's cache. Asking DVC takes half a second, so the usual case does not."""
        home = self._workspace.root / ".dvc"
        configs = (ConfigObj(str(home / n), encoding="utf-8") for n in ("config", "config.local"))
        is_moved = any("dir" in config.get("cache", {}) for config in configs)
        if (home / "cache").exists() and not is_moved:
            return home / "cache"
        return Path(dvc(self._workspace, "cache", "dir"))

    @cached_property
    def _lock(self) -> dict[str, Any]:
        file = self._workspace.dvc_lock
        try:
            lock = parse_yaml(file, file) if file.exists() else {}
        except SettingError:  # DVC will say what is wrong with it
            return {}
        return lock if isinstance(lock, dict) else {}

    def locked_stages(self) -> list[str]:
        return list(self._lock.get("stages", {}))

    def object(self, md5: str) -> Path:
        return self.cache / "files" / "md5" / md5[:2] / md5[2:]

    def locked_outs(self, stage: str) -> dict[str, str]:
        """Return the MD5 that dvc.lock has for each of a stage's outs, by path."""
        outs = self._lock.get("stages", {}).get(stage, {}).get("outs", [])
        return {out.get("path", ""): out["md5"] for out in outs if "md5" in out}

    def listing(self, stage: str) -> Listing:
        """Return the files that dvc.lock has in a stage's folder, as far as they are known."""
        files: Listing = {}
        for path, md5 in self.locked_outs(stage).items():
            within = _read_listing(self.object(md5)) if md5.endswith(".dir") else {"": md5}
            files |= {f"{path}/{name}".rstrip("/"): own for name, own in within.items()}
        folder = f"outputs/{stage}/"
        return {p.removeprefix(folder): md5 for p, md5 in files.items() if p.startswith(folder)}

    def forget(self, stage: str) -> None:
        """Make DVC run a stage again, in place of skipping it or restoring any earlier output."""
        own_out = re.compile(rf"path: outputs/{re.escape(stage)}(/{SUMMARY_FILE})?\n".encode())
        for past_run in list(self.cache.glob("runs/*/*/*")):
            if past_run.exists() and own_out.search(past_run.read_bytes()):
                remove_tree(past_run.parent)  # all of one key; DVC fails on an empty folder
        if self._lock.get("stages", {}).pop(stage, None):
            save_params(self._workspace.dvc_lock, self._lock)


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
