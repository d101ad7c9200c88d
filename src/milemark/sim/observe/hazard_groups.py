"""The groups `hazards` and `route_risks`, written from what `hazards.py` has found."""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32
from milemark.sim.frames import FAR, clip
from milemark.sim.memory.tables import Actor, Hazard
from milemark.sim.observation import FORECAST, Observation
from milemark.sim.observe.ego import PER_ACCELERATION, PER_ASIDE, PER_SPEED
from milemark.sim.observe.hazards import FOLLOWER, LEAD
from milemark.sim.observe.route import clear_row, nearness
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
        out[3], out[4] = clip(other.facing), clip(other.slant)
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
