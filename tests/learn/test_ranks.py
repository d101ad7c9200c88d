"""Training on several processes, and without waiting for the device."""

import multiprocessing
import os
import socket
import subprocess
import sys
import threading

import pytest
import torch

from milemark import MilemarkError, Simulator
from milemark.base.errors import TransientError
from milemark.learn import ranks, trainer
from milemark.learn.ppo import PpoRound
from milemark.learn.ranks import local_devices
from milemark.sim.memory import packing
from support.logs import LANES, street
from support.protos import write_records
from support.stages import GOAL, SMALL_PPO, Pipeline
from support.waits import Waits

SHARDED = [*SMALL_PPO, "train.ppo.shards=4"]
POLICY = "train/policy.safetensors"


@pytest.fixture
def logs(tmp_path):
    return write_records(tmp_path / "a.tfrecord", *(street(name, lanes=LANES) for name in "abcde"))


@pytest.fixture
def two_processes(monkeypatch):
    monkeypatch.setenv("MILEMARK_WORKERS", "2")
    monkeypatch.setattr(trainer, "WORTH_A_PROCESS", 1)


def test_one_process_two_and_a_run_whose_second_was_killed_give_the_same_weights(
    tmp_path, logs, monkeypatch, request
):
    run = Pipeline(tmp_path / "w", [logs], settings=SHARDED).run("train")
    expected = (run.outputs / POLICY).read_bytes()
    request.getfixturevalue("two_processes")
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    whole_round, before = PpoRound.run, set(multiprocessing.active_children())

    def kill_in_the_second_round(self, state, rollouts):
        if state.rounds == 1:
            (second,) = set(multiprocessing.active_children()) - before
            second.kill()
        whole_round(self, state, rollouts)

    with monkeypatch.context() as patch:
        patch.setattr(PpoRound, "run", kill_in_the_second_round)
        with pytest.raises(TransientError, match=r"process died\. Run again"):
            run.run_stage("train")
    assert run.summaries["train"].curves["ppo.kl"]  # the first round's outlast the failure
    run.run_stage("train")
    assert (run.outputs / POLICY).read_bytes() == expected
    assert set(multiprocessing.active_children()) == before


NEVER_NOTICES = """
import os, time
from milemark.learn import ranks

def prepare(rank):
    return lambda: os._exit(9)

if __name__ == "__main__":
    ranks.NOTICE_WITHIN = 0.1
    with ranks.LocalRanks(["cpu"] * 2, prepare).connected():
        time.sleep(600)  # as a collective under NCCL does
"""


def test_a_rank_that_dies_ends_a_run_whose_collectives_do_not_raise(tmp_path):
    (tmp_path / "run.py").write_text(NEVER_NOTICES)
    ended = subprocess.run(
        [sys.executable, tmp_path / "run.py"], capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 1
    assert "A training process died" in ended.stderr


def test_an_error_in_setting_up_the_group_is_shown_as_itself(monkeypatch):
    # PyTorch counts the failed group too. A later test's ranks would then differ on their group's
    # name, and wait for ever, so the count is put back.
    monkeypatch.setattr(torch.distributed.distributed_c10d._world, "group_count", 0)
    with (
        pytest.raises(MilemarkError, match=r"could not connect: .*nowhere://") as raised,
        ranks.joined(ranks.Rank(0, 2, "cpu"), "nowhere://"),
    ):
        pass
    assert not isinstance(raised.value, TransientError)


ONLY_FIRST = """
import multiprocessing
def term(obs, actions, result):
    return None if multiprocessing.parent_process() else 0 * result.reward
"""


def test_an_error_in_another_process_is_told_as_it_is(tmp_path, logs, monkeypatch, two_processes):
    run = Pipeline(tmp_path / "w", [logs], settings=[*SHARDED, "train.ppo.rewards=[first:term]"])
    (tmp_path / "w/first.py").write_text(ONLY_FIRST)
    monkeypatch.chdir(tmp_path / "w")
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(MilemarkError, match="first:term, which must return a tensor"):
        run.run("train")


def test_torchrun_leaves_the_stage_a_checkpoint_with_the_weights_of_one_process(
    tmp_path, logs, monkeypatch
):
    run = Pipeline(tmp_path / "w", [logs], settings=SHARDED).run("train")
    expected = (run.outputs / POLICY).read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [
            sys.executable,
            "-m",
            *launcher,
            f"--master-port={port}",
            "-m",
            "milemark.runner.torchrun",
        ],
        cwd=run.workspace.root,
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        check=True,
        timeout=300,
    )
    monkeypatch.delattr(PpoRound, "run")
    run.run_stage("train")
    assert (run.outputs / POLICY).read_bytes() == expected


@pytest.mark.parametrize(
    ("device", "shards", "cores", "gpus", "expected"),
    [
        ("cpu", 6, 4, 0, ["cpu"] * 3),
        ("cpu", 1, 8, 0, ["cpu"]),
        ("cuda", 8, 16, 2, ["cuda:0", "cuda:1"]),
        ("cuda", 8, 16, 1, ["cuda"]),
        ("cuda:1", 8, 16, 2, ["cuda:1"]),
    ],
)
def test_each_process_has_a_device_of_its_own_and_as_many_shards(
    monkeypatch, device, shards, cores, gpus, expected
):
    monkeypatch.setattr(ranks, "worker_count", lambda: cores)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert local_devices(device, shards, most=100) == expected


def test_the_stand_in_device_sees_each_kind_of_wait():
    values = torch.arange(3.0)
    with Waits().counting() as waits:
        assert values.sum() > 0
        assert len(values[values > 1]) == len(values.nonzero()) - 1
        values.tolist()
    assert set(waits.counts) == {"_local_scalar_dense", "indexing by a mask", "nonzero", "tolist"}


@pytest.mark.parametrize("task", ["sim.task=route", GOAL])
def test_the_host_reads_the_device_once_a_rollout_and_packs_no_map_itself(
    tmp_path, logs, monkeypatch, task
):
    settings = [task, *SMALL_PPO, "train.dagger.rounds=0"]
    run = Pipeline(tmp_path / "w", [logs], settings=settings).run("rollout")
    waits, rollouts, packers = Waits(), [], set()
    for name in ("step", "privileged_obs"):  # on the CPU these hand NumPy arrays to the kernels
        monkeypatch.setattr(Simulator, name, waits.ignoring(getattr(Simulator, name)))
    monkeypatch.setattr(PpoRound, "_means", waits.ignoring(PpoRound._means))  # once a round
    whole_round, collect, pack = PpoRound.run, PpoRound._collect, packing._pack_map

    def counted_round(*arguments):
        with waits.counting():
            whole_round(*arguments)

    monkeypatch.setattr(PpoRound, "run", counted_round)
    monkeypatch.setattr(PpoRound, "_collect", lambda self: rollouts.append(1) or collect(self))
    monkeypatch.setattr(
        packing, "_pack_map", lambda scene: packers.add(threading.current_thread()) or pack(scene)
    )
    run.run_stage("train")
    assert len(rollouts) > 1
    assert waits.counts == {"tolist": len(rollouts)}
    assert packers
    assert threading.current_thread() not in packers
