"""A closed-loop score after nuPlan's, term by term. docs/scores.md says where ours differs."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry import bodies as body
from milemark.metrics.nuplan_metrics import Surroundings, conduct
from milemark.scene import TIME_STEP, MapKind, Scene

MULTIPLIERS = ("no_at_fault_collision", "drivable_area", "making_progress", "driving_direction")
WEIGHTS = {"progress": 5, "time_to_collision": 5, "speed_limit": 4, "comfort": 2}
TERMS = (*MULTIPLIERS, *WEIGHTS)
SMOOTHING = 5  # ticks between the values that a rate of change is taken from

Terms = dict[str, float | None]  # None where the format lacks the data


class Motion(NamedTuple):
    """One agent over some ticks."""

    xy: Array  # [ticks, 2]
    heading: Array  # unwrapped
    speed: Array  # along the heading

    @classmethod
    def of(cls, trail: Array, agent: int) -> "Motion":
        own = trail[:, :, agent].astype(np.float64).T
        speed = own[body.VX] * own[body.COS] + own[body.VY] * own[body.SIN]
        return cls(
            own[body.X : body.Y + 1].T, np.unwrap(np.arctan2(own[body.SIN], own[body.COS])), speed
        )


def rate_of(values: Array, span: int = SMOOTHING) -> Array:
    """Per second, over `span` ticks. Too few values give none."""
    return (values[span:] - values[:-span]) / (span * TIME_STEP)


def is_comfortable(motion: Motion) -> bool:
    along, turn = rate_of(motion.speed), rate_of(motion.heading)
    across = turn * (motion.speed[SMOOTHING:] + motion.speed[:-SMOOTHING]) / 2
    jerk = rate_of(along, 2 * SMOOTHING)
    limits = (
        (along, 2.40),
        (-along, 4.05),
        (abs(across), 4.89),
        (abs(turn), 0.95),
        (abs(rate_of(turn)), 1.93),
        (abs(jerk), 4.13),
        (np.hypot(jerk, rate_of(across, 2 * SMOOTHING)), 8.37),
    )
    return all((values <= limit).all() for values, limit in limits)


def progress_along(route: Array, xy: Array) -> float:
    """The share of a logged route [n, 2] that lies behind the point nearest `xy`; 1 at its goal."""
    move = np.diff(route, axis=0)
    length = np.hypot(*move.T)
    if length.sum() <= GOAL_RADIUS or np.hypot(*(xy - route[-1])) <= GOAL_RADIUS:
        return 1.0
    share = (((xy - route[:-1]) * move).sum(axis=1) / np.maximum(length**2, 1e-12)).clip(0, 1)
    nearest = np.hypot(*(route[:-1] + share[:, None] * move - xy).T).argmin()
    return float((length[:nearest].sum() + share[nearest] * length[nearest]) / length.sum())


def _direction(against: Array) -> float:
    worst_second = np.convolve(against, np.ones(round(1 / TIME_STEP))).max()
    return 1.0 if worst_second <= 2 else 0.5 if worst_second <= 6 else 0.0


def _speed_limit(speed: Array, limit: Array) -> float | None:
    known = limit > 0
    return (
        max(1 - float(np.maximum(speed - limit, 0)[known].mean()) / 2.23, 0.0)
        if known.any()
        else None
    )


def score_terms(
    scene: Scene,
    around: Surroundings,
    trail: Array,
    agent: int,
    start: int,
    progress: float | None = None,
) -> Terms:
    """Judge the ticks of `trail` that an agent was there, from the scene's step `start` on.

    `progress` is that along its route; without it, progress is along the logged path.
    """
    done, motion, agents = conduct(trail, agent, around), Motion.of(trail, agent), scene.agents
    if progress is None:
        path = agents.position[agent, start:, :2][agents.valid[agent, start:]].astype(np.float64)
        progress = progress_along(path, motion.xy[-1])
    has_edges, has_lanes = (kind in scene.map.kind for kind in (MapKind.ROAD_EDGE, MapKind.LANE))
    return {
        "no_at_fault_collision": 0.0 if done.agents_hit else max(1 - 0.5 * done.objects_hit, 0.0),
        "drivable_area": float(done.outside <= 0.3) if has_edges else None,
        "making_progress": float(progress > 0.2),
        "driving_direction": _direction(done.against[1:]) if has_lanes else None,
        "progress": progress,
        "time_to_collision": float(not done.near_miss),
        "speed_limit": _speed_limit(np.abs(motion.speed), done.limit),
        "comfort": float(is_comfortable(motion)),
    }


def closed_loop_score(terms: Terms) -> float:
    """A term that is unavailable takes no part: it neither passes nor fails."""
    known = {name: value for name, value in terms.items() if value is not None}
    weights = {name: weight for name, weight in WEIGHTS.items() if name in known}
    mean = sum(known[name] * weight for name, weight in weights.items()) / sum(weights.values())
    return float(np.prod([known[name] for name in MULTIPLIERS if name in known]) * mean)
