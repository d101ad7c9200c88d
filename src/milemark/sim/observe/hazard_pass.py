"""The pass that finds the hazards: for their groups, and for IDM."""

from typing import Any

import torch

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32, kernel
from milemark.jit.records import dtype_of
from milemark.jit.simd import Vec
from milemark.jit.teams import Team
from milemark.sim.backends.cpu_passes import for_each_actor
from milemark.sim.backends.pass_spec import Pass, Sizes
from milemark.sim.backends.warps import SMALL_TEAM
from milemark.sim.frames import FAR, clip
from milemark.sim.memory.buffers import Buffer
from milemark.sim.memory.tables import Actor, Bank, Hazard, Pool
from milemark.sim.observation import FORECAST, HAZARD_SLOTS, Observation
from milemark.sim.observe.ego import PER_ACCELERATION, PER_ASIDE, PER_SPEED
from milemark.sim.observe.hazards import FOLLOWER, LEAD, hazard_finder, scratch_alone
from milemark.sim.observe.passes import Viewer
from milemark.sim.observe.route import clear_row, nearness
from milemark.sim.observe.sensors import HazardScratch, SensorBuffers
from milemark.sim.tasks.route import braking_needed, pace_of

PER_FORECAST = f32(1 / FORECAST)


@device_function
def _hazard_braking(other: Hazard, slot: int, speed: float, acceleration: float) -> float:
    """The m/s2 that keep an actor from running into another; or its follower from it."""
    if slot == FOLLOWER:
        return braking_needed(other.along_speed - speed, other.gap)
    if slot == LEAD:
        pace = max(other.along_speed, ZERO)
        needed = braking_needed(speed - pace, other.gap - ONE)
        if acceleration < f32(-0.3):
            its_run = pace * pace / (-TWO * acceleration)
            needed = max(needed, braking_needed(speed, other.gap - ONE + its_run))
        return needed
    if other.enters == FAR:
        return ZERO
    return braking_needed(speed - max(other.conflict_speed, ZERO), other.conflict_gap - ONE)


@device_function
def observe_hazards(
    hazards: Array, actor: Actor, bodies: Array, obs: Observation[Array], n: int
) -> None:
    for slot in range(obs.hazards.shape[1]):
        other, out = hazards[slot], obs.hazards[n, slot]
        obs.hazard_mask[n, slot] = other.urgency > ZERO
        if other.urgency == ZERO:
            clear_row(out)
            continue
        b, comes = other.slot, other.enters < FAR
        out[0] = nearness(other.gap) if other.is_ahead else -nearness(other.gap)
        out[1] = clip(other.aside * PER_ASIDE)
        out[2] = ONE / (ONE + max(other.side_gap, ZERO))
        out[3], out[4] = clip(other.rel_cos), clip(other.rel_sin)
        out[5] = clip((other.along_speed - pace_of(actor)) * PER_SPEED)
        out[6] = clip(other.across_speed * PER_SPEED)
        out[7] = clip(bodies[body.ACCELERATION, b] * PER_ACCELERATION)
        out[8] = clip(bodies[body.YAW_RATE, b])
        out[9] = bodies[body.IS_VEHICLE, b]
        out[10] = max(ONE - other.enters * PER_FORECAST, ZERO) if comes else ZERO
        out[11] = min(other.leaves * PER_FORECAST, ONE)
        out[12] = nearness(other.conflict_gap) if comes else ZERO
        braking = _hazard_braking(other, slot, pace_of(actor), bodies[body.ACCELERATION, b])
        out[13] = min(braking * PER_ACCELERATION, ONE)


@device_function
def observe_risks(risks: Array, obs: Observation[Array], n: int) -> None:
    for slot in range(obs.route_risks.shape[1]):
        for side in range(2):
            obs.route_risks[n, slot, side] = risks[slot, side]


@device_function
def _note_nothing(other: Hazard, sight: float, actor: Actor, bodies: Array, notes: int) -> None:
    pass


_find_hazards = hazard_finder(_note_nothing)


@device_function
def hazards_of(
    lane_ids: Vec,
    team: Team,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    scratch: HazardScratch,
    obs: Observation[Array],
    me: Viewer,
    _: int,
) -> None:
    _find_hazards(lane_ids, team, pool, sensors, scratch, me, 0)
    if team.place == 0:
        observe_hazards(pool.hazards[me.number], me.actor, me.bodies, obs, me.row)
        observe_risks(pool.risks[me.number], obs, me.row)


@device_function
def _alone(
    lane_ids: Vec,
    team: Team,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    _: Array,
    obs: Observation[Array],
    me: Viewer,
    t: int,
) -> None:
    scratch = scratch_alone(sensors, t, pool.hazards[me.number])
    hazards_of(lane_ids, team, bank, pool, sensors, scratch, obs, me, t)


_each_actor = for_each_actor(_alone)


@kernel
def _on_cpu(t: int, job: Any, bank: Any, pool: Any, sensors: Any, scratch: Any, obs: Any) -> None:
    _each_actor(t, job, bank, pool, sensors, scratch, obs)


def _make_scratch(sizes: Sizes, device: torch.device) -> Array:
    """Return room for the hazards of each member of an actor's team on CUDA."""
    shape = (sizes.actors, SMALL_TEAM, len(HAZARD_SLOTS) + 1)
    return Buffer(shape, dtype_of(Hazard), device).view


HAZARDS = Pass(_on_cpu, "milemark.sim.backends.cuda_kernels:hazard_launches", _make_scratch)
