"""The pass that writes a gated policy's observation: the hazards, and its rules in `obs.extra`."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.gated import ceilings, conflict_zones
from milemark.gated.keeping_clear import open_room, room_before_blocker
from milemark.gated.layout import (
    FIRST_CEILING,
    FIRST_PATH,
    IDM_ACCELERATION,
    LEAST_PUSH,
    MOST_LEFT,
    MOST_PUSH,
    MOST_RIGHT,
    PATH_SLOTS,
    VALUES,
    ConflictZone,
    Rooms,
)
from milemark.gated.way_round import CREEPING, find_way_round
from milemark.geometry.bodies import ACCELERATION, HALF_LENGTH
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, kernel, nonnegative
from milemark.jit.records import dtype_of
from milemark.jit.simd import WIDTH, Vec
from milemark.jit.teams import Team
from milemark.routes.points import BEND_SPEED, position_at
from milemark.sim.backends.cpu_passes import for_each_actor
from milemark.sim.backends.pass_spec import Pass, Sizes
from milemark.sim.config import SimConfig
from milemark.sim.dynamics import MAX_BRAKING, REAR_AXLE, acceleration_action, steer_action
from milemark.sim.frames import DT, FAR, clip, seen_from
from milemark.sim.memory.buffers import Buffer
from milemark.sim.memory.tables import Actor, Bank, Hazard, Pool
from milemark.sim.observation import MARGIN, ROUTE_EGO, STEER, Column, Observation
from milemark.sim.observe.ego import PER_MARGIN
from milemark.sim.observe.hazard_pass import observe_hazards, observe_risks
from milemark.sim.observe.hazards import LEAD, hazard_finder, scratch_alone
from milemark.sim.observe.passes import Viewer
from milemark.sim.observe.sensors import SensorBuffers
from milemark.sim.tasks import route as task
from milemark.sim.tasks.law import LINE_GAP
from milemark.sim.traffic.idm import idm_acceleration, without_reversing

# The range of each action that a route policy keeps to, which is part of the `ego` group. The
# simulator does not enforce it. It settles what the logs hold too little of to learn from.

HALF_STEERING = f32(9.0)  # m/s at which a correction of pure pursuit is at most 0.5
CREEP_SECONDS, CREEP_ACCELERATION = f32(0.6), f32(1.5)  # to reach the creeping speed; m/s2 at most


@device_function
def observe_action_range(
    actor: Actor, steer: float, light_ceiling: float, ticks: int, ego: Array
) -> None:
    """Write the range around the curvature action `steer`, for a step of so many ticks.

    Braking ends at a standstill. For an actor who goes round another, each range is one value.
    """
    least_push, most_push = without_reversing(-MAX_BRAKING, actor, ticks), ONE
    speed_ratio = actor.speed / HALF_STEERING
    most_correction = ONE / (ONE + speed_ratio * speed_ratio)
    if actor.memo != ZERO:
        seconds = max(CREEP_SECONDS, f32(ticks) * DT)
        wanted = min((CREEPING - actor.speed) / seconds, CREEP_ACCELERATION)
        least_push = most_push = max(min(acceleration_action(wanted), light_ceiling), least_push)
        most_correction = ZERO
    ego[LEAST_PUSH], ego[MOST_PUSH] = least_push, most_push
    ego[MOST_LEFT], ego[MOST_RIGHT] = clip(most_correction + steer), clip(most_correction - steer)


SPEED_MARGIN = ROUTE_EGO.index(Column("speed_margin", MARGIN))
LOOKAHEAD, LOOKAHEAD_TIME = f32(3.0), f32(0.45)  # metres and seconds, of pure pursuit
STANDING_GAP, HEADWAY = f32(2.0), f32(0.8)  # metres and seconds behind the lead


class GatedScratch(NamedTuple):
    """Constants, and room for L threads."""

    stations: Array  # shares of the arc on which an actor's clearance is tested
    rooms: Array  # Rooms [L, 1], with padding that keeps threads apart
    cuts: Array  # Cut [L, PATH_SLOTS and a candidate]


def _make_scratch(sizes: Sizes, device: torch.device) -> GatedScratch:
    threads = sizes.actors
    return GatedScratch(
        Buffer.of(np.arange(1, WIDTH + 1, dtype=np.float32) / WIDTH, device).view,
        Buffer((threads, WIDTH), dtype_of(Rooms), device).view,
        Buffer((threads, len(PATH_SLOTS) + 1), dtype_of(ConflictZone), device).view,
    )


@device_function
def _note_rooms(other: Hazard, sight: float, actor: Actor, bodies: Array, rooms: Rooms) -> None:
    if other.gap < sight:
        its_acceleration = bodies[ACCELERATION, nonnegative(other.slot)]
        room = ceilings.safe_room(other, its_acceleration, actor.speed)
        rooms.safe_room = min(rooms.safe_room, room)
        rooms.open_room = min(rooms.open_room, open_room(other, bodies))


_find_hazards = hazard_finder(_note_rooms)


@device_function
def _pursuit_steer(me: Viewer, step_seconds: float) -> float:
    """Return the curvature action that pursues a point ahead on the route."""
    actor, half_length = me.actor, me.bodies[HALF_LENGTH, me.a]
    seconds = max(LOOKAHEAD_TIME, step_seconds * f32(1.5))
    lookahead = LOOKAHEAD + seconds * abs(actor.speed) + abs(actor.offset)
    x, y = position_at(me.route, actor.arc - HALF * REAR_AXLE * half_length + lookahead)
    ahead, left = seen_from(me.bodies, me.a, x, y)
    return steer_action(ahead, left, half_length, actor.speed)


@device_function
def _allowed_speed(
    me: Viewer, phase: int, lead: Hazard, priority: ConflictZone, rooms: Rooms
) -> float:
    """Return the speed that suits the limit, the bends, the stop lines, the lead and courtesy."""
    actor = me.actor
    allowed = min(actor.desired_speed, task.BRISK * task.field_at(me.route, actor.arc, BEND_SPEED))
    if lead.urgency > ZERO and (lead.rel_cos > task.SAME_WAY or not lead.is_vehicle):
        lead_speed = max(lead.along_speed, ZERO)
        room = lead.gap - STANDING_GAP - HEADWAY * lead_speed
        allowed = min(allowed, task.speed_to_stop(room, lead_speed))
    to_wait = min(priority.gap - LINE_GAP if priority.urgency > ZERO else FAR, rooms.waiting_room)
    to_line = task.stopping_gap(phase, actor, me.bodies[HALF_LENGTH, me.a])
    return min(allowed, task.speed_to_stop(min(to_line, to_wait), ZERO))


@device_function
def rules_of(
    lane_ids: Vec,
    team: Team,
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    scratch: GatedScratch,
    obs: Observation[Array],
    me: Viewer,
    t: int,
) -> None:
    """Write one row's hazards, and its `ego`, `paths` and `ceilings` into `obs.extra`."""
    route, actor, bodies, a, slots = me.route, me.actor, me.bodies, me.a, me.spec.slots
    hazards, risks = pool.hazards[me.number], pool.risks[me.number]
    rooms, cuts, out = scratch.rooms[t, 0], scratch.cuts[t], obs.extra[me.row, :, 0]
    rooms.safe_room = rooms.open_room = FAR
    _find_hazards(lane_ids, team, pool, sensors, scratch_alone(sensors, t, hazards), me, rooms)
    observe_hazards(hazards, actor, bodies, obs, me.row)
    observe_risks(risks, obs, me.row)

    placed, lead, priority = sensors.placed[t], hazards[LEAD], cuts[conflict_zones.PRIORITY]
    conflict_zones.find_cuts(
        lane_ids, bank, me.world, me.spec, route, actor, rooms, bodies, a, placed, cuts
    )
    before_blocker = room_before_blocker(lead, cuts[conflict_zones.ENTERED], bodies)
    rooms.waiting_room = min(rooms.waiting_room, before_blocker)
    conflict_zones.observe_paths(cuts, actor, bodies, a, out[FIRST_PATH:FIRST_CEILING])

    phase, seconds = task.light_ahead(bank, me.world, me.spec, actor), sensors.step_seconds
    half_length, ticks = bodies[HALF_LENGTH, a], int(seconds / DT + HALF)
    for column in range(obs.ego.shape[1]):
        out[column] = obs.ego[me.row, column]
    out[STEER] = pursuit = _pursuit_steer(me, seconds)
    allowed = _allowed_speed(me, phase, lead, priority, rooms)
    out[SPEED_MARGIN] = clip((allowed - actor.speed) * PER_MARGIN)
    advised = idm_acceleration(route, actor, hazards, phase, half_length, actor.desired_speed)
    out[IDM_ACCELERATION] = without_reversing(advised, actor, ticks)

    limits, stations = out[FIRST_CEILING:], scratch.stations
    ceilings.observe_ceilings(route, actor, rooms, priority, phase, half_length, seconds, limits)
    contact = ceilings.contact_ceiling(
        lane_ids, stations, seconds, bodies, a, slots, actor, pursuit
    )
    limits[ceilings.CONTACT] = contact
    steer = find_way_round(
        lane_ids, stations, route, actor, lead, bodies, a, slots, pursuit, contact
    )
    observe_action_range(actor, steer, limits[ceilings.LIGHT], ticks, out)


_each_actor = for_each_actor(rules_of)


@kernel
def _on_cpu(t: int, job: Any, bank: Any, pool: Any, sensors: Any, scratch: Any, obs: Any) -> None:
    _each_actor(t, job, bank, pool, sensors, scratch, obs)


RULES = Pass(_on_cpu, "milemark.gated.cuda_kernels:launches", _make_scratch, values=VALUES)


@dataclass(frozen=True, kw_only=True)
class GatedSimConfig(SimConfig):
    """The settings of a simulator that a gated policy drives in."""

    extension: ClassVar[Pass] = RULES
