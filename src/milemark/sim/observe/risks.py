"""The risk of holding each of some accelerations along the route, from those ahead and behind.

A thread keeps the nearest that anyone comes, for each acceleration and each span of the forecast.
"""

from milemark.base.arrays import Array
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32
from milemark.jit.simd import (
    Vec,
    broadcast,
    load,
    max_of,
    maximum,
    minimum,
    store,
    width,
)
from milemark.jit.teams import Team, greatest
from milemark.sim.frames import FAR
from milemark.sim.observation import CONFLICT_ACCELERATIONS
from milemark.sim.observe.forecast import RelativePlace
from milemark.sim.observe.sensors import FORECAST_MOMENTS, HazardScratch, SensorBuffers

AHEAD, BEHIND = range(2)  # columns of the risks
ACCELERATIONS = len(CONFLICT_ACCELERATIONS)
SPANS = len(FORECAST_MOMENTS) - 1  # of time, from each moment to the next
RISKY_GAP = ONE  # metres between sides, beyond which there is no risk


@device_function
def least_distance(before: Vec, after: Vec) -> Vec:
    """How near to 0 something comes between two values."""
    return maximum(maximum(minimum(before, after), ZERO - maximum(before, after)), ZERO)


@device_function
def begin_risks(
    lane_ids: Vec, sensors: SensorBuffers, scratch: HazardScratch, speed: float
) -> None:
    """Write how far the actor gets by each moment at each acceleration, with nobody near."""
    speed = max(speed, ZERO)
    for k in range(ACCELERATIONS):
        acceleration = sensors.accelerations[k]
        lasts = speed / -acceleration if acceleration < ZERO else FAR
        scratch.travel[k, 0] = ZERO
        for span in range(0, SPANS, width(lane_ids)):
            seconds = minimum(load(lane_ids, sensors.forecast_moments, (span + 1,)), lasts)
            travel = seconds * (seconds * (HALF * acceleration) + speed)
            store(scratch.travel, (k, span + 1), travel)
            store(scratch.closest, (AHEAD, k, span), broadcast(lane_ids, FAR))
            store(scratch.closest, (BEHIND, k, span), broadcast(lane_ids, FAR))


@device_function
def add_risks(
    lane_ids: Vec,
    scratch: HazardScratch,
    side: int,
    span: int,
    before: Vec,
    after: RelativePlace,
    side_gap: Vec,
) -> None:
    """Take in a body that moves from `before` metres ahead to `after`, in a vector of spans."""
    travel, closest = scratch.travel, scratch.closest[side]
    for k in range(ACCELERATIONS):
        at_first = before - load(lane_ids, travel, (k, span))
        at_last = after.ahead - load(lane_ids, travel, (k, span + 1))
        gap = least_distance(at_first, at_last) - after.long
        distance = maximum(gap * f32(0.1), side_gap * HALF)
        store(closest, (k, span), minimum(distance, load(lane_ids, closest, (k, span))))


@device_function
def write_risks(
    lane_ids: Vec, team: Team, sensors: SensorBuffers, scratch: HazardScratch, risks: Array
) -> None:
    """Write an actor's risks [accelerations, 2], once everyone has been taken in."""
    for side in range(2):
        for k in range(ACCELERATIONS):
            worst = ZERO
            for span in range(0, SPANS, width(lane_ids)):
                weight = ONE / (load(lane_ids, sensors.forecast_moments, (span,)) * f32(0.4) + ONE)
                risk = HALF - load(lane_ids, scratch.closest, (side, k, span))
                worst = max(worst, max_of(minimum(maximum(risk, ZERO), ONE) * weight))
            worst = greatest(team, worst)
            if team.place == 0:
                risks[k, side] = worst
