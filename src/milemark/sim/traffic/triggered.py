"""Scripted agents: they keep to a path, and change speed or offset when the ego sets off a cue."""

import math

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.routes import points
from milemark.scene import Cue
from milemark.sim.frames import DT, length, seen_from
from milemark.sim.memory.tables import Actor, ActorSpec, Bank, Spec, TriggerRow, World
from milemark.sim.tasks.route import field_at

TIME, EGO_GAP, EGO_DISTANCE, EGO_ARRIVAL = map(int, Cue)
CREEPING = f32(0.1)  # m/s, under which an agent keeps its heading


@device_function
def begin_script(actor_spec: ActorSpec, actor: Actor) -> None:
    actor.next_trigger = actor_spec.first_trigger
    actor.target_speed, actor.target_offset = actor.speed, actor.offset
    actor.speed_rate = actor.offset_rate = ZERO


@device_function
def _fires(trigger: TriggerRow, world: World, actor: Actor, bodies: Array, ego: int) -> bool:
    if trigger.cue == TIME:
        return (f32(world.tick) + HALF) * DT >= trigger.threshold
    if bodies[body.X, ego] == ABSENT:
        return False
    if trigger.cue == EGO_GAP:
        return seen_from(bodies, ego, actor.x, actor.y)[0] <= trigger.threshold
    metres = length(trigger.x - bodies[body.X, ego], trigger.y - bodies[body.Y, ego])
    if trigger.cue == EGO_DISTANCE:
        return metres <= trigger.threshold
    speed = length(bodies[body.VX, ego], bodies[body.VY, ego])
    return metres <= trigger.threshold * max(speed, ONE)


@device_function
def watch_ego(
    bank: Bank, world: World, spec: Spec, actor_spec: ActorSpec, actor: Actor, bodies: Array
) -> None:
    """Take the targets of each next trigger whose cue has come, before anyone moves."""
    while actor.next_trigger < actor_spec.stop_trigger:
        trigger = bank.triggers[nonnegative(actor.next_trigger)]
        if not _fires(trigger, world, actor, bodies, nonnegative(spec.ego)):
            return
        actor.next_trigger += 1
        if not math.isnan(trigger.speed):
            actor.target_speed, actor.speed_rate = trigger.speed, trigger.acceleration
        if not math.isnan(trigger.offset):
            actor.target_offset, actor.offset_rate = trigger.offset, trigger.lateral_speed


@device_function
def _within(value: float, most: float) -> float:
    return min(max(value, -most), most)


@device_function
def play(route: Array, actor: Actor, bodies: Array, a: int) -> None:
    """Move a scripted agent on by one tick."""
    change = _within(actor.target_speed - actor.speed, actor.speed_rate * DT)
    drift = _within((actor.target_offset - actor.offset) / DT, actor.offset_rate)
    actor.arc += (actor.speed + HALF * change) * DT
    actor.speed += change
    actor.offset += drift * DT
    x, y, cos, sin = points.pose_at(route, actor.arc)
    bodies[body.X, a] = actor.x = x - actor.offset * sin
    bodies[body.Y, a] = actor.y = y + actor.offset * cos
    bodies[body.BOTTOM, a] = field_at(route, actor.arc, points.Z)
    bodies[body.VX, a] = vx = actor.speed * cos - drift * sin
    bodies[body.VY, a] = vy = actor.speed * sin + drift * cos
    if actor.speed > CREEPING:
        bodies[body.COS, a], bodies[body.SIN, a] = vx / length(vx, vy), vy / length(vx, vy)
