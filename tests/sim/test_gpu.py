"""The CUDA back end on hardware. On a bare host: python -m pytest --noconftest THIS_FILE"""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from benchmarks.gpu_check import run_checks, sources_of
from benchmarks.towns import logged_town
from benchmarks.training_rate import recipe_job
from torch.nn.utils import parameters_to_vector

from milemark import SimConfig, Simulator
from milemark.learn.trainer import Trainer
from milemark.settings.presets import Recipe
from milemark.sim.parity import crossing
from milemark.sim.simulator import choose_device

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


@pytest.mark.parametrize("task", ["goal", "route"])
def test_training_with_cuda_graphs_learns_what_it_does_without(task, monkeypatch):
    monkeypatch.setenv("MILEMARK_WORKERS", "1")
    sources, weights = sources_of(None)[:4], []
    small = {"scenes": 4, "replay_worlds": 16, "batch_size": 512, "shards": 1, "bf16": False}
    with recipe_job(sources, 4, Recipe(task, "quick"), "cuda", steps=40_000, **small) as job:
        for has_graphs in (True, False):
            monkeypatch.setattr(torch.backends.cuda, "is_built", lambda on=has_graphs: on)
            trainer = Trainer(job, "cuda")
            trainer.run()
            weights.append(parameters_to_vector(trainer.policy.parameters()))
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


def test_a_new_thread_can_step():
    sim = Simulator([crossing()], device="cuda")
    actions = sim.expert_actions()
    result = sim.step(actions)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(sim.step, actions, out=result).result()
    assert sim.steps.tolist() == [6]
