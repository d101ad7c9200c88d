"""What happened in a world, as a `Scene` and as each row perceived it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array, starts
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT, MOVING, X
from milemark.jit.compiler import kernel
from milemark.jit.simd import full_lane_ids, padded
from milemark.scene import Scene, heading32
from milemark.sim.config import SimConfig
from milemark.sim.memory.pool import WorldPool
from milemark.sim.memory.tables import DRIVEN, WALKER
from milemark.sim.observe.perception import perceive_bodies
from milemark.sim.observe.sensors import SensorBuffers, make_sensors
from milemark.sim.spec import SimulatorError


class Trajectories(NamedTuple):
    """All worlds' records, end to end. Only a world's ticks from its start until now are set."""

    values: Array  # float32: for each world, [T, MOVING, slots]
    start: Array  # [W + 1], offsets into values
    first_step: Array  # [W]
    step: Array  # [W]


def trajectories_of(pool: WorldPool) -> Trajectories:
    if not pool.layout.record:
        raise SimulatorError("trajectories() needs a simulator made with record=True.")
    worlds = pool.worlds.read()
    return Trajectories(
        values=pool.trajectory.tensor.cpu().numpy(),
        start=pool.layout.first_trajectory,
        first_step=worlds["first_tick"].astype(np.int64),
        step=worlds["tick"].astype(np.int64),
    )


def played_ticks(pool: WorldPool, world: int) -> slice:
    """Return the ticks of a world's episode that are not simply its log's."""
    first, now = (int(pool.worlds.field(name)[world]) for name in ("first_tick", "tick"))
    is_generated = pool.playing_in(world).spec.traffic is not None
    return slice(first if is_generated else first + 1, now + 1)


def trajectory_of(pool: WorldPool, world: int) -> Array:
    """Return a world's log [T, MOVING, slots], with what has been played in its place."""
    if not pool.layout.record:
        raise SimulatorError("trajectory() and played() need a simulator made with record=True.")
    packed = pool.playing_in(world)
    scene = packed.spec.scene
    if packed.spec.traffic:
        trajectory = body.moving_fields(scene)
    else:
        trajectory = packed.scene.log.reshape(scene.steps, body.MOVING, -1).copy()
    if overridden := int(pool.worlds.field("overridden")[world]):
        trajectory[:, :, overridden - 1] = pool.overrides.tensor[world, : scene.steps].cpu().numpy()
    first, ticks = pool.layout.first_trajectory[:-1][world], played_ticks(pool, world)
    recorded = pool.trajectory.tensor[first : first + trajectory.size].cpu().numpy()
    trajectory[ticks] = recorded.reshape(trajectory.shape)[ticks]
    return trajectory


def recent_ticks(pool: WorldPool, world: int, ticks: int) -> Array:
    """Return a world's last ticks, up to now, as [ticks or fewer, MOVING, slots].

    In generated traffic a slot holds one road user after another, each absent before it appeared.
    """
    packed = pool.playing_in(world)
    first, now = (int(pool.worlds.field(name)[world]) for name in ("first_tick", "tick"))
    steps = np.arange(max(now + 1 - ticks, 0), now + 1)
    if not (packed.spec.traffic and pool.layout.record):
        return trajectory_of(pool, world)[steps]
    slots = padded(len(packed.spec.scene.agents))
    start, size = pool.layout.first_trajectory[world], body.MOVING * slots
    recorded = pool.trajectory.tensor[start + steps[0] * size : start + (now + 1) * size]
    past = recorded.cpu().numpy().reshape(len(steps), body.MOVING, slots).copy()
    # Newcomers appear after a tick has been recorded, so its record is of those who went before.
    present = pool.bodies.tensor[world, : body.MOVING, :slots].cpu().numpy()
    is_gone = (past[:, body.X] == body.ABSENT) | (steps < first)[:, None]
    cars = packed.actor_specs["slot"][packed.actor_specs["role"] < WALKER]
    ages = pool.actors.field("age")[pool.layout.first_actor[world] :][: len(cars)].cpu().numpy()
    is_gone[:, cars] |= (steps[:, None] <= now - ages) & (now - ages > first)
    past[:, body.X][np.logical_or.accumulate(is_gone[::-1])[::-1]] = body.ABSENT
    past[-1] = present
    return past


def played_scene(scene: Scene, trajectory: Array, at: slice) -> Scene:
    """Return `scene` with the ticks `at` taken from `trajectory`. Other steps keep the log."""
    agents = scene.agents
    fields = trajectory[at, :, : len(agents)].transpose(1, 2, 0)
    position = agents.position.copy()
    heading = agents.heading.copy()
    velocity = agents.velocity.copy()
    valid = agents.valid.copy()
    there = valid[:, at] = fields[body.X] != body.ABSENT
    height = (
        fields[body.BOTTOM] + agents.size[:, 2:] / 2 if scene.has_heights else position[:, at, 2]
    )
    position[:, at] = np.stack([fields[body.X], fields[body.Y], height], axis=-1) * there[..., None]
    heading[:, at] = heading32(np.arctan2(fields[body.SIN], fields[body.COS])) * there
    velocity[:, at] = np.stack([fields[body.VX], fields[body.VY]], axis=-1) * there[..., None]
    return replace(
        scene,
        agents=replace(agents, position=position, heading=heading, velocity=velocity, valid=valid),
    )


# The recent past as each row perceived it, for a planner's features. Noise and occlusion depend
# only on a tick's bodies, so they are applied again to the recorded ticks. That also covers the
# ticks between two decisions, and the logged history before the first.


class Perceived(NamedTuple):
    """Some rows' views of their worlds, end to end."""

    values: Array  # float32: for each row, [ticks from `first_step` until now, MOVING, slots]
    start: Array  # [rows + 1], offsets into values
    first_step: Array  # [rows]


@kernel
def _perceive_ticks(
    worlds: Array,
    specs: Array,
    sensors: SensorBuffers,
    bodies: Array,
    agent: Array,
    past: Perceived,
) -> None:
    """Turn true states into perceived ones. `worlds` has each row's own, and `bodies` one more."""
    lane_ids, values, seen = full_lane_ids(), past.values, bodies[len(worlds)]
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
            perceive_bodies(lane_ids, world, spec, sensors, own, agent[n], seen)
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
    past = Perceived(values, starts([len(actor_spec) for actor_spec in parts]), first)
    bodies = pool.bodies.read()[np.append(world, 0)]  # for their sizes, and as scratch
    sensors = make_sensors(config, DRIVEN, 0, torch.device("cpu"))
    _perceive_ticks(worlds, pool.bank.specs(), sensors, bodies, agent, past)
    return past
