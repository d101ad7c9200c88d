"""Check the CUDA back end against the CPU, then measure it. It exits with 1 if a check fails.

It needs only NumPy, Numba, numba-cuda, PyTorch, PyArrow and safetensors, and no network.
"""

import argparse
import itertools
import pickle
import statistics
import sys
import time
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from benchmarks.device_checks import Trial, checks, generated_worlds
from benchmarks.simulator import SIZES, batch_of
from benchmarks.towns import logged_town
from benchmarks.training_rate import Source, packing_seconds, ppo_rates, recipe_job
from milemark.base.errors import MilemarkError
from milemark.drivers.lattice import Lattice
from milemark.learn.compiling import CannotCompile
from milemark.scenarios.config import TrafficConfig
from milemark.scene import Scene
from milemark.settings.presets import Recipe
from milemark.sim.agent_selection import world_specs
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec, default_agents
from milemark.store.scenes import SceneStore

TOWNS = 16
CORPUS = 20_480  # scenes to train on: the given ones, over and over
CHECKED_SCENES, CHECKED_STEPS = 16, 40
TIMED_STEPS = 60


def run_checks(scenes: Sequence[Scene], device: str) -> bool:
    """Run every check, even after one has failed. Returns whether all passed."""
    trial = Trial(scenes[:CHECKED_SCENES], SimConfig(), TrafficConfig(seconds=9), CHECKED_STEPS)
    all_passed = True
    for name, check in checks(trial, device).items():
        started = time.perf_counter()
        try:
            print(f"ok      {name}: {check()} ({time.perf_counter() - started:.1f} s)", flush=True)
        except Exception:
            all_passed = False
            print(f"FAILED  {name}\n{traceback.format_exc(limit=-4)}", flush=True)
    return all_passed


def host_microseconds(sim: Simulator, reuses_outputs: bool) -> float:
    """Return the median time until `step` returns, with an idle device."""
    actions = sim.expert_actions()
    result = sim.step(actions, restart=True)
    seconds = []
    for _ in range(200):
        result.active.cpu()  # a GPU has finished once it answers
        started = time.perf_counter()
        result = sim.step(actions, restart=True, out=result if reuses_outputs else None)
        seconds.append(time.perf_counter() - started)
    return 1e6 * statistics.median(seconds)


def decisions_per_second(sim: Simulator) -> float:
    """Return the rate of active rows' steps, as the expert's actions are played again."""
    actions, decisions = [], 0
    start = sim.snapshot()
    for _ in range(TIMED_STEPS):
        actions.append(sim.expert_actions())
        decisions += int(sim.active.sum())
        result = sim.step(actions[-1], restart=True)
    sim.restore(start).ego[:1].cpu()
    started = time.perf_counter()
    for action in actions:
        sim.step(action, restart=True, out=result)
    result.active.cpu()
    return decisions / (time.perf_counter() - started)


def measure(scenes: Sequence[Scene], device: str, sizes: Sequence[int]) -> None:
    logs = world_specs(scenes, None, SimConfig())
    generated = list(generated_worlds(scenes[:TOWNS], TrafficConfig()))
    bare = SimConfig(task="route", **SIZES["none"])
    cases: dict[str, tuple[list[WorldSpec], SimConfig]] = {
        "goal task": (logs, SimConfig()),
        "goal task, PufferDrive's observation": (logs, SimConfig(action_repeat=1, **SIZES["peer"])),
        "route task": (logs, SimConfig(task="route")),
        "route task, its own groups alone": (logs, bare),
        "generated traffic, likewise": (generated, bare),
        "route task, the manoeuvre table alone": (logs, Lattice().sim),
        "generated traffic, the table alone": (generated, Lattice().sim),
    }
    small = Simulator(logs[:TOWNS], SimConfig(task="route"), device)
    print(
        f"host time for a step: {host_microseconds(small, True):.0f} us with out=, "
        f"{host_microseconds(small, False):.0f} us without"
    )
    for name, (worlds, config) in cases.items():
        for agents in sizes:
            sim = Simulator(batch_of(worlds, agents), config, device)
            rate = decisions_per_second(sim)
            print(f"{name}, {len(sim):,} rows: {rate:,.0f} decisions a second", flush=True)


def sleep_while_waiting() -> None:
    """Have this process sleep while it waits for a GPU, so that its processor time is its work."""
    from cuda.bindings import driver

    driver.cuInit(0)
    for number in range(torch.cuda.device_count()):
        flags = driver.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC
        driver.cuDevicePrimaryCtxSetFlags(driver.cuDeviceGet(number)[1], flags)


def measure_training(
    sources: Sequence[Source], device: str, recipe: Recipe, decisions: int, compiles: bool
) -> None:
    """Time a preset as it ships, on a corpus of which it can keep hardly anything resident."""
    name = f"training, {recipe.task} task, {recipe.preset} preset" + ", torch.compile" * compiles
    with recipe_job(sources, CORPUS, recipe, device, steps=decisions, compile=compiles) as job:
        try:
            rates = ppo_rates(job, device)
        except CannotCompile as error:
            print(f"{name}: not measured. {error}")
            return
        one_packer = rates.per_round / packing_seconds(job)
    print(
        f"{name}: {rates.per_second:,.0f} decisions a second. The training process's own work "
        f"allows {rates.per_busy_second:,.0f}, and each packer's {one_packer:,.0f}",
        flush=True,
    )


def sources_of(scenes: Path | None) -> list[Source]:
    """Return what loads each scene of a cache that has someone to drive, or synthetic towns."""
    if scenes is None:
        return [partial(pickle.loads, pickle.dumps(logged_town(seed))) for seed in range(TOWNS)]
    return [ref.load for ref in SceneStore(scenes) if len(default_agents(ref.load(), 0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "scenes",
        type=Path,
        nargs="?",
        help="a workspace's outputs/cache/scenes; by default, synthetic towns",
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--agents", type=int, nargs="+", default=[16_000, 250_000])
    parser.add_argument("--preset", default="gpu", help="of the training that is timed")
    parser.add_argument("--decisions", type=int, default=80_000_000)
    arguments = parser.parse_args()
    if arguments.device != "cpu" and torch.cuda.is_available():
        sleep_while_waiting()
    device = torch_device(arguments.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "No GPU is used.")
    print("The first run compiles the kernels, which takes a minute or two.", flush=True)
    sources = sources_of(arguments.scenes)
    scenes = [source() for source in sources]
    all_passed = run_checks(scenes, arguments.device)
    measure(scenes, arguments.device, arguments.agents)
    for compiles, task in itertools.product((False, True), ("route", "goal")):
        recipe = Recipe(task, arguments.preset)
        measure_training(sources, arguments.device, recipe, arguments.decisions, compiles)
    sys.exit(0 if all_passed else "Some checks failed: see above.")


if __name__ == "__main__":
    try:
        main()
    except MilemarkError as error:
        sys.exit(str(error))
