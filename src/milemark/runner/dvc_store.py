"""DVC's records of a workspace's outputs: dvc.lock, and the objects and past runs in its cache."""

import hashlib
import json
import os
import re
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from configobj import ConfigObj

from milemark.base.errors import MilemarkError, SettingError
from milemark.base.files import remove_tree
from milemark.settings.params import parse_yaml, save_params
from milemark.store.outputs import SUMMARY_FILE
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
