import copy
import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from milemark import MilemarkError, SimConfig, Simulator
from milemark.sim.memory.bank import MapBank
from support.commands import wait_for
from support.driving import assert_same, coast, fields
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
@pytest.mark.parametrize("task", ["goal", "route"])
def test_every_output_of_every_step_is_the_same_on_any_number_of_threads(threads, task):
    worlds, config = uneven_worlds(), SimConfig(task=task, action_repeat=1)
    alone, shared = (
        Simulator(worlds, config, agents=everyone(worlds), threads=count) for count in (1, threads)
    )
    draws = torch.Generator().manual_seed(0)
    for _ in range(40):
        actions = torch.randint(91, (len(alone),), generator=draws)
        expected, got = alone.step(actions, restart=True), shared.step(actions, restart=True)
        assert_same(got, expected)


def test_a_simulators_threads_end_with_it():
    worlds, before = uneven_worlds(), set(threading.enumerate())
    sim = Simulator(worlds, agents=everyone(worlds), threads=3)
    helpers = set(threading.enumerate()) - before
    assert 1 <= len(helpers) <= 2
    del sim
    gc.collect()
    wait_for(lambda: not any(helper.is_alive() for helper in helpers), seconds=30)


def test_threads_that_share_a_simulator_take_turns():
    long = scene([car(10 * (i % 20), 4 * (i // 20), speed=1, steps=201) for i in range(200)])
    others = [scene([car(y=4 * i) for i in range(count)]) for count in (1, 30, 250)]
    config = SimConfig(action_repeat=1)
    sim, alone = (Simulator([long] * count, config, threads=2) for count in (2, 1))

    def step():
        taken = 0
        while taken < 40:
            try:
                sim.step(coast(sim))
                taken += 1
            except MilemarkError as error:  # the rows have changed since they were counted
                assert "must have the shape" in str(error)

    def swap():
        for other in others * 15:
            sim.swap([1], [other])
            sim.reset([1])
            sim.snapshot()

    with ThreadPoolExecutor(3) as threads:
        for job in [threads.submit(work) for work in (step, step, swap)]:
            job.result()
    for _ in range(80):
        alone.step(coast(alone))
    assert_same([field[:200] for field in sim.observe()], alone.observe())


def interrupt_at(line, call):
    """Call with a Ctrl-C before so many lines of the simulator. Returns whether it got that far."""
    lines = itertools.count()

    def trace(frame, event, _):
        if "/milemark/sim/" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("rows", [[0], [0, 1]], ids=["as many rows", "more rows"])
def test_a_ctrl_c_at_any_line_of_a_swap_leaves_a_simulator_that_works(rows):
    old = scene([car(), car(9, 4)], edges=KERBS)
    new = scene([car(y=4 * i, speed=7) for i in range(7)], edges=[[(-9, -3), (60, -4)]])
    undisturbed = Simulator([old, old], agents=[[0], [1]])
    undisturbed.step(coast(undisturbed))
    start = undisturbed.snapshot()
    undisturbed.swap([0], [new], [rows])
    expected = undisturbed.step(coast(undisturbed))
    for line in itertools.count():
        bank = MapBank(undisturbed.device, start.pool.bank.packer)
        sim = Simulator([old, old], agents=[[0], [1]], bank=bank)
        sim.step(coast(sim))
        if not interrupt_at(line, lambda sim=sim: sim.swap([0], [new], [rows])):
            break
        twin = copy.copy(sim)
        twin.step(coast(twin), restart=True)
        assert torch.equal(twin.pose[-1], undisturbed.pose[-1]), line
        sim.swap([0], [new], [rows])
        assert_same(sim.step(coast(sim)), expected)
    assert line > 200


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


@pytest.mark.parametrize("task", ["goal", "route"])
def test_a_step_writes_every_value_of_out_and_nowhere_else(task):
    log = scene([car(), car(y=4, speed=-1), car(8, speed=0)], edges=KERBS)
    sim, twin = (Simulator([log], SimConfig(task=task), agents=[[0, 1]]) for _ in range(2))
    out = sim.empty_result()
    for _ in range(12):
        for field in fields(out):
            field.fill_(1)
        assert sim.step(coast(sim), out=out) is out
        assert_same(out, twin.step(coast(twin)))
    assert out.active.tolist() == [False, False]


@pytest.mark.parametrize(
    "spoil",
    [lambda ego: ego[:1], torch.Tensor.double, lambda ego: ego.T.contiguous().T],
    ids=["shape", "dtype", "strides"],
)
def test_an_out_that_kernels_cannot_write_to_is_refused(spoil):
    sim = Simulator([scene([car(), car(y=4)])])
    out = sim.empty_result()
    with pytest.raises(MilemarkError, match="`out` must hold ego as a contiguous float32"):
        sim.step(coast(sim), out=out._replace(obs=out.obs._replace(ego=spoil(out.obs.ego))))
    assert sim.steps.tolist() == [0]
