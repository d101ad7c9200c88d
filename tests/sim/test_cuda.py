"""The CUDA back end without a GPU: compiled to PTX, and run by Numba's simulator."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numba
import pytest
import torch

from milemark import MilemarkError, Simulator
from milemark.sim import devices, parity
from milemark.sim.memory.tables import Feedback, Seen

pytest.importorskip("numba_cuda")


@pytest.mark.parametrize("name", ["advance", "look", "fill", "forecast", "steer"])
def test_every_kernel_compiles_for_sm_90_without_float64(name, monkeypatch):
    from milemark.sim import cuda_kernels

    # Compiling a called function asks the driver for nothing but this.
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    sim = Simulator([parity.crossing()], agents=[[0]])
    result, all_, actions = sim.step([[0, 0]]), sim._arguments, torch.zeros(1, 2).numpy()
    seen, feedback = (
        Seen(*(t.numpy() for t in result.obs)),
        Feedback(*(t.numpy() for t in result[1:])),
    )
    arguments = {
        "advance": (*all_[:-1], feedback, actions, feedback.active, 3, 0, True),
        "look": (*all_, seen, feedback.active),
        "fill": (*all_, seen, 32),
        "forecast": (all_.sensors, seen),
        "steer": (all_.library, *all_[2:5], all_.library.paths, actions, 0, 3),
    }[name]
    ptx, _ = cuda_kernels.cuda.compile_ptx(
        getattr(cuda_kernels, name), tuple(map(numba.typeof, arguments)), cc=(9, 0)
    )
    assert ".target sm_90" in ptx
    assert ".f32" in ptx
    assert re.findall(r".*\.f64.*", ptx) == []


SIMULATED = """
import numpy as np, torch, milemark
from milemark.sim import devices, parity
assert devices.choose_device("cuda") == "cuda"
config = milemark.SimConfig(max_partners=2, max_segments=3, rays=5,
    on_contact="stop", action_repeat=2)
found = parity.compare([parity.crossing()] * 2, config, "cuda", 8, [[0, 1, 4], [2, 3]])
assert found.rows > 20 and not found.differing, found
played = []
for device in ("cpu", "cuda"):
    sim = milemark.Simulator([parity.crossing()] * 2, config, device,
        agents=[[0], [2]], record=True)
    sim.step(torch.tensor([3, 80]))
    sim.swap([0], [parity.crossing()], [[1, 3]])
    sim.step(sim.track(torch.ones(3, 4, 2)))
    played.append(np.concatenate([sim.played(w).agents.position for w in (0, 1)]))
np.testing.assert_allclose(*played, atol=1e-3)
sim._launch(np.full((3, 2), np.nan, np.float32), sim._no_resets_view, 1, False)  # unchecked
try:
    sim.events()
except milemark.MilemarkError as error:
    print(error)
"""


def test_the_kernels_give_the_cpus_answers_under_the_cuda_simulator():
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run(
        [sys.executable, "-c", SIMULATED], env=simulated, capture_output=True, text=True
    )
    assert "of row 0 (track crossing/1) holds NaN" in done.stdout, done.stderr


def test_the_known_answer_scene_has_every_kind_of_event():
    sim = Simulator([parity.crossing()], agents=[[0, 1, 2, 3]])
    for _ in range(4):
        sim.step(sim.expert_actions())
    events = sim.events()
    assert all(
        steps.max() > 0
        for steps in (
            events.goal_step,
            events.collision_step,
            events.offroad_step,
            events.red_light_step,
        )
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a usable GPU")
def test_auto_says_why_a_gpu_cannot_be_used_and_cuda_insists(monkeypatch, capsys):
    monkeypatch.setattr(devices, "_gpu_is_present", lambda: True)
    assert devices.choose_device("auto") == "cpu"
    assert "cannot use CUDA" in capsys.readouterr().err
    with pytest.raises(MilemarkError, match="cannot use CUDA"):
        devices.choose_device("cuda")
    with pytest.raises(MilemarkError, match="auto, cpu, cuda"):
        devices.choose_device("gpu")
