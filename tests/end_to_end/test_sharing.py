"""A workspace among others: a Dask cluster, DVC's remotes and experiments, and a wheel."""

import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack

import pytest

from milemark import FeatureDataset
from support.commands import (
    BIN,
    SET_TINY,
    command,
    environment,
    ledger,
    milemark,
    stages_that_ran,
    wait_for,
)
from support.real_data import ROOT
from support.servers import free_port, running
from support.stages import contents

pytestmark = pytest.mark.xdist_group("sharing")
SCENE = "synthetic-0000"
FATAL_BUILDER = """
import os, pathlib, numpy

def feature(*arguments):
    if fuse := os.environ.get("FUSE"):
        try:
            os.unlink(fuse)
        except FileNotFoundError:
            pass
        else:
            os.kill(os.getppid(), 9)  # the worker, whose process for this stage we are in
            os.kill(os.getpid(), 9)
    return {"one": numpy.ones(1)}
"""


def git(*words, cwd):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *who, *map(str, words)], cwd=cwd, check=True, capture_output=True)


@pytest.fixture(scope="module")
def pushed(tmp_path_factory, demo_folder):
    base = tmp_path_factory.mktemp("sharing")
    folder, logs = base / "first", shutil.copytree(demo_folder, base / "logs")
    git("init", folder, cwd=base)
    milemark("init", ".", cwd=folder)
    (folder / "fatal.py").write_text(FATAL_BUILDER)
    features = ["--set", 'cache.features=["ego_future", "fatal:feature"]']
    milemark("run", logs, *SET_TINY, *features, cwd=folder)
    command("dvc", "remote", "add", "--default", "store", base / "remote", cwd=folder)
    command("dvc", "push", cwd=folder)
    git("add", "-A", cwd=folder)
    git("commit", "-m", "First run", cwd=folder)
    shutil.rmtree(logs)
    return folder


@pytest.fixture
def clone(pushed, tmp_path):
    git("clone", pushed, "clone", cwd=tmp_path)
    return tmp_path / "clone"


def test_two_dask_workers_of_which_one_is_killed_give_the_outputs_of_a_local_run(
    pushed, clone, tmp_path, demo_folder
):
    (fuse := tmp_path / "fuse").touch()
    port, options = free_port(), {"cwd": tmp_path, "env": environment({"FUSE": str(fuse)})}
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with ExitStack() as stack:
        schedule = [BIN / "dask", "scheduler", f"--port={port}", *local]
        stack.enter_context(running(schedule, tmp_path / "scheduler.log", **options))
        work = [BIN / "dask", "worker", address, "--nthreads=1", "--no-nanny", *local]
        workers = [
            stack.enter_context(running(work, tmp_path / f"{n}.log", **options)) for n in "ab"
        ]
        wait_for(lambda: all("Registered" in (tmp_path / f"{n}.log").read_text() for n in "ab"))
        milemark("run", demo_folder, cwd=clone, env={"MILEMARK_DASK_SCHEDULER": address})
        assert {worker.poll() for worker in workers} == {None, -9}
    assert contents(clone / "outputs") == contents(pushed / "outputs")
    assert ledger(clone) == ledger(pushed)


def test_after_a_pull_the_same_logs_at_another_path_need_only_the_survey(clone, demo_folder):
    command("dvc", "pull", cwd=clone)
    milemark("run", demo_folder, cwd=clone)
    assert stages_that_ran(clone) == ["survey"]
    git("commit", "-am", "Logs here", cwd=clone)
    for key, value in (("name", "test"), ("email", "test@example.com")):
        git("config", f"user.{key}", value, cwd=clone)
    command("dvc", "exp", "run", "-S", "train.network.width=16", cwd=clone)
    assert stages_that_ran(clone) == ["survey", "train", "evaluate"]
    assert "self_play.ade" in command("dvc", "metrics", "diff", cwd=clone).stdout


def test_without_the_logs_a_pulled_cache_serves_everything_and_is_never_lost(pushed, clone):
    command("dvc", "pull", cwd=clone)
    assert ledger(clone) == ledger(pushed)
    assert "kept" in milemark("explain", SCENE, cwd=clone).stdout
    milemark("render", SCENE, cwd=clone)
    assert len(FeatureDataset(clone, "train")) > 0
    cache = contents(clone / "outputs/cache")
    refused = milemark("run", "--set", "cache.anchor_step=3", cwd=clone, ok=False)
    assert "cannot stand in" in refused.stderr
    done = milemark("run", "--set", "train.network.width=16", cwd=clone)
    assert "logs are not here" in done.stdout + done.stderr
    assert stages_that_ran(clone) == ["survey", "train", "evaluate"]
    assert contents(clone / "outputs/cache") == cache


def test_a_wheel_holds_all_that_init_and_run_need(tmp_path, demo_folder):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    where = command("python", "-c", "import milemark; print(milemark)", cwd=tmp_path, env=env)
    assert str(tmp_path) in where.stdout
    milemark("init", "traces", "--template", "traces", cwd=tmp_path, env=env)
    milemark("init", "w", cwd=tmp_path, env=env)
    milemark("run", demo_folder, "--until", "survey", cwd=tmp_path / "w", env=env)
    assert (tmp_path / "site/milemark/viz/report.html").exists()
