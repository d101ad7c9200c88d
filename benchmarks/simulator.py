"""Controlled-agent steps a second, with observations, rewards and resets, under random actions.

A step is one 0.1 s advance of one active agent with a fresh observation. As in PufferDrive, actions
are drawn from 7 x 13 discrete ones, the radius is 50 m, and agents drive on after a contact.
It needs only NumPy, Numba, PyTorch, PyArrow and safetensors, and numba-cuda for a GPU.
"""

import argparse
import itertools
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

from milemark.base.errors import MilemarkError
from milemark.scene import Scene
from milemark.sim.casting import cast_worlds
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec
from milemark.store.scenes import INDEX_FILE, SceneStore

EPISODES = 2  # in a lap
_BARE = {"rays": 0, "max_lights": 0, "conflicts": False}
SIZES = {
    "peer": {"max_partners": 31, "max_segments": 128} | _BARE,
    "small": {"max_partners": 8, "max_segments": 32} | _BARE,
    "default": {},
    "driver": {"max_partners": 0, "max_segments": 0} | _BARE | {"manoeuvres": True},  # on a route
    "none": {"max_partners": 0, "max_segments": 0} | _BARE,
}


def load(source: Path) -> list[Scene]:
    if (source / INDEX_FILE).exists():
        return [ref.load() for ref in SceneStore(source)]
    from milemark.readers.logs import read

    return list(read(source))


def batch_of(worlds: list[WorldSpec], agents: int) -> list[WorldSpec]:
    """The worlds in turn, and round again, until they have that many agents."""
    batch, cycle = [], itertools.cycle(world for world in worlds if len(world.agents))
    while agents > 0:
        batch.append(next(cycle))
        agents -= len(batch[-1].agents)
    return batch


class Course:
    """A fixed run of actions, whose steps are counted once so that counting is not timed."""

    def __init__(self, sim: Simulator) -> None:
        self._sim, self._steps = sim, 0
        shape = (EPISODES * 91, len(sim))  # whole episodes: early and late steps differ in cost
        self._actions = torch.randint(len(sim.action_table), shape, device=sim.device).unbind()
        sim.reset()
        for action in self._actions:
            self._steps += int(sim.active.sum())
            self._result = sim.step(action, restart=True)

    def rate(self, seconds: float) -> float:
        sim, laps, started = self._sim, 0, time.perf_counter()
        while time.perf_counter() - started < seconds:
            sim.reset()
            for action in self._actions:
                sim.step(action, restart=True, out=self._result)
            self._result.active.cpu()  # a GPU has finished once it answers
            laps += 1
        return laps * self._steps / (time.perf_counter() - started)


def filled_slots(sim: Simulator) -> tuple[float, float]:
    sim.reset()
    totals = torch.zeros(3)
    for _ in range(91):
        result = sim.step(torch.randint(len(sim.action_table), (len(sim),)), restart=True)
        totals += torch.stack(
            [result.obs.partner_mask.sum(), result.obs.road_mask.sum(), result.active.sum()]
        ).cpu()
    return float(totals[0] / totals[2]), float(totals[1] / totals[2])


def peer_rate(command: str, agents: int, seconds: float) -> float:
    words = [*shlex.split(command), str(agents), str(seconds)]
    return float(subprocess.check_output(words, text=True).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="logs, or a workspace's outputs/cache/scenes")
    parser.add_argument("--agents", type=int, nargs="+", default=[1000, 16000])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["peer", "small", "default"])
    parser.add_argument("--task", choices=["goal", "route"], default="goal")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="of one measurement")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--peer", help="a command that takes AGENTS SECONDS, and prints its steps a second last"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    scenes = load(arguments.source)
    worlds = cast_worlds(scenes, None, SimConfig())
    threads = arguments.threads if arguments.device == "cpu" else [1]
    for agents, size in itertools.product(arguments.agents, arguments.sizes):
        config = SimConfig(task=arguments.task, action_repeat=1, on_contact="ignore", **SIZES[size])
        batch = batch_of(worlds, agents)
        sims = [Simulator(batch, config, arguments.device, threads=n) for n in threads]
        partners, segments = filled_slots(sims[0])
        print(
            f"{len(sims[0]):,} agents in {len(batch):,} worlds; {partners:.1f} of "
            f"{config.max_partners} partners, "
            f"{segments:.1f} of {config.max_segments} segments, {config.rays} rays"
        )
        courses = [Course(sim) for sim in sims]
        rounds = [
            [course.rate(arguments.seconds) for course in courses]
            + ([peer_rate(arguments.peer, agents, arguments.seconds)] if arguments.peer else [])
            for _ in range(arguments.rounds)
        ]
        labels = [f"{n} threads" for n in threads] + ["the peer"] * bool(arguments.peer)
        for column, label in enumerate(labels):
            ratio = statistics.median(row[column] / row[0] for row in rounds)
            versus = (
                f"; ours is {1 / ratio:.2f}x"
                if label == "the peer"
                else f"; {ratio:.2f}x the first" * bool(column)
            )
            print(
                f"  {label}: {statistics.median(row[column] for row in rounds):,.0f} a "
                f"second{versus}"
            )


if __name__ == "__main__":
    try:
        main()
    except MilemarkError as error:
        sys.exit(str(error))
