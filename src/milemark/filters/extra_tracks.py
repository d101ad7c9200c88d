"""Tracks that are not controlled, and so never scored, but can still be learned from."""

from collections.abc import Collection

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.controlled import GOAL_RADIUS, clean_log
from milemark.filters.verdict import Loss, first_losses, survivors
from milemark.ledger.reasons import Reason
from milemark.scene import Scene
from milemark.scene.stop_lines import STOP_SIGN, stop_lines

QUEUE = (-2.0, 50.0)  # metres before a light's line within which a standing car waits for it
IN_LANE = 1.5  # metres to either side of the line's lane
FACING = 0.9  # the cosine between the car and that lane, at least


def _waits_at_a_light(scene: Scene, xy: Array, heading: Array) -> Array:
    """bool [A]: whether each of these poses is in the queue of a traffic light."""
    lines = stop_lines(scene)
    lit = lines.signal != STOP_SIGN
    cos, sin = lines.direction[lit].T
    dx, dy = (lines.point[lit, :2] - xy[:, None]).transpose(2, 0, 1)
    ahead, aside = dx * cos + dy * sin, dy * cos - dx * sin
    facing = np.cos(heading)[:, None] * cos + np.sin(heading)[:, None] * sin
    in_queue = (ahead > QUEUE[0]) & (ahead < QUEUE[1]) & (np.abs(aside) < IN_LANE)
    return (in_queue & (facing > FACING)).any(axis=1)


def extra_tracks(
    scene: Scene, losses: dict[int, Loss], kinds: Collection[str]
) -> tuple[dict[int, str], dict[int, Loss]]:
    """Look again at the vehicles that `losses` has as absent at the start or as going nowhere.

    Returns those of the `kinds` "late" and "waiting" that touch nothing, each with a description,
    and the losses of those that do touch something.
    """
    agents = scene.agents
    first = agents.valid.argmax(axis=1)
    start = np.arange(len(agents)), first
    xy = agents.position[start][:, :2]
    moves = np.linalg.norm(agents.goal() - xy, axis=1) > GOAL_RADIUS
    reasons = (Reason.ABSENT_AT_START, Reason.GOAL_TOO_NEAR)
    open_to = ~survivors([a for a, loss in losses.items() if loss.reason in reasons], len(agents))
    chosen = open_to & moves & ("late" in kinds)
    if "waiting" in kinds and len(scene.signals):
        stands = open_to & ~moves & (agents.valid.sum(axis=1) > 1)
        chosen |= stands & _waits_at_a_light(scene, xy, agents.heading[start])
    touching = first_losses(clean_log(scene, chosen), chosen)
    described = {
        agent: f"it first appears at step {first[agent]}" if moves[agent] else "it waits at a light"
        for agent in np.flatnonzero(chosen).tolist()
        if agent not in touching
    }
    return described, touching
