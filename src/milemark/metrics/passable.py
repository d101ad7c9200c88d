"""Whether an authored case can be passed, decided without the driver under test.

The ego is first driven without reacting, to find what it runs into and when that gave itself
away. Reference manoeuvres that begin just after that are then tried in the simulator, under
the same dynamics and law as any driver. One that passes proves that the case can be passed. If none
does, a cleverer or a more suspicious driver still might.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.drivers.batches import world_batches
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.drivers.reference import Conflict, Manoeuvre, ReferenceDriver
from milemark.drivers.rollouts import episodes_of, record_rollouts
from milemark.metrics.outcomes import endings
from milemark.scenarios.authoring.curves import Curve
from milemark.scene import TIME_STEP, Agents, Scene
from milemark.scene.rollouts import Rollouts
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.observation import only_read
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

REACTION = 0.05  # seconds: it acts at the first decision after the step at which it notices
WANDER, SPEED_CHANGE = 0.1, 0.2  # metres aside, and m/s, that are noticed
SIGHT, EYE_HEIGHT = 100.0, 1.0  # metres. Nothing lower than the eye hides anything
CORNERS = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
CLEARANCE = 3.0  # metres beyond what it passes at which the ego pulls in
IN_THE_WAY = 2.5  # metres from the route, of the centre of something that must be passed as well
OFFSETS = (3.2, 2.2, 1.4, -1.4, -2.1)  # metres to the left
SHORT_BY = (np.inf, 3.0, 6.0, 10.0)  # metres
WAITING_STEP = 0.6  # seconds between the times at which it tries to go on
FIRST_ROUND, GROWTH = (
    2,
    3,
)  # manoeuvres tried at once for a case, and the factor from round to round
CONFIG = only_read(SimConfig(task="route", action_repeat=2), ())


class Witness(NamedTuple):
    """A manoeuvre that passes a case."""

    reacts: float  # seconds into the scene
    manoeuvre: Manoeuvre


def ego_worlds(scenes: Sequence[Scene]) -> list[WorldSpec]:
    return [WorldSpec(scene, np.array([scene.ego], np.int64)) for scene in scenes]


def _in_sight(agents: Agents, ego: int, other: int) -> Array:
    """Return bool [T]: whether a corner of another can be seen from the ego's centre."""
    xy = agents.position[..., :2]
    ahead = np.stack([np.cos(agents.heading), np.sin(agents.heading)], axis=-1)
    axes, halves = np.stack([ahead, ahead[..., ::-1] * (-1, 1)]), agents.size[:, :2].T / 2
    corners = xy[other] + np.tensordot(CORNERS * halves[:, other], axes[:, other], 1)  # [4, T, 2]
    third = np.setdiff1d(np.flatnonzero(agents.size[:, 2] > EYE_HEIGHT), [ego, other])
    enters, leaves = 0.0, 1.0  # the part [4, third, T] of each line of sight that is inside a box
    for way, half in zip(axes[:, third], halves[:, third, None], strict=True):
        eye = ((xy[ego] - xy[third]) * way).sum(-1)
        span = ((corners - xy[ego])[:, None] * way).sum(-1)
        near, far = ((side - eye) / np.where(span == 0, 1e-9, span) for side in (-half, half))
        enters = np.maximum(enters, np.minimum(near, far))
        leaves = np.minimum(leaves, np.maximum(near, far))
    is_hidden = ((enters < leaves) & agents.valid[third]).any(axis=1).all(axis=0)
    return ~is_hidden & (np.hypot(*(xy[other] - xy[ego]).T) <= SIGHT) & agents.valid[other]


def _gives_itself_away(played: Scene, ego: int, other: int, contact: int) -> int:
    """Return the first step at which another is seen, and has begun what its script has it do."""
    agents, begins = played.agents, 0
    for script in played.scripts:
        if script.agent == other:
            speed = np.hypot(*agents.velocity[other, :contact].T)
            _, offset = Curve(script.path).locate(agents.position[other, :contact])
            changed = (np.abs(speed - speed[0]) > SPEED_CHANGE) | (np.abs(offset) > WANDER)
            begins = int(changed.argmax())
    seen = begins + np.flatnonzero(_in_sight(agents, ego, other)[begins:contact])
    return int(seen[0]) if len(seen) else contact


def _conflict(scene: Scene, unreacting: Rollouts, outcome: str, step: int) -> Conflict:
    played, (episode,) = unreacting.played(scene, 0), unreacting.episodes
    agents, ego, other = played.agents, int(episode["agent"]), int(episode["hit_agent"])
    route = Curve(next(mission.path for mission in scene.missions if mission.agent == ego))
    points = route.point(np.arange(route.length + 1))[:, :2]
    arc = float(route.locate(agents.position[ego, step])[0])
    if outcome != "collision":  # such as a stop sign, which is on the map
        return Conflict(points, 0.0, arc, np.full(scene.steps, arc), 0.0, is_crossing=True)
    arcs, _ = route.locate(agents.position[other])
    at, offset = route.locate(agents.position[:, step])
    is_met = scene.agents.valid[:, -1] & (np.abs(offset) < IN_THE_WAY)
    is_met[other] = True
    ends = (at + np.hypot(*agents.size[:, :2].T) / 2)[is_met].max() + agents.size[ego, 0] / 2
    reacts = _gives_itself_away(played, ego, other, step) * TIME_STEP + REACTION
    (vx, vy), (cos, sin) = agents.velocity[other, step], route.direction(at[other])
    is_crossing = bool(abs(vy * cos - vx * sin) > abs(vx * cos + vy * sin))
    length = float(ends - arc + CLEARANCE)
    return Conflict(points, reacts, arc, arcs - arcs[step] + arc, length, is_crossing)


def _manoeuvres(conflict: Conflict, fails_at: dict[Manoeuvre, float]) -> Iterator[Manoeuvre]:
    """Yield the manoeuvres to try, the likeliest first.

    `fails_at` is filled meanwhile, with how long each went well. If holding back for ever ends in
    a fault, so does resuming after that time. None steers round someone who crosses: that would
    take knowing that they will keep their pace.
    """
    offsets = () if conflict.is_crossing else OFFSETS
    holds = [Manoeuvre(short_by, resumes=np.inf) for short_by in SHORT_BY]
    yield Manoeuvre(1.5, follows=True, resumes=np.inf)
    yield from holds
    yield from (Manoeuvre(offset=offset) for offset in offsets)
    waits = np.arange(WAITING_STEP, len(conflict.arcs) * TIME_STEP - conflict.reacts, WAITING_STEP)
    coarse_first = waits[np.argsort(-np.gcd(np.arange(1, len(waits) + 1), 8), kind="stable")]
    for offset in (0.0, *offsets[:2]):
        for resumes in coarse_first.tolist():
            for hold in holds:
                if resumes < fails_at.get(hold, np.inf):
                    yield hold._replace(resumes=resumes, offset=offset)
    for offset in offsets:
        for resumes in (*waits[:8].tolist(), np.inf):
            yield holds[0]._replace(resumes=resumes, offset=offset, swerves=True)


def _unreacting(scenes: Sequence[Scene], bank: MapBank) -> Iterator[tuple[int, Rollouts]]:
    for batch in world_batches(scenes):
        worlds = ego_worlds([scenes[index] for index in batch])
        sim = Simulator(worlds, replace(CONFIG, on_contact="ignore"), record=True, bank=bank)
        yield from zip(batch, record_rollouts(sim, BUILT_IN["blind"], faults_end=True), strict=True)


def witnesses(scenes: Sequence[Scene], bank: MapBank) -> list[Witness | None]:
    """Return a manoeuvre that passes each scene, or None. Each scene's ego must have a mission."""
    found: list[Witness | None] = [None] * len(scenes)
    conflicts: dict[int, Conflict] = {}
    for index, rollouts in _unreacting(scenes, bank):
        (outcome,), (step,) = endings(rollouts.episodes, "route")
        if outcome == "success":
            found[index] = Witness(0.0, Manoeuvre())
        else:
            conflicts[index] = _conflict(scenes[index], rollouts, outcome, step)
    fails_at: dict[int, dict[Manoeuvre, float]] = {index: {} for index in conflicts}
    untried = {
        index: _manoeuvres(conflict, fails_at[index]) for index, conflict in conflicts.items()
    }
    at_once = FIRST_ROUND
    while trials := [(i, m) for i, rest in untried.items() for m in islice(rest, at_once)]:
        indices, manoeuvres = zip(*trials, strict=True)
        distinct, which = np.unique(indices, return_inverse=True)
        sim = Simulator(ego_worlds([scenes[index] for index in indices]), CONFIG, bank=bank)
        drive(sim, ReferenceDriver([conflicts[index] for index in distinct], which, manoeuvres))
        ended = zip(*endings(episodes_of(sim, faults_end=True), "route"), strict=True)
        for (index, manoeuvre), (outcome, step) in zip(trials, ended, strict=True):
            fails_at[index][manoeuvre] = step * TIME_STEP - conflicts[index].reacts
            if outcome == "success" and untried.pop(index, None):
                found[index] = Witness(conflicts[index].reacts, manoeuvre)
        at_once *= GROWTH
    return found
