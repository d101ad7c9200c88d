"""The rules for which controlled tracks are fit to learn from."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.config import FilterConfig
from milemark.filters.verdict import Loss, Verdict, first_losses
from milemark.ledger.reasons import Reason
from milemark.scene import TIME_STEP, Agents, wrap_angle

ACCELERATION_SPAN = 5  # steps; over a single step, noise in real positions looks like acceleration


class Motion(NamedTuple):
    """The extremes of each track's motion, each [A]. Invalid states take no part."""

    valid_steps: Array
    gap: Array  # steps
    speed: Array  # m/s
    acceleration: Array  # m/s2
    heading_jump: Array  # degrees


def measure_motion(agents: Agents) -> Motion:
    agent, step = np.nonzero(agents.valid)
    same = agent[1:] == agent[:-1]

    def largest(successive: Array) -> Array:
        extreme = np.zeros(len(agents))
        np.maximum.at(extreme, agent[1:][same], successive[same])
        return extreme

    xy = agents.position[..., :2]
    valid = agents.valid
    span = ACCELERATION_SPAN
    apart = np.maximum(np.diff(step), 1)
    moved = np.linalg.norm(np.diff(xy[agent, step], axis=0), axis=1)
    bend = np.linalg.norm(xy[:, 2 * span :] - 2 * xy[:, span:-span] + xy[:, : -2 * span], axis=2)
    known = valid[:, 2 * span :] & valid[:, span:-span] & valid[:, : -2 * span]
    return Motion(
        valid_steps=valid.sum(axis=1),
        gap=largest(apart - 1),
        speed=largest(moved / (apart * TIME_STEP)),
        acceleration=bend.max(axis=1, where=known, initial=0) / (span * TIME_STEP) ** 2,
        heading_jump=largest(np.degrees(np.abs(wrap_angle(np.diff(agents.heading[agent, step]))))),
    )


class Limit(NamedTuple):
    """A rule that compares one of a track's extremes with one setting."""

    reason: Reason
    measure: str  # a field of Motion
    setting: str  # a field of FilterConfig
    wording: str
    is_minimum: bool = False

    def verdict(self, motion: Motion, config: FilterConfig) -> Verdict:
        values = getattr(motion, self.measure)
        limit = getattr(config, self.setting)
        return Verdict(
            values >= limit if self.is_minimum else values <= limit,
            self.reason,
            lambda agent: f"it has {self.compare(values[agent], config)}",
        )

    def compare(self, value: float, config: FilterConfig) -> str:
        limit = getattr(config, self.setting)
        return f"{self.wording.format(value)} and filter.{self.setting} is {limit:g}"


LONG_ENOUGH = Limit(Reason.TOO_SHORT, "valid_steps", "min_steps", "{:.0f} steps", is_minimum=True)
RULES = (
    LONG_ENOUGH,
    Limit(Reason.GAP_TOO_LONG, "gap", "max_gap", "a gap of {:.0f} steps"),
    Limit(Reason.TOO_FAST, "speed", "max_speed", "a speed of {:.2f} m/s"),
    Limit(
        Reason.HARD_ACCELERATION,
        "acceleration",
        "max_acceleration",
        "an acceleration of {:.2f} m/s2",
    ),
    Limit(
        Reason.HEADING_JUMP, "heading_jump", "max_heading_jump", "a heading jump of {:.1f} degrees"
    ),
)


def unfit(motion: Motion, controlled: Array, config: FilterConfig) -> dict[int, Loss]:
    """Return why some of the agents in the mask `controlled` are no demonstration."""
    return first_losses((rule.verdict(motion, config) for rule in RULES), controlled)
