"""The pass that finds the hazards: for their groups, and for IDM."""

from typing import Any

import torch

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, kernel
from milemark.jit.records import dtype_of
from milemark.jit.simd import Vec
from milemark.jit.teams import Team
from milemark.sim.backends.cpu_passes import for_each_actor
from milemark.sim.backends.pass_spec import Pass, Sizes
from milemark.sim.backends.warps import SMALL_TEAM
from milemark.sim.memory.buffers import Buffer
from milemark.sim.memory.tables import Actor, Bank, Hazard, Pool
from milemark.sim.observation import HAZARD_SLOTS, Observation
from milemark.sim.observe.hazard_groups import observe_hazards, observe_risks
from milemark.sim.observe.hazards import hazard_finder, scratch_alone
from milemark.sim.observe.passes import Viewer
from milemark.sim.observe.sensors import HazardScratch, Sensors


@device_function
def _note_nothing(other: Hazard, sight: float, actor: Actor, bodies: Array, notes: int) -> None:
    pass


_find_hazards = hazard_finder(_note_nothing)


@device_function
def hazards_of(
    iota: Vec,
    team: Team,
    bank: Bank,
    pool: Pool,
    sensors: Sensors,
    scratch: HazardScratch,
    obs: Observation[Array],
    me: Viewer,
    _: int,
) -> None:
    _find_hazards(iota, team, pool, sensors, scratch, me, 0)
    if team.place == 0:
        observe_hazards(pool.hazards[me.number], me.actor, me.bodies, obs, me.row)
        observe_risks(pool.risks[me.number], obs, me.row)


@device_function
def _alone(
    iota: Vec,
    team: Team,
    bank: Bank,
    pool: Pool,
    sensors: Sensors,
    _: Array,
    obs: Observation[Array],
    me: Viewer,
    t: int,
) -> None:
    scratch = scratch_alone(sensors, t, pool.hazards[me.number])
    hazards_of(iota, team, bank, pool, sensors, scratch, obs, me, t)


_each_actor = for_each_actor(_alone)


@kernel
def _on_cpu(t: int, job: Any, bank: Any, pool: Any, sensors: Any, scratch: Any, obs: Any) -> None:
    _each_actor(t, job, bank, pool, sensors, scratch, obs)


def _make_scratch(sizes: Sizes, device: torch.device) -> Array:
    """Return room for the hazards of each member of an actor's team on CUDA."""
    shape = (sizes.actors, SMALL_TEAM, len(HAZARD_SLOTS) + 1)
    return Buffer(shape, dtype_of(Hazard), device).view


HAZARDS = Pass(_on_cpu, "milemark.sim.backends.cuda_kernels:hazard_launches", _make_scratch)
