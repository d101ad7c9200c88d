"""The CUDA back end without a GPU: compiled to PTX, and run by Numba's simulator."""

import inspect
import os
import re
import subprocess
import sys
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from milemark import MilemarkError, SimConfig, Simulator
from milemark.gated.observation import GatedSimConfig
from milemark.sim.backends import devices
from milemark.sim.memory.bank import Capacity
from milemark.sim.memory.buffers import DeviceArray
from milemark.sim.memory.pool import PoolLayout
from milemark.sim.parity import crossing
from milemark.sim.simulator import choose_device
from support.real_data import ROOT

pytest.importorskip("numba_cuda")

from milemark.gated import cuda_kernels as gated_kernels
from milemark.sim.backends import cuda_kernels, cuda_launch, warps
from milemark.sim.backends.cuda import CudaBackend

KERNELS = [
    function
    for module in (cuda_kernels, gated_kernels)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__
    and inspect.signature(function).return_annotation is None
]
MAX_PARAMETER_BYTES = 32764  # of a launch, from Volta on


def as_on_device(argument):
    if isinstance(argument, np.ndarray):
        return DeviceArray(torch.zeros(1), argument.shape, argument.dtype)
    return type(argument)(*map(as_on_device, argument)) if isinstance(argument, tuple) else argument


def leaves(argument):
    if isinstance(argument, tuple):
        return [leaf for part in argument for leaf in leaves(part)]
    return [argument]


@pytest.fixture
def launches(monkeypatch):
    """The arguments that the back end gives each kernel."""
    given = {}

    def launch(self, kernel, threads, *arguments):
        given[kernel] = tuple(map(as_on_device, arguments))

    monkeypatch.setattr(CudaBackend, "_launch", launch)
    monkeypatch.setattr("milemark.sim.simulator.open_backend", lambda *_: CudaBackend("cpu"))
    for config in (GatedSimConfig(task="route"), SimConfig(task="route", manoeuvres=True)):
        sim = Simulator([crossing()], config)
        sim.expert_actions()
        sim.step(torch.zeros(len(sim), 2))
    return given


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_every_kernel_compiles_for_sm_90_and_takes_the_launchers_words(
    kernel, launches, monkeypatch
):
    # Compiling a called function asks the driver for nothing but this.
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    ptx = cuda_launch.ptx_of(kernel, launches[kernel], (9, 0))
    assert ".target sm_90" in ptx
    assert ".f64" not in ptx
    assert ".extern" not in ptx  # the launcher links nothing
    (declarations,) = re.findall(rf"\.entry {kernel.__name__}\((.*?)\)", ptx, re.DOTALL)
    kinds = {np.float32: "f32", bool: "u8"}
    expected = [
        kinds.get(type(leaf), "u64")
        for leaf in leaves(launches[kernel])
        for _ in cuda_launch.words_of(leaf)
    ]
    assert re.findall(r"\.param \.(\w+)", declarations) == expected
    assert 8 * len(expected) <= MAX_PARAMETER_BYTES


@pytest.mark.parametrize(("version", "is_too_old"), [(12080, True), (13000, False), (14010, False)])
def test_a_driver_older_than_the_compiler_is_named_as_such(monkeypatch, version, is_too_old):
    success = cuda_launch.driver.CUresult.CUDA_SUCCESS
    monkeypatch.setattr(cuda_launch.driver, "cuDriverGetVersion", lambda: (success, version))
    refusal = pytest.raises(MilemarkError, match=r"too old: it runs CUDA 12\.8.* CUDA 13\.0")
    with refusal if is_too_old else nullcontext():
        cuda_launch._require_recent_driver((9, 0))


def test_an_array_is_passed_as_numbas_own_structure():
    array = np.zeros((3, 5, 2), np.float32)
    tensor = torch.from_numpy(array)
    words = cuda_launch.words_of(DeviceArray(tensor, array.shape, array.dtype))
    assert words == [0, 0, array.size, 4, array.ctypes.data, *array.shape, *array.strides]


def test_small_worlds_share_a_warp_and_each_team_waits_for_its_own_threads_alone():
    actors = [1, 30, 8, 9, 1, 2, 3]
    rooms = [Capacity(rows=n, learned=0, actors=n, slots=32, trajectory=0) for n in actors]
    layout = PoolLayout(rooms, record=False, device=torch.device("cpu"))
    teams = warps.teams_of(layout.first_actor, layout.device)
    threads_of, masks = defaultdict(list), defaultdict(set)
    for thread in range(warps.thread_count(teams)):
        place, team = warps.world_team_of(teams, thread)
        world = teams.worlds[place]
        assert team.place == len(threads_of[world])
        threads_of[world].append(thread)
        masks[world].add((team.size, team.mask))
    assert [len(threads_of[world]) for world in range(7)] == [8, 32, 8, 32, 8, 8, 8]
    for world, threads in threads_of.items():
        assert len({thread // 32 for thread in threads}) == 1
        assert masks[world] == {(len(threads), sum(1 << thread % 32 for thread in threads))}


SIMULATED = """
import support.simulated_warps
from benchmarks.device_checks import Trial, checks
from benchmarks.towns import logged_town
from milemark import SimConfig, TrafficConfig

config = SimConfig(max_partners=2, max_segments=3, rays=3, max_lights=1, action_repeat=2)
traffic = TrafficConfig(cars=4, lane_per_car=150, seconds=1, erratic=0.3, pedestrians=1)
trial = Trial([logged_town(0, cars=4, seconds=1)], config, traffic, steps=6)
for name, check in checks(trial, "cuda").items():
    print(name, check())
"""


def test_the_kernels_give_the_cpus_answers_under_the_cuda_simulator():
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("src", "tests"))
    done = subprocess.run(
        [sys.executable, "-c", SIMULATED],
        cwd=ROOT,
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_auto_takes_a_working_gpu_only_where_it_pays_and_cuda_always(monkeypatch):
    monkeypatch.setattr(devices, "_gpu_is_present", lambda: True)
    monkeypatch.setattr(devices, "_objection", lambda *_: "")
    assert choose_device("auto") == "cuda"
    assert choose_device("auto", gpu_pays=False) == "cpu"
    assert choose_device("cuda", gpu_pays=False) == "cuda"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a usable GPU")
def test_auto_says_why_a_gpu_cannot_be_used_and_cuda_insists(monkeypatch, capsys):
    monkeypatch.setattr(devices, "_gpu_is_present", lambda: True)
    assert choose_device("auto") == "cpu"
    assert "cannot use CUDA" in capsys.readouterr().err
    with pytest.raises(MilemarkError, match="cannot use CUDA"):
        choose_device("cuda")
    with pytest.raises(MilemarkError, match="auto, cpu, cuda"):
        choose_device("gpu")
