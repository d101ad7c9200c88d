"""Why a drive failed or lost score, and when: what the player lists under it."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from milemark.metrics.judging import EXTRA_ACCELERATION
from milemark.metrics.nuplan_metrics import Conduct, Surroundings
from milemark.metrics.outcomes import MIN_PROGRESS
from milemark.metrics.rows import MULTIPLIERS
from milemark.metrics.terms import (
    MAX_OUTSIDE,
    Motion,
    comfort_bounds,
    driving_direction,
    is_comfortable,
    rate_of,
)
from milemark.scene import Scene
from milemark.scene.rollouts import NEVER, Rollouts
from milemark.viz.labels import OUTCOME_WORDS, TERM_FAULTS

Row = Mapping[str, Any]  # of `metrics.rows.OUTCOMES`
FULL_TERM = 0.995  # and above reads as 1.00
_EVENTS = ("collision", "offroad", "red_light", "off_route", "speeding", "wrong_way", "stop_sign")


class Cause(NamedTuple):
    text: str
    step: int | None = None  # where it has one moment
    decisive: bool = False  # it fails the drive, or makes its score 0


def zeroing_words(row: Row) -> str:
    """Name what makes a drive's score 0, or return "" if nothing does."""
    return " and ".join(TERM_FAULTS[name] for name in MULTIPLIERS if row[name] == 0)


def _shortfall(
    row: Row, expert: Row, episode: np.void, motion: Motion, start: int
) -> Iterator[Cause]:
    """Yield the figures behind an outcome that is no single event."""
    if row["outcome"] == "too_rough":
        changes = rate_of(motion.speed[:, : episode["end_step"] - start + 1], 1)[0]
        hardest = int(np.nanargmax(abs(changes)))
        yield Cause(
            f"Too rough: its mean |acceleration| is {row['acceleration']:.2f} m/s2, and may be at "
            f"most {EXTRA_ACCELERATION:g} above the expert's {expert['acceleration']:.2f}. "
            f"The hardest is {changes[hardest]:+.1f} m/s2",
            start + hardest + 1,
            decisive=True,
        )
    elif row["outcome"] == "too_slow":
        needed = "its mission's" if episode["has_mission"] else f"{MIN_PROGRESS:.0%} of the human's"
        gone, logged = episode["route_distance"], episode["logged_distance"]
        yield Cause(f"Too slow: it covers {gone:.1f} m, and needs {needed} {logged:.1f} m")


def _discomfort(motion: Motion, start: int) -> tuple[str, int]:
    """Return the comfort bound that a drive exceeds by the largest factor, and the step."""
    bounds = [own for own in comfort_bounds(motion) if np.any(own.values > own.limit)]
    worst = max(bounds, key=lambda own: np.nanmax(own.values) / own.limit)
    (values,), span = worst.values, motion.speed.size - worst.values.size
    words = f"{worst.name} of {np.nanmax(values):.2f} {worst.unit}, above {worst.limit:.2f}"
    return words, start + int(np.nanargmax(values)) + span // 2


def _term_steps(
    around: Surroundings, rollouts: Rollouts, number: int, motion: Motion
) -> dict[str, int]:
    """Return the step from which each term of conduct is below 1, if it ends so.

    The scorer keeps no times, so it is given the drive cut off at each step in turn.
    """
    ticks = motion.speed.size
    cut = rollouts.episodes[[number] * ticks]
    cut["last_step"] = rollouts.start + np.arange(ticks)
    conduct = Conduct.blank(ticks, ticks)
    around.judge(rollouts._replace(episodes=cut), conduct, 0)
    limit = conduct.limit[-1]
    is_lowered = {
        "no_at_fault_collision": conduct.agents_hit + conduct.objects_hit > 0,
        "drivable_area": conduct.outside > MAX_OUTSIDE,
        "driving_direction": driving_direction(conduct.along) < 1,
        "time_to_collision": conduct.near_miss,
        "speed_limit": np.maximum.accumulate((limit > 0) & (abs(motion.speed[0]) > limit)),
    }
    return {
        name: rollouts.start + int(np.flatnonzero(~flags).max(initial=-1)) + 1
        for name, flags in is_lowered.items()
        if flags[-1]
    }


def _fault_words(row: Row, contact: int, at_fault: int | None) -> str:
    """Say whether the driver is at fault in its first collision, given the two steps."""
    if not row["at_fault_collision"]:
        return "the driver is not at fault"
    is_later = at_fault is not None and at_fault > contact + 1  # stored states are rounded
    return "the driver is at fault" + " only in a later one" * is_later


def explain_drive(
    scene: Scene, around: Surroundings, rollouts: Rollouts, number: int, row: Row, expert: Row
) -> tuple[list[Cause], str]:
    """Return what went wrong in an episode besides its outcome, and who is at fault if it collides.

    `row` holds its scores, and `expert` the expert's for the same agent.
    """
    episode, start = rollouts.episodes[number], rollouts.start
    drive = np.s_[number : number + 1, start : episode["last_step"] + 1]
    motion = Motion.of(rollouts.states[drive], rollouts.valid[drive])
    events = {name: int(episode[f"{name}_step"]) for name in (*_EVENTS, "artefact")}
    events = {name: step for name, step in events.items() if step != NEVER}
    lowered = [name for name in TERM_FAULTS if row[name] is not None and row[name] < FULL_TERM]
    steps = _term_steps(around, rollouts, number, motion) if lowered else {}
    if "offroad" in events:  # it may have ended the drive, before a corner was far beyond
        steps.setdefault("drivable_area", events["offroad"])
    if "wrong_way" in events:  # on a route, the law decides this term
        steps["driving_direction"] = events["wrong_way"]
    fault = _fault_words(row, events.get("collision", 0), steps.get("no_at_fault_collision"))
    causes = list(_shortfall(row, expert, episode, motion, start))
    for event, step in events.items():
        if event == "artefact":
            causes.append(Cause("Excused: a contact with one who appears too late to avoid", step))
        elif event == "collision" != row["outcome"]:
            other = scene.agents.id[episode["hit_agent"]]
            causes.append(Cause(f"Also: collision with agent {other}; {fault}", step))
        elif event != row["outcome"]:
            causes.append(Cause(f"Also: {OUTCOME_WORDS[event]}", step))
    for name in lowered:
        words, when = TERM_FAULTS[name], steps.get(name)
        if name == "comfort" and not is_comfortable(motion)[0]:  # older scores had other bounds
            words, when = _discomfort(motion, start)
        is_zero = name in MULTIPLIERS and row[name] == 0
        causes.append(Cause(f"The score's term {name} is {row[name]:.2f}: {words}", when, is_zero))
    return causes, fault
