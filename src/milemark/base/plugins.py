"""The user's own code, named by import path: `module` or `module:object`."""

import importlib
import sys
import traceback
from functools import reduce
from pathlib import Path
from typing import Any

from milemark.base.errors import SettingError


def module_of(path: str) -> str:
    return path.partition(":")[0]


def load_plugin(path: str, setting: str, workspace: Path | None = None) -> Any:
    """Import a plug-in. Modules in the workspace, by default the current folder, are found too."""
    folders = [workspace, workspace / "stages"] if workspace else [Path.cwd()]
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    module, _, name = path.partition(":")
    try:
        return reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
    except Exception as error:  # importing runs the user's code
        raise SettingError(
            f"{setting} names {path}, which cannot be loaded: {describe(error)}"
        ) from error


def describe(error: Exception) -> str:
    """Put an error in the user's code on one line, with the place that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = (
        f for f in frames if not {"milemark", "importlib"} & set(Path(f.filename).parts[-3:-1])
    )
    place = next(
        (f" ({Path(f.filename).name}, line {f.lineno})" for f in theirs if "<" not in f.filename),
        "",
    )
    return f"{type(error).__name__}: {' '.join(str(error).split())}{place}"
