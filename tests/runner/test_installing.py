"""The scripts with which `make` and the Dockerfile install the dependencies."""

import os
import subprocess
import sys

import pytest

from support.real_data import ROOT

INDEX = "file:///the/cpu/index"
# Stands in for `python -m pip`: it succeeds only if its arguments hold the word $SUCCEEDS.
PIP = '#!/bin/sh\necho "$*" >> "$0.calls"\ncase "$*" in *$SUCCEEDS*) ;; *) exit 1 ;; esac\n'


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyPI's build has no CUDA libraries")
@pytest.mark.parametrize(
    ("succeeds", "installs", "falls_back"),
    [("show", 0, False), ("install", 1, False), (INDEX, 2, False), ("nothing", 2, True)],
    ids=["installed already", "on a mirror", "on PyTorch's index", "nowhere"],
)
def test_the_cpu_build_is_taken_where_it_can_be_had(tmp_path, succeeds, installs, falls_back):
    (python := tmp_path / "python").write_text(PIP)
    python.chmod(0o755)
    env = os.environ | {"SUCCEEDS": succeeds, "TORCH_CPU_INDEX": INDEX}
    script = ["sh", "tools/install_cpu_torch.sh", python]
    said = subprocess.check_output(script, cwd=ROOT, env=env, text=True)
    calls = (tmp_path / "python.calls").read_text().splitlines()[1:]
    assert len(calls) == installs
    assert all("--no-deps" in call and call.endswith("+cpu") for call in calls)
    assert ("default build" in said) == falls_back


def test_the_images_dependency_layer_holds_the_chosen_extras_and_no_others():
    script = [sys.executable, "tools/list_dependencies.py", "nuplan,s3"]
    listed = subprocess.check_output(script, cwd=ROOT, text=True)
    assert all(f"\n{name}>=" in listed for name in ("torch", "pyproj", "s3fs"))
    assert "gcsfs" not in listed
