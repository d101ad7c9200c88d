import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import milemark
from milemark.jit import cache

KERNELS = "sim/backends/cpu_kernels.py"


@pytest.fixture
def folder_now(tmp_path, monkeypatch):
    """Gives the simulator's kernel folder as a new process would, for a copy of the source."""
    source = Path(milemark.__file__).parent
    shutil.copytree(source, tmp_path / "milemark", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(cache, "_HOME", tmp_path)
    monkeypatch.setattr(cache, "_imported_files", cache._imported_files.__wrapped__)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: cache.cache_folder.__wrapped__("kernels", tmp_path / "milemark" / KERNELS)


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("file", "change", "is_new"),
    [
        ("filters/controlled.py", "GOAL_RADIUS = 3.0", True),
        ("geometry/contact.py", "SAME_LEVEL = f32(3.0)", True),
        ("sim/tasks/lights.py", "RED = 7", True),
        ("routes/points.py", "SPACING = f32(1.0)", True),
        ("scene/__init__.py", "TIME_STEP = 0.2", True),
        ("sim/simulator.py", "# no kernel reads this", False),
    ],
)
def test_kernels_get_a_new_folder_when_anything_that_they_import_changes(
    folder_now, tmp_path, file, change, is_new
):
    before = folder_now()
    append(tmp_path / "milemark" / file, change)
    assert (folder_now() != before) == is_new


def test_a_new_folder_displaces_the_least_used_of_its_module_and_any_long_unused(
    folder_now, tmp_path
):
    root = tmp_path / "cache/milemark/kernels"
    ages = {f"kernels-{days}": days for days in range(1, 7)} | {"other-9": 9, "other-40": 40}
    for name, days in ages.items():
        (root / name).mkdir(parents=True)
        os.utime(root / name, (time.time() - days * 86400,) * 2)
    kept = {folder_now().name, "kernels-1", "kernels-2", "kernels-3", "other-9"}
    assert {folder.name for folder in root.iterdir()} == kept


SIMPLIFY = """
import numpy as np
from milemark.geometry.segments import simplified_points
import milemark.sim.backends.cpu_kernels
line = np.array([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]])
print(simplified_points(line, np.array([0, 3]), 0.1).tolist())
"""


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    home = tmp_path / "home"
    home.touch()  # not even root can make a folder in a file
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": ""}
    done = subprocess.run(
        [sys.executable, "-c", SIMPLIFY], env=environment, capture_output=True, text=True
    )
    assert done.stdout == "[True, False, True]\n", done.stderr
    assert not list(Path(milemark.__file__).parent.rglob("*.nbi"))
