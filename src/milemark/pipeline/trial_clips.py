"""Clips for the viewer and the report: of the braking test and of endurance."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np
import shapely

from milemark.metrics.braking import BrakingFailure
from milemark.metrics.endurance import Incident
from milemark.metrics.outcomes import endings
from milemark.scene import TIME_STEP, Agents, Scene, track_id
from milemark.sim.simulator import Simulator
from milemark.viz import clips
from milemark.viz.clips import Clip, Take, clip_data, excerpt
from milemark.viz.labels import OUTCOME_WORDS
from milemark.viz.pictures import OUTLINE

MOST = 8  # clips of one kind and driver, from one batch of an evaluation
BEFORE_INCIDENT, TRAFFIC_TICKS = 60, 300


class TrialClips:
    """Collects each driver's clips while a batch's braking test and endurance are driven."""

    def __init__(self, bare_worlds: Collection[str]) -> None:
        """`bare_worlds` are the ids of the generated worlds whose traffic is to be shown."""
        self._bare_worlds = bare_worlds
        self._counts: Counter[tuple[str, str]] = Counter()
        self.by_driver: dict[str, dict[tuple[str, str], Clip]] = defaultdict(dict)

    def _wants(self, driver: str, kind: str, clip_id: str) -> bool:
        return self._counts[driver, kind] < MOST and (kind, clip_id) not in self.by_driver[driver]

    def _add(self, driver: str, clip: Clip) -> None:
        self._counts[driver, clip.kind] += 1
        self.by_driver[driver][clip.kind, clip.id] = clip

    def add_braking(self, driver: str, failure: BrakingFailure) -> None:
        scene, rollouts, leader, rate = failure
        (episode,) = rollouts.episodes
        follower = int(episode["agent"])
        clip_id = f"{track_id(scene.id, scene.agents.id[follower])} at {rate:g} m/s2"
        if not self._wants(driver, clips.BRAKING, clip_id):
            return
        (outcome,), (step,) = (column.tolist() for column in endings(rollouts.episodes, "route"))
        words, hit = OUTCOME_WORDS[outcome], int(episode["hit_agent"])
        take = Take(driver, words, rollouts.played(scene, 0).agents, [follower], step, step)
        take = take._replace(hit=hit if outcome == "collision" else None)
        data = clip_data(scene, follower, [take], start=rollouts.start, other=leader)
        detail = f"the car ahead brakes to a stop at {rate:g} m/s2"
        self._add(driver, Clip(clips.BRAKING, clip_id, f"{rate:g} m/s2", words, detail, data))

    def add_endurance(self, driver: str, sim: Simulator, incidents: Sequence[Incident]) -> None:
        """Take a drive that is over, of a simulator that records."""
        for world, scene in enumerate(sim.scenes):
            if scene.id in self._bare_worlds:
                played = excerpt(sim.played(world), slice(TRAFFIC_TICKS + 1))
                words = f"drives all {len(sim.specs[world].agents)} cars"
                data = clip_data(played, None, [Take(driver, words, played.agents)])
                detail = f"the first {TRAFFIC_TICKS * TIME_STEP:g} s of an endurance world"
                self._add(driver, Clip(clips.TRAFFIC, scene.id, "", "", detail, data))
        told: set[tuple[int, int, int]] = set()  # the other car of a collision has an incident too
        for world, agent, began, outcome in incidents:
            if self._counts[driver, clips.INCIDENTS] >= MOST:
                break
            if (world, agent, began) not in told:
                played = sim.played(world)
                ticks = played.agents.valid[agent, began + 1 : began + 1 + sim.config.action_repeat]
                step = began + int(ticks.sum())
                hit = _nearest(played.agents, agent, step) if outcome == "collision" else None
                told.add((world, agent if hit is None else hit, began))
                self._add(driver, _incident_clip(driver, played, agent, step, outcome, hit))


def _nearest(agents: Agents, agent: int, step: int) -> int:
    """Return whose box is nearest to an agent's. By centres, it would be the next lane's car."""
    cos, sin = np.cos(agents.heading[:, step]), np.sin(agents.heading[:, step])
    turns = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)
    corners = OUTLINE * agents.size[:, None, :2] @ turns + agents.position[:, step, None, :2]
    boxes = shapely.polygons(corners)
    distance = shapely.distance(boxes, boxes[agent])
    distance[agent] = distance[~agents.valid[:, step]] = np.inf
    return int(distance.argmin())


def _incident_clip(
    driver: str, played: Scene, agent: int, step: int, outcome: str, hit: int | None
) -> Clip:
    first = max(step - BEFORE_INCIDENT, 0)
    absent = np.flatnonzero(~excerpt(played, slice(first, step + 1)).agents.valid[agent])
    first += int(absent.max(initial=-1)) + 1  # an earlier life of the same car is left out
    scene, words = excerpt(played, slice(first, step + 1)), OUTCOME_WORDS[outcome]
    take = Take(driver, words, scene.agents, fails_at=step - first, hit=hit)
    clip_id = f"{track_id(scene.id, scene.agents.id[agent])} at {step * TIME_STEP:.1f} s"
    detail = f"the last {(step - first) * TIME_STEP:.1f} s before it"
    return Clip(clips.INCIDENTS, clip_id, outcome, words, detail, clip_data(scene, agent, [take]))
