"""The pass that finds the hazards: for their groups, and for IDM."""

from typing import Any

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, kernel
from milemark.jit.simd import Vec
from milemark.sim.backends.cpu_passes import for_each_actor
from milemark.sim.backends.protocol import Pass
from milemark.sim.memory.tables import Actor, Bank, Hazard, Pool
from milemark.sim.observation import Observation
from milemark.sim.observe.hazard_groups import observe_hazards, observe_risks
from milemark.sim.observe.hazards import hazard_finder
from milemark.sim.observe.passes import Viewer
from milemark.sim.observe.sensors import Sensors


@device_function
def _note_nothing(other: Hazard, sight: float, actor: Actor, bodies: Array, notes: int) -> None:
    pass


_find_hazards = hazard_finder(_note_nothing)


@device_function
def hazards_of(
    iota: Vec,
    bank: Bank,
    pool: Pool,
    sensors: Sensors,
    scratch: int,
    obs: Observation[Array],
    me: Viewer,
    t: int,
    share: int,
) -> None:
    hazards, risks, slots = pool.hazards[me.number], pool.risks[me.number], me.spec.slots
    _find_hazards(iota, me.route, me.actor, me.bodies, me.a, slots, sensors, t, hazards, risks, 0)
    observe_hazards(hazards, me.actor, me.bodies, obs, me.row)
    observe_risks(risks, obs, me.row)


_each_actor = for_each_actor(hazards_of)


@kernel
def _on_cpu(t: int, job: Any, bank: Any, pool: Any, sensors: Any, scratch: Any, obs: Any) -> None:
    _each_actor(t, job, bank, pool, sensors, scratch, obs)


HAZARDS = Pass(_on_cpu, "milemark.sim.backends.cuda_kernels:hazards", lambda threads, device: 0)
