"""A counted failure: its scene, what happened in it, and the groups of those that are alike."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.falsification.families import FAMILIES
from milemark.falsification.proof import ARC, SPEED
from milemark.falsification.sites import Site, after_light
from milemark.falsification.strategy import Trial
from milemark.geometry.bodies import ABSENT, BOTTOM, COS, MOVING, SIN, VX, X, Y
from milemark.scene import TIME_STEP, AgentKind, Agents, Scene, heading32
from milemark.scene.stop_lines import STOP_SIGN

BRAKING = 1.5  # m/s2 from which a driver counts as braking
RESPONSES = {
    "no_braking": "the driver does not brake",
    "late_braking": "the driver brakes too late",
    "weak_braking": "the driver brakes too little",
}
AT_LINE, STOPPED = 2.0, 1.0  # metres from a stop line's point, and m/s
SPEEDING = 1.0  # m/s over the limit


class Failure(NamedTuple):
    """The facts of one counted failure. Steps are the scene's, and speeds are m/s."""

    id: str  # of the written scene
    track: str  # the driven agent's, in the scene that was edited
    family: str
    other: str  # the id of the edited road user
    is_added: bool
    broken_rules: tuple[str, ...]  # by that road user
    alarm_step: int
    escape_step: int
    contact_step: int
    speed_at_alarm: float
    speed_at_contact: float
    response: str  # one of RESPONSES
    braking_distance: float | None  # metres between their centres when the driver began to brake
    is_robust: bool  # it still crashes if the other is 0.1 s earlier, and 0.1 s later

    @property
    def group(self) -> str:
        return f"{self.family}/{self.response}"

    def describe(self) -> str:
        return group_words(self.family, self.response)


def group_words(family: str, response: str) -> str:
    return f"{FAMILIES[family].words}, and {RESPONSES[response]}"


def edited_scene(site: Site, trial: Trial) -> Scene:
    """Return the scene of a trial. A road user that it adds becomes the last agent."""
    source, own, ego = site.ground.source, site.ground.scene.agents, site.stage.ego
    agent, track = trial.agent, trial.track
    kept = np.union1d(np.arange(len(source.agents)), [agent])
    agents = Agents(**{name: values[kept] for name, values in vars(own).items()})
    at, valid = min(agent, len(source.agents)), track[:, X] != ABSENT
    height = (track[:, BOTTOM] + agents.size[at, 2] / 2) * source.has_heights
    agents.position[at] = np.column_stack([track[:, X], track[:, Y], height]) * valid[:, None]
    agents.heading[at] = heading32(np.arctan2(track[:, SIN], track[:, COS])) * valid
    agents.velocity[at], agents.valid[at] = track[:, VX:] * valid[:, None], valid
    return replace(
        source,
        id=f"{source.id}~{agents.id[ego]}~{trial.family}",
        agents=agents,
        ego=int(ego),
        chosen=(int(ego),),
        objects_of_interest=(int(ego), at),
        derived_from=source.derived_from or source.id,
    )


def response_of(drive: Array, track: Array, encounter: np.void) -> tuple[str, float | None]:
    """Return what the driver did after the alarm, and how far off the other was when it braked."""
    speeds = drive[encounter["alarm"] : encounter["step"] + 1, SPEED]
    braking = encounter["alarm"] + np.flatnonzero(-np.diff(speeds) / TIME_STEP >= BRAKING)
    if not len(braking):
        return "no_braking", None
    metres = round(float(np.hypot(*(track - drive[:, :MOVING])[braking[0], X : Y + 1])), 1)
    return "late_braking" if braking[0] > encounter["escape"] else "weak_braking", metres


def broken_rules(site: Site, trial: Trial, step: int) -> tuple[str, ...]:
    """Return the traffic rules that the edited road user broke up to a step."""
    ground = site.ground
    scene, family, track = ground.scene, trial.family, trial.track[: step + 1]
    xy, speed = track[:, X : Y + 1], np.hypot(*track[:, VX:].T)
    if scene.agents.kind[trial.agent] != AgentKind.VEHICLE:
        if speed[0] > STOPPED:  # a cyclist who rides along the road
            return ("unsafe_lane_change",)
        if not ground.at_crosswalk(xy[-1:])[0]:
            return ("jaywalking",)
        # Who crosses in front of a driver going straight on at a light had a red.
        drive = site.drive[site.stage.start :]
        passes = np.hypot(*(drive[:, X : Y + 1] - xy[-1]).T).argmin()
        is_straight = drive[0, COS : SIN + 1] @ drive[passes, COS : SIN + 1] > 0.9
        at_light = after_light(site.stage.route, drive[passes, ARC, None] + 5)[0]
        return ("red_light",) if is_straight and at_light else ()
    rules = ["unsafe_lane_change"] if family == "cut_in" else []
    lanes = ground.lanes
    if len(lanes.points):
        fastest = int(speed.argmax())
        lane = lanes.lane[np.hypot(*(lanes.points[:, :2] - xy[fastest]).T).argmin()]
        rules += ["speeding"] * bool(0 < lanes.speed_limit[lane] < speed[fastest] - SPEEDING)
    if family == "crossing":
        lines = ground.lines
        apart = np.linalg.norm(lines.point[:, None, :2] - xy, axis=2)
        is_passed = (apart < AT_LINE) & (lines.direction @ track[:, COS : SIN + 1].T > 0.7)
        for line in np.flatnonzero(is_passed.any(axis=1) & (apart[:, 0] >= AT_LINE)):
            if lines.signal[line] == STOP_SIGN and speed[apart[line] < 4 * AT_LINE].min() > STOPPED:
                rules.append("stop_sign")
            if not ground.may_pass[line, apart[line].argmin()]:
                rules.append("red_light")
    return tuple(sorted(set(rules)))


def groups_of(failures: Iterable[Failure]) -> list[dict[str, Any]]:
    """Group failures by what the other did and how the driver responded, the largest first."""
    groups: dict[str, list[Failure]] = defaultdict(list)
    for failure in failures:
        groups[failure.group].append(failure)
    described = []
    for name, own in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])):
        speed = median(failure.speed_at_alarm for failure in own)
        typical = min(own, key=lambda f: (not f.is_robust, abs(f.speed_at_alarm - speed)))
        distances = [f.braking_distance for f in own if f.braking_distance is not None]
        described.append(
            {
                "group": name,
                "words": typical.describe(),
                "failed": len(own),
                "median_speed": round(speed, 1),
                "median_braking_distance": round(median(distances), 1) if distances else None,
                "example": typical.id,
            }
        )
    return described
