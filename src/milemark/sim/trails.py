"""What happened in a world, as a `Scene`, so that features, scores and pictures can read it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.simd import padded
from milemark.scene import Scene, heading32
from milemark.sim.memory.pool import WorldPool
from milemark.sim.memory.tables import WALKER
from milemark.sim.spec import SimulatorError


class Trails(NamedTuple):
    """All worlds' records, end to end. Only a world's ticks from its start until now are set."""

    values: Array  # float32: for each world, [T, MOVING, slots]
    start: Array  # [W + 1], offsets into values
    first_step: Array  # [W]
    step: Array  # [W]


def trails_of(pool: WorldPool) -> Trails:
    if not pool.layout.record:
        raise SimulatorError("trails() needs a simulator made with record=True.")
    worlds = pool.worlds.read()
    return Trails(
        values=pool.trail.tensor.cpu().numpy(),
        start=pool.layout.first_trail,
        first_step=worlds["first_tick"].astype(np.int64),
        step=worlds["tick"].astype(np.int64),
    )


def played_ticks(pool: WorldPool, world: int) -> slice:
    """Return the ticks of a world's episode that are not simply its log's."""
    first, now = (int(pool.worlds.field(name)[world]) for name in ("first_tick", "tick"))
    is_generated = pool.playing_in(world).spec.traffic is not None
    return slice(first if is_generated else first + 1, now + 1)


def trail_of(pool: WorldPool, world: int) -> Array:
    """Return a world's log [T, MOVING, slots], with what has been played in its place."""
    if not pool.layout.record:
        raise SimulatorError("trail() and played() need a simulator made with record=True.")
    packed = pool.playing_in(world)
    scene = packed.spec.scene
    if packed.spec.traffic:
        trail = body.moving_fields(scene)
    else:
        trail = packed.scene.log.reshape(scene.steps, body.MOVING, -1).copy()
    if overridden := int(pool.worlds.field("overridden")[world]):
        trail[:, :, overridden - 1] = pool.overrides.tensor[world, : scene.steps].cpu().numpy()
    first, ticks = pool.layout.first_trail[:-1][world], played_ticks(pool, world)
    recorded = pool.trail.tensor[first : first + trail.size].cpu().numpy()
    trail[ticks] = recorded.reshape(trail.shape)[ticks]
    return trail


def recent_ticks(pool: WorldPool, world: int, ticks: int) -> Array:
    """Return a world's last ticks, up to now, as [ticks or fewer, MOVING, slots].

    In generated traffic a slot holds one road user after another, each absent before it appeared.
    """
    packed = pool.playing_in(world)
    first, now = (int(pool.worlds.field(name)[world]) for name in ("first_tick", "tick"))
    steps = np.arange(max(now + 1 - ticks, 0), now + 1)
    if not (packed.spec.traffic and pool.layout.record):
        return trail_of(pool, world)[steps]
    slots = padded(len(packed.spec.scene.agents))
    start, size = pool.layout.first_trail[world], body.MOVING * slots
    recorded = pool.trail.tensor[start + steps[0] * size : start + (now + 1) * size]
    past = recorded.cpu().numpy().reshape(len(steps), body.MOVING, slots).copy()
    # Newcomers appear after a tick has been recorded, so its record is of those who went before.
    present = pool.bodies.tensor[world, : body.MOVING, :slots].cpu().numpy()
    is_gone = (past[:, body.X] == body.ABSENT) | (steps < first)[:, None]
    cars = packed.parts["slot"][packed.parts["role"] < WALKER]
    ages = pool.actors.field("age")[pool.layout.first_actor[world] :][: len(cars)].cpu().numpy()
    is_gone[:, cars] |= (steps[:, None] <= now - ages) & (now - ages > first)
    past[:, body.X][np.logical_or.accumulate(is_gone[::-1])[::-1]] = body.ABSENT
    past[-1] = present
    return past


def played_scene(scene: Scene, trail: Array, at: slice) -> Scene:
    """`scene` with the states at the ticks `at` taken from `trail`. Other steps keep the log."""
    agents = scene.agents
    fields = trail[at, :, : len(agents)].transpose(1, 2, 0)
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
