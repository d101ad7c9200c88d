import os
from unittest.mock import Mock

import psutil
import pytest

from milemark.falsification import proof
from milemark.features import frames
from milemark.geometry import log_contacts
from milemark.pipeline.cache import identity
from milemark.pipeline.rehearsal import rehearse
from milemark.runner.compile_ahead import _marker, compiling_ahead
from milemark.runner.processes import this_process
from milemark.tracking.records import Journal
from support.commands import wait_for

PLAY = """
import pathlib, time

def done():
    pass

def endless():
    pathlib.Path(__file__).with_name("started").touch()
    time.sleep(600)
"""


@pytest.fixture
def journal(tmp_path, monkeypatch):
    (tmp_path / "play.py").write_text(PLAY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("MILEMARK_WORKERS", "2")
    return Journal.begin(tmp_path, "milemark", this_process(), {})


def helpers():
    children = psutil.Process().children()
    return [child for child in children if "milemark.runner.compile_ahead" in child.cmdline()]


def test_a_finished_rehearsal_is_not_started_again(journal):
    with compiling_ahead("play:done", journal):
        wait_for(_marker("play:done").exists)
    with compiling_ahead("play:endless", journal):
        assert helpers() == []


def test_an_unfinished_rehearsal_ends_with_the_run_and_is_not_marked(journal, tmp_path):
    with compiling_ahead("play:endless", journal):
        wait_for((tmp_path / "started").exists)
        (helper,) = helpers()
    assert not helper.is_running()
    assert not _marker("play:endless").exists()


def test_one_core_is_left_to_the_stages(journal, monkeypatch):
    monkeypatch.setenv("MILEMARK_WORKERS", "1")
    with compiling_ahead("play:endless", journal):
        assert helpers() == []


def test_the_rehearsal_reaches_the_kernels_of_each_stage(monkeypatch):
    names = {
        identity: "_track_distances",
        frames: "look_around",
        log_contacts: "_find",
        proof: "_judge",
    }
    spies = {module: Mock(wraps=getattr(module, name)) for module, name in names.items()}
    for module, spy in spies.items():
        monkeypatch.setattr(module, names[module], spy)
    rehearse()
    assert [names[module] for module, spy in spies.items() if not spy.called] == []
