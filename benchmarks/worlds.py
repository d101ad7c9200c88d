"""What changing scenes, inactive rows and the environments cost, beside the raw simulator.

Each figure is the median ratio of measurements that take turns, in processor time on one thread.
Actions are random, and the raw simulator restarts its worlds and writes into `out`.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks.simulator import batch_of, load
from milemark.envs import DrivingParallelEnv, DrivingVectorEnv
from milemark.sim.agent_selection import world_specs
from milemark.sim.config import SimConfig, Task
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

ROUNDS = 9
STEPS = 120  # in a round
WORLDS = 640
Work = Callable[[], float]  # does some, and returns how much


def rate_ratio(work: Work, reference: Work) -> tuple[float, float]:
    """Return the median of `work`'s rate over `reference`'s, and the median rate of `reference`."""

    def rate(job: Work) -> float:
        started = time.process_time()
        return job() / (time.process_time() - started)

    work()
    reference()
    rounds = [(rate(work), rate(reference)) for _ in range(ROUNDS)]
    ratio = statistics.median(ours / theirs for ours, theirs in rounds)
    return ratio, statistics.median(theirs for _, theirs in rounds)


def random_actions(rows: int, steps: int = STEPS) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (steps, rows, 2)).astype(np.float32)


def stepping(
    sim: Simulator, steps: int = STEPS, *, count_rows: bool = False, restart: bool = True
) -> Work:
    """Return work that counts steps, or the rows that are active in them."""
    actions = random_actions(len(sim), steps)
    result = sim.empty_result()
    active = result.active.numpy()

    def work() -> float:
        done = 0
        for action in actions:
            sim.step(action, restart=restart, out=result)
            done += np.count_nonzero(active) if count_rows else 1
        return done

    return work


def one_agent_worlds(worlds: Sequence[WorldSpec], count: int) -> list[WorldSpec]:
    tracks = [world._replace(agents=agent) for world in worlds for agent in world.agents[:, None]]
    return [tracks[i] for i in np.random.default_rng(0).integers(len(tracks), size=count)]


def measure_swap(worlds: Sequence[WorldSpec], config: SimConfig) -> None:
    batch = list(itertools.islice(itertools.cycle(worlds), WORLDS))
    sim = Simulator(batch, config, threads=1)
    obs = sim.reset()
    alike = [[other for other in worlds if len(other.agents) == len(w.agents)] for w in batch]
    replacements = itertools.cycle(np.random.default_rng(0).integers(WORLDS, size=1000).tolist())

    def swap_alike() -> float:
        for turn, world in enumerate(itertools.islice(replacements, 100)):
            sim.swap([world], [alike[world][turn % len(alike[world])]], out=obs)
        return 100

    fewest = min(worlds, key=lambda world: len(world.agents))
    most = max(worlds, key=lambda world: len(world.agents))

    def swap_unlike() -> float:
        nonlocal obs
        for spec in (fewest, most, batch[0]):
            obs = sim.swap([0], [spec], out=obs)
        return 3

    step = stepping(Simulator(batch, config, threads=1), steps=10)
    for name, work in (("as many rows", swap_alike), ("another number of rows", swap_unlike)):
        ratio, _ = rate_ratio(work, step)
        print(f"swap of one world of {WORLDS}, {name}: {1 / ratio:.1%} of a step of all")


def measure_inactive_rows(worlds: Sequence[WorldSpec], task: Task) -> None:
    batch = batch_of(worlds, 2000)
    remove = Simulator(batch, SimConfig(task=task, on_contact="remove"), threads=1)
    ignore = Simulator(batch, SimConfig(task=task, on_contact="ignore"), threads=1)
    works = [stepping(sim, 60, count_rows=True) for sim in (remove, ignore)]
    ratio, _ = rate_ratio(*works)
    shares = [work() / 60 / len(remove) for work in works]
    print(
        f"active steps a second, remove over ignore: {ratio:.0%} "
        f"(with {shares[0]:.0%} and {shares[1]:.0%} of the rows active)"
    )
    while remove.active.any():
        remove.step(torch.zeros(len(remove), 2))
    ratio, _ = rate_ratio(stepping(remove, 60, restart=False), stepping(ignore, 60))
    print(f"an inactive row: {shares[1] / ratio:.1%} of an active one")


def measure_vector(worlds: Sequence[WorldSpec], config: SimConfig, count: int) -> None:
    env = DrivingVectorEnv(worlds, count, config, threads=1)
    for seed in range(8 * sum(len(world.agents) for world in worlds) // count):
        env.reset(seed=seed)  # until nearly every track has been packed
    actions = random_actions(count)

    def work() -> float:
        for action in actions:
            env.step(action)
        return len(actions)

    raw = stepping(Simulator(one_agent_worlds(worlds, count), config, threads=1))
    ratio, rate = rate_ratio(work, raw)
    print(f"DrivingVectorEnv of {count}: {ratio:.0%} of {rate * count:,.0f} steps a second")


def parallel_ratio(world: WorldSpec, config: SimConfig) -> float:
    env = DrivingParallelEnv([world], config)
    names = env.possible_agents
    actions = [dict(zip(names, step, strict=True)) for step in random_actions(len(names))]

    def work() -> float:
        for action in actions:
            if not env.agents:
                env.reset()
            env.step(action)
        return len(actions)

    return rate_ratio(work, stepping(Simulator([world], config, threads=1)))[0]


def measure_parallel(worlds: Sequence[WorldSpec], config: SimConfig) -> None:
    by_size = sorted(worlds, key=lambda world: len(world.agents))
    for world in (by_size[0], by_size[len(by_size) // 2], by_size[-1]):
        ratio = parallel_ratio(world, config)
        print(f"DrivingParallelEnv of {len(world.agents)} agents: {ratio:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="logs, or a workspace's outputs/cache/scenes")
    parser.add_argument("--task", choices=["goal", "route"], default="goal")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    config = SimConfig(task=arguments.task)
    cast = world_specs(load(arguments.source), None, config)
    worlds = [world for world in cast if len(world.agents)]
    measure_swap(worlds, config)
    measure_inactive_rows(worlds, arguments.task)
    for count in (64, 512):
        measure_vector(worlds, config, count)
    measure_parallel(worlds, config)


if __name__ == "__main__":
    main()
