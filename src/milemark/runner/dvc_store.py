"""DVC's records of a workspace's outputs: dvc.lock, and the objects and past runs in its cache."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from configobj import ConfigObj

from milemark.base.errors import MilemarkError, SettingError
from milemark.base.files import remove_tree
from milemark.settings.params import parse_yaml, save_params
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

    def listing(self, stage: str) -> Listing:
        """Return the files that dvc.lock has for a stage's folder, or none if that is not known."""
        for out in self._lock.get("stages", {}).get(stage, {}).get("outs", []):
            if out.get("path") == f"outputs/{stage}" and "md5" in out:
                return _read_listing(self.object(out["md5"]))
        return {}

    def all_listings(self) -> Iterator[Listing]:
        return map(_read_listing, self.cache.glob("files/md5/*/*.dir"))

    def forget(self, stage: str) -> None:
        """Make DVC run a stage again, in place of skipping it or restoring any earlier output."""
        for past_run in list(self.cache.glob("runs/*/*/*")):
            if past_run.exists() and f"path: outputs/{stage}\n".encode() in past_run.read_bytes():
                remove_tree(past_run.parent)  # all of one key; DVC fails on an empty folder
        if self._lock.get("stages", {}).pop(stage, None):
            save_params(self._workspace.dvc_lock, self._lock)
