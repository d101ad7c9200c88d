"""Controlled-agent steps a second, with observations, rewards and resets.

A step is one advance of one active agent with a fresh observation. For the sizes it is 0.1 s long,
and as in PufferDrive, actions are drawn from 7 x 13 discrete ones, the radius is 50 m, and agents
drive on after a contact. `plain` and `driver` are the route task as the plain recipe and the
default driver have it, under IDM's actions, since random ones would soon leave the route.
It needs only NumPy, Numba, PyTorch, PyArrow and safetensors, and numba-cuda for a GPU.
"""

import argparse
import itertools
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from milemark.base.errors import MilemarkError
from milemark.learn.inputs import input_fields
from milemark.scene import Scene
from milemark.settings.presets import DRIVING_PRESETS, Recipe, recipe_values
from milemark.sim.agent_selection import world_specs
from milemark.sim.config import SimConfig, Task
from milemark.sim.observation import only_read
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec
from milemark.store.scenes import INDEX_FILE, SceneStore

EPISODES = 2  # in a lap
_BARE = {"rays": 0, "max_lights": 0, "conflicts": False}
SIZES = {
    "peer": {"max_partners": 31, "max_segments": 128} | _BARE,
    "small": {"max_partners": 8, "max_segments": 32} | _BARE,
    "default": {},
    "none": {"max_partners": 0, "max_segments": 0} | _BARE,
}
RECIPES = {"plain": Recipe("route", "plain"), "driver": Recipe("route", "quick")}


def config_of(size: str, task: Task) -> SimConfig:
    """Return the settings of a size on a task, or the `sim` of a policy that a recipe trains."""
    if size in SIZES:
        return SimConfig(task=task, action_repeat=1, on_contact="ignore", **SIZES[size])
    values = recipe_values(DRIVING_PRESETS, RECIPES[size])
    sim = SimConfig(task="route", manoeuvres=values["sim.manoeuvres"])
    return only_read(sim, input_fields(values["train.network.inputs"]))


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

    def __init__(self, sim: Simulator, *, on_route: bool) -> None:
        self._sim, self._steps, self._actions = sim, 0, []
        filled = torch.zeros(2, device=sim.device)
        sim.reset()
        # Whole episodes: early and late steps differ in cost.
        for _ in range(EPISODES * 91 // sim.config.action_repeat):
            random = torch.randint(len(sim.action_table), (len(sim),), device=sim.device)
            self._actions.append(sim.idm_actions() if on_route else random)
            self._steps += int(sim.active.sum())
            self._result = sim.step(self._actions[-1], restart=True)
            obs = self._result.obs
            filled += torch.stack([obs.partner_mask.sum(), obs.road_mask.sum()])
        self.partners, self.segments = (filled / self._steps).tolist()  # seen in a mean step

    def rate(self, seconds: float, clock: Callable[[], float]) -> float:
        sim, laps, started = self._sim, 0, clock()
        while clock() - started < seconds:
            sim.reset()
            for action in self._actions:
                sim.step(action, restart=True, out=self._result)
            self._result.active.cpu()  # a GPU has finished once it answers
            laps += 1
        return laps * self._steps / (clock() - started)


def peer_rate(command: str, agents: int, seconds: float) -> float:
    words = [*shlex.split(command), str(agents), str(seconds)]
    return float(subprocess.check_output(words, text=True).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="logs, or a workspace's outputs/cache/scenes")
    parser.add_argument("--agents", type=int, nargs="+", default=[1000, 16000])
    parser.add_argument(
        "--sizes", nargs="+", choices=[*SIZES, *RECIPES], default=["peer", *RECIPES]
    )
    parser.add_argument("--action-repeat", type=int, help="ticks in a step, if not its own")
    parser.add_argument("--task", choices=["goal", "route"], default="goal", help="of the sizes")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="of one measurement")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--peer",
        help="a command that takes AGENTS SECONDS, and prints its 0.1 s steps a second last",
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    scenes = load(arguments.source)
    worlds = world_specs(scenes, None, SimConfig())
    threads = arguments.threads if arguments.device == "cpu" else [1]
    # One thread is timed by its processor time, which other work on the machine disturbs less.
    clock = time.process_time if (arguments.device, threads) == ("cpu", [1]) else time.perf_counter
    for agents, size in itertools.product(arguments.agents, arguments.sizes):
        config = config_of(size, arguments.task)
        config = replace(config, action_repeat=arguments.action_repeat or config.action_repeat)
        batch = batch_of(worlds, agents)
        sims = [Simulator(batch, config, arguments.device, threads=n) for n in threads]
        courses = [Course(sim, on_route=size in RECIPES) for sim in sims]
        print(
            f"{size}: {len(sims[0]):,} agents in {len(batch):,} worlds; {courses[0].partners:.1f} "
            f"of {config.max_partners} partners, {courses[0].segments:.1f} of "
            f"{config.max_segments} segments, {config.rays} rays"
        )
        rounds = [
            [course.rate(arguments.seconds, clock) for course in courses]
            + ([peer_rate(arguments.peer, agents, arguments.seconds)] if arguments.peer else [])
            for _ in range(arguments.rounds)
        ]
        labels = [f"{n} threads" for n in threads] + ["the peer"] * bool(arguments.peer)
        for column, label in enumerate(labels):
            ratio = statistics.median(row[column] / row[0] for row in rounds)
            versus = f"; {ratio:.2f}x the first" * bool(column)
            if label == "the peer":
                seconds = config.action_repeat / ratio
                versus = f"; ours is {1 / ratio:.2f}x, and {seconds:.2f}x in simulated seconds"
            rate = statistics.median(row[column] for row in rounds)
            print(f"  {label}: {rate:,.0f} a second{versus}")


if __name__ == "__main__":
    try:
        main()
    except MilemarkError as error:
        sys.exit(str(error))
