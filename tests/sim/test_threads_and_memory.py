import gc
import threading

import pytest
import torch

from milemark import SimConfig, Simulator
from milemark.sim import crew
from support.commands import wait_for
from support.logs import KERBS, car, scene


def uneven_worlds():
    """Enough rows for four threads, and so unequal that the threads take each other's worlds."""
    sizes = [200, 0, 1, 3, 90, *[7] * 40]
    return [
        scene([car(10 * (i % 20), 4 * (i // 20), steps=12) for i in range(size)], edges=KERBS)
        for size in sizes
    ]


def everyone(worlds):
    return [range(len(world.agents)) for world in worlds]


@pytest.mark.parametrize("threads", [2, 4])
def test_every_output_of_every_step_is_the_same_on_any_number_of_threads(threads):
    worlds, config = uneven_worlds(), SimConfig(action_repeat=1)
    alone, shared = (
        Simulator(worlds, config, agents=everyone(worlds), threads=count) for count in (1, threads)
    )
    draws = torch.Generator().manual_seed(0)
    for _ in range(100):
        actions = torch.randint(91, (len(alone),), generator=draws)
        expected, got = alone.step(actions, restart=True), shared.step(actions, restart=True)
        assert all(map(torch.equal, (*got.obs, *got[1:]), (*expected.obs, *expected[1:])))


def test_a_simulators_threads_end_with_it():
    worlds, before = uneven_worlds(), set(threading.enumerate())
    sim = Simulator(worlds, agents=everyone(worlds), threads=3)
    helpers = set(threading.enumerate()) - before
    assert len(helpers) == 2
    del sim
    gc.collect()
    wait_for(lambda: not any(helper.is_alive() for helper in helpers), seconds=30)


def test_a_helper_leaves_alone_a_job_that_its_interrupted_leader_never_began():
    sim = Simulator([scene([car()])])
    team = sim._backend._crew
    team.run = lambda kernel, *arguments: kernel(crew.LEADER + 1, team.new_job(), *arguments)
    sim.step([[0, 0]])
    assert sim.steps.tolist() == [0]


@pytest.mark.parametrize(
    "hold",
    [lambda ego: ego, lambda ego: ego[:1], torch.Tensor.detach, torch.Tensor.numpy],
    ids=["tensor", "slice", "detached", "array"],
)
def test_an_output_is_never_written_again_while_any_view_of_it_is_held(hold):
    sim = Simulator([scene([car()])], SimConfig(action_repeat=1))
    held = [hold(sim.step([[1, 0]]).obs.ego) for _ in range(10)]
    speeds = [float(ego[0, 0]) * 40 for ego in held]
    assert speeds == pytest.approx([10 + 0.4 * tick for tick in range(1, 11)])


def test_outputs_that_are_let_go_are_used_again():
    sim = Simulator([scene([car()])], SimConfig(action_repeat=1))
    for _ in range(10):
        sim.step([[0, 0]])
    assert len(sim._backend._loans) == 1
