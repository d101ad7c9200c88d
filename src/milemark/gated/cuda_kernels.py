"""The CUDA kernel of a gated policy's observation."""

from typing import Any

from milemark.gated.observation import Scratch, rules_of
from milemark.sim.backends.cuda_kernels import for_each_actor
from milemark.sim.memory.tables import Bank, Pool
from milemark.sim.observe.sensors import Sensors

_rules = for_each_actor(rules_of, 1)


def rules(bank: Bank, pool: Pool, sensors: Sensors, scratch: Scratch, obs: Any) -> None:
    """Write the hazards and the rules, with a thread for each actor."""
    _rules(bank, pool, sensors, scratch, obs)
