"""The CUDA kernel of a gated policy's observation."""

from typing import Any

from milemark.gated.observation import GatedScratch, rules_of
from milemark.jit.compiler import nonnegative
from milemark.jit.narrowing import narrowed
from milemark.jit.teams import ALONE
from milemark.sim.backends.cuda_kernels import SCALAR, Launches, actor_place, cuda
from milemark.sim.backends.pass_spec import Sizes
from milemark.sim.memory.tables import Bank, Pool
from milemark.sim.observe.passes import for_one_actor
from milemark.sim.observe.sensors import SensorBuffers

_rules_of = for_one_actor(rules_of)


def rules(bank: Bank, pool: Pool, sensors: SensorBuffers, scratch: GatedScratch, obs: Any) -> None:
    """Write the hazards and the rules, with a thread for each actor."""
    bank, pool, sensors, scratch, obs = narrowed((bank, pool, sensors, scratch, obs))
    t = nonnegative(cuda.grid(1))
    if t < len(pool.actors):
        w, i = actor_place(pool, t)
        _rules_of(SCALAR, ALONE, bank, pool, sensors, scratch, obs, w, i, t)


def launches(sizes: Sizes) -> Launches:
    return [(rules, sizes.actors)]
