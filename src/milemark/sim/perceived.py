"""The recent past as each row perceived it, for a planner's features.

Noise and occlusion depend only on a tick's bodies, so they are applied again to the recorded ticks.
That also covers the ticks between two decisions, and the logged history before the first.
"""

from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array, starts
from milemark.geometry.bodies import ABSENT, MOVING, X
from milemark.jit.compiler import kernel
from milemark.jit.simd import full_iota
from milemark.sim.config import SimConfig
from milemark.sim.memory.pool import WorldPool
from milemark.sim.memory.tables import DRIVEN
from milemark.sim.observe.perception import perceive_bodies
from milemark.sim.observe.sensors import Sensors, make_sensors
from milemark.sim.trails import recent_ticks


class Perceived(NamedTuple):
    """Some rows' views of their worlds, end to end."""

    values: Array  # float32: for each row, [ticks from `first_step` until now, MOVING, slots]
    start: Array  # [rows + 1], offsets into values
    first_step: Array  # [rows]


@kernel
def _perceive_ticks(
    worlds: Array, specs: Array, sensors: Sensors, bodies: Array, agent: Array, past: Perceived
) -> None:
    """Turn true states into perceived ones. `worlds` has each row's own, and `bodies` one more."""
    iota, values, seen = full_iota(), past.values, bodies[len(worlds)]
    for n in range(len(worlds)):
        world, spec, own = worlds[n], specs[worlds[n].spec], bodies[n]
        world.tick = past.first_step[n]
        for place in range(past.start[n], past.start[n + 1], MOVING * spec.slots):
            for field in range(MOVING):
                for slot in range(spec.slots):
                    own[field, slot] = values[place + field * spec.slots + slot]
            if sensors.occlusion and own[X, agent[n]] == ABSENT:  # it was not yet there to look
                for slot in range(spec.slots):
                    own[X, slot] = ABSENT
            perceive_bodies(iota, world, spec, sensors, own, agent[n], seen)
            for field in range(MOVING):
                for slot in range(spec.slots):
                    values[place + field * spec.slots + slot] = seen[field, slot]
            world.tick += 1


def perceived_past(
    pool: WorldPool, config: SimConfig, rows: Array, agent: Array, ticks: int
) -> Perceived:
    """Return the last `ticks` ticks, up to now, as these rows perceived them. `agent` is theirs."""
    world = pool.layout.row_world[rows]
    worlds = pool.worlds.read()[world]
    first = np.maximum(worlds["tick"].astype(np.int64) + 1 - ticks, 0)
    true = {w: recent_ticks(pool, w, ticks).ravel() for w in set(world.tolist())}
    parts = [true[w] for w in world.tolist()]
    values = np.concatenate([np.zeros(0, np.float32), *parts])
    past = Perceived(values, starts([len(part) for part in parts]), first)
    bodies = pool.bodies.read()[np.append(world, 0)]  # for their sizes, and as scratch
    sensors = make_sensors(config, DRIVEN, 0, torch.device("cpu"))
    _perceive_ticks(worlds, pool.bank.specs(), sensors, bodies, agent, past)
    return past
