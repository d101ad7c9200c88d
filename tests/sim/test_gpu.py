"""The CUDA back end on hardware. On a bare host: python -m pytest --noconftest THIS_FILE"""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from benchmarks.gpu_check import run_checks
from benchmarks.towns import logged_town

from milemark import SimConfig, Simulator
from milemark.sim.backends.devices import choose_device
from milemark.sim.parity import crossing

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]


def test_auto_takes_the_gpu():
    assert choose_device("auto") == "cuda"


def test_the_gpu_gives_the_cpus_answers():
    assert run_checks([logged_town(seed) for seed in range(6)], "cuda")


@pytest.mark.parametrize("task", ["goal", "route"])
def test_a_step_never_waits_for_the_device(task):
    sim = Simulator([crossing()] * 4, SimConfig(task=task), "cuda")
    resets = torch.tensor([True, False, False, False], device="cuda")
    result = sim.step(sim.expert_actions())
    torch.cuda.set_sync_debug_mode("error")
    try:
        sim.step(sim.expert_actions(), restart=True, reset=resets, out=result)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sim.steps.tolist() == [0, 6, 6, 6]


def test_a_new_thread_can_step():
    sim = Simulator([crossing()], device="cuda")
    actions = sim.expert_actions()
    result = sim.step(actions)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(sim.step, actions, out=result).result()
    assert sim.steps.tolist() == [6]
