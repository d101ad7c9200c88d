"""The clip of a found failure: the crash, beside the unedited drive and the escape."""

import numpy as np

from milemark.base.arrays import Array
from milemark.falsification.searching import Found, Searched
from milemark.geometry.bodies import ABSENT, X
from milemark.routes import points
from milemark.scene import TIME_STEP, Agents, Scene
from milemark.sim.trails import played_scene
from milemark.viz import clips
from milemark.viz.clips import Clip, Take, clip_data

AFTER_CONTACT = 30  # ticks of the unedited drive and of the escape that are shown
ROUTE_AHEAD = 40.0  # metres
ON_LOG = 0.01  # metres


def _moving_as(scene: Scene, states: Array) -> Agents:
    """Return a scene's agents with everyone's states [A, T, 7]."""
    return played_scene(scene, states.transpose(1, 2, 0), slice(None)).agents


def _take(scene: Scene, name: str, words: str, agents: Agents) -> Take:
    logged = scene.agents
    away = np.abs(agents.position - logged.position)[..., :2].max(axis=(1, 2)) > ON_LOG
    moved = np.flatnonzero(away | (agents.valid != logged.valid).any(axis=1)).tolist()
    return Take(name, words, agents, moved)


def found_clip(searched: Searched, found: Found, start: int) -> Clip:
    scene, failure, ego = found.scene, found.failure, searched.ego
    source = searched.scene.agents
    unedited = found.escape.copy()
    unedited[ego], unedited[found.other, :, X] = searched.unedited, ABSENT
    as_logged = _moving_as(scene, unedited)
    for name in () if failure.is_added else ("position", "heading", "velocity", "valid"):
        getattr(as_logged, name)[found.other] = getattr(source, name)[found.other]
    last = int(np.flatnonzero(searched.unedited[:, X] != ABSENT)[-1])
    end, alarm = min(failure.contact_step + AFTER_CONTACT, last), {"alarm": failure.alarm_step}
    braking = f"brakes from {failure.escape_step * TIME_STEP:.1f} s, and keeps clear"
    takes = [
        _take(scene, "edited", "collision", _moving_as(scene, found.crash))._replace(
            end=failure.contact_step, fails_at=failure.contact_step, hit=found.other, marks=alarm
        ),
        _take(scene, "unedited", "success", as_logged)._replace(end=end),
        _take(scene, "escape", braking, _moving_as(scene, found.escape))._replace(
            end=end, marks=alarm | {"escape": failure.escape_step}
        ),
    ]
    line = found.route[:, [points.X, points.Y]]
    nearest = np.hypot(*(line - searched.unedited[last, :2]).T).argmin()
    route = line[: nearest + int(ROUTE_AHEAD / points.SPACING)]
    rules = ", ".join(failure.broken_rules).replace("_", " ")
    detail = (
        f"{failure.speed_at_alarm:.1f} m/s at the alarm, {failure.speed_at_contact:.1f} at contact"
    )
    return Clip(
        clips.FOUND,
        failure.id,
        failure.group,
        failure.describe(),
        f"{detail}; the other: {rules}" if rules else detail,
        clip_data(scene, ego, takes, start=start, route=route, other=found.other),
    )
