"""A closed-loop score after nuPlan's, term by term. docs/scores.md says where ours differs.

Each function takes E agents at once. Arrays [E, ticks] are NaN where an agent is not there, and a
term [E] is NaN where it is unavailable.
"""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.controlled import GOAL_RADIUS
from milemark.metrics.nuplan_metrics import Conduct
from milemark.metrics.rows import MULTIPLIERS, WEIGHTS
from milemark.scene import TIME_STEP
from milemark.scene.rollouts import COS, SIN, VX, VY, X, Y

SMOOTHING = 5  # ticks between the values that a rate of change is taken from
MAX_OVERSPEED = 2.23  # m/s throughout, at which the speed limit's term is 0
MAX_OUTSIDE = 0.3  # metres beyond a road edge
PROGRESS_FLOOR = 2.0  # metres: a shorter distance counts as this, for driver and human alike


class Motion(NamedTuple):
    x: Array
    y: Array
    cos: Array
    sin: Array
    speed: Array  # along the heading

    @classmethod
    def of(cls, states: Array, valid: Array) -> "Motion":
        """From states [E, ticks, 7] and their mask."""
        columns = np.where(valid, states.transpose(2, 0, 1), np.float32(np.nan)).astype(np.float64)
        speed = columns[VX] * columns[COS] + columns[VY] * columns[SIN]
        return cls(columns[X], columns[Y], columns[COS], columns[SIN], speed)


def rate_of(values: Array, span: int = SMOOTHING) -> Array:
    """Return the change per second over `span` ticks. Too few values give none."""
    return (values[:, span:] - values[:, :-span]) / (span * TIME_STEP)


class ComfortBound(NamedTuple):
    name: str
    unit: str
    limit: float
    values: Array  # [E, ticks - span]: value k is taken over the ticks k to k + span


def comfort_bounds(motion: Motion) -> list[ComfortBound]:
    """Return each quantity that the comfort term bounds, with its values along the drives."""
    now, before = np.s_[:, SMOOTHING:], np.s_[:, :-SMOOTHING]
    cos, sin = motion.cos, motion.sin
    sine = sin[now] * cos[before] - cos[now] * sin[before]
    cosine = cos[now] * cos[before] + sin[now] * sin[before]
    turn = np.arctan2(sine, cosine) / (SMOOTHING * TIME_STEP)
    along = rate_of(motion.speed)
    across = turn * (motion.speed[now] + motion.speed[before]) / 2
    jerk = rate_of(along, 2 * SMOOTHING)
    return [
        ComfortBound("acceleration", "m/s2", 2.40, along),
        ComfortBound("braking", "m/s2", 4.05, -along),
        ComfortBound("lateral acceleration", "m/s2", 4.89, abs(across)),
        ComfortBound("yaw rate", "rad/s", 0.95, abs(turn)),
        ComfortBound("yaw acceleration", "rad/s2", 1.93, abs(rate_of(turn))),
        ComfortBound("longitudinal jerk", "m/s3", 4.13, abs(jerk)),
        ComfortBound("jerk", "m/s3", 8.37, abs(rate_of(np.hypot(along, across), 2 * SMOOTHING))),
    ]


def is_comfortable(motion: Motion) -> Array:
    return ~np.any([(own.values > own.limit).any(axis=1) for own in comfort_bounds(motion)], axis=0)


def progress_ratio(driven: Array, logged: Array) -> Array:
    """Return the driver's distance over the human's, up to 1; 0 if it lost over PROGRESS_FLOOR."""
    ratio = np.maximum(driven, PROGRESS_FLOOR) / np.maximum(logged, PROGRESS_FLOOR)
    return np.where(driven < -PROGRESS_FLOOR, 0.0, np.minimum(ratio, 1).astype(np.float64))


def progress_along(paths: Array, xy: Array) -> Array:
    """Return the `progress_ratio` of each place `xy` on its path [E, n, 2]; 1 near the path's end.

    A place behind the start is measured against the direction of the path's first metres.
    """
    move_x, move_y = np.diff(paths, axis=1).transpose(2, 0, 1)
    dx, dy = (xy[:, None] - paths).transpose(2, 0, 1)
    is_there = np.hypot(dx[:, -1], dy[:, -1]) <= GOAL_RADIUS
    dx, dy = dx[:, :-1], dy[:, :-1]
    squared = move_x**2 + move_y**2
    share = ((dx * move_x + dy * move_y) / np.maximum(squared, 1e-12)).clip(0, 1)
    nearest = ((share * move_x - dx) ** 2 + (share * move_y - dy) ** 2).argmin(axis=1)
    length = np.sqrt(squared)
    arc = length.cumsum(axis=1)
    behind = (arc - (1 - share) * length)[np.arange(len(paths)), nearest]
    way = paths[np.arange(len(paths)), (arc >= PROGRESS_FLOOR).argmax(axis=1) + 1] - paths[:, 0]
    from_start = (dx[:, 0] * way[:, 0] + dy[:, 0] * way[:, 1]) / np.hypot(*way.T).clip(1e-6)
    driven = np.where(behind < PROGRESS_FLOOR, np.minimum(from_start, behind), behind)
    return np.where(is_there, 1.0, progress_ratio(driven, arc[:, -1]))


def driving_direction(along: Array) -> Array:
    """Judge the metres [E, ticks] driven in the lane's direction, netted over each second.

    They are 0 off the lanes, and NaN after the drive.
    """
    second = round(1 / TIME_STEP)
    travelled = along.cumsum(axis=1)
    travelled[:, second:] -= travelled[:, :-second].copy()
    against = -np.nanmin(travelled, axis=1)
    return np.where(against < 2, 1.0, np.where(against < 6, 0.5, 0.0))


def speed_limit(speed: Array, limit: Array) -> Array:
    """The excess counts over the whole drive, also where no limit is known."""
    excess = np.where(limit > 0, np.maximum(np.abs(speed) - limit, 0), 0).sum(axis=1)
    ticks = (~np.isnan(speed)).sum(axis=1) - 1
    term = np.maximum(1 - excess / (MAX_OVERSPEED * ticks), 0)
    return np.where((limit > 0).any(axis=1), term, np.nan)


def score_terms(
    motion: Motion, conduct: Conduct, progress: Array, has_edges: Array, has_lanes: Array
) -> dict[str, Array]:
    hit_objects = np.maximum(1 - 0.5 * conduct.objects_hit, 0)
    return {
        "no_at_fault_collision": np.where(conduct.agents_hit, 0.0, hit_objects),
        "drivable_area": np.where(has_edges, conduct.outside <= MAX_OUTSIDE, np.nan),
        "making_progress": (progress >= 0.2).astype(np.float64),
        "driving_direction": np.where(has_lanes, driving_direction(conduct.along), np.nan),
        "progress": progress,
        "time_to_collision": 1.0 - conduct.near_miss,
        "speed_limit": speed_limit(motion.speed, conduct.limit),
        "comfort": is_comfortable(motion).astype(np.float64),
    }


def closed_loop_score(terms: dict[str, Array]) -> Array:
    """A term that is unavailable takes no part: it neither passes nor fails."""
    values = np.array([terms[name] for name in WEIGHTS])
    weights = np.array([*WEIGHTS.values()])[:, None] * ~np.isnan(values)
    mean = np.nansum(values * weights, axis=0) / weights.sum(axis=0)
    return np.nanprod([terms[name] for name in MULTIPLIERS], axis=0) * mean
