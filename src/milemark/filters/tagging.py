"""Finding each track's manoeuvre tags in its log. docs/scores.md gives the rules."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.tags import TAGS
from milemark.geometry import segments as segment
from milemark.scene import (
    AgentKind,
    Agents,
    LaneType,
    Link,
    MapKind,
    Mission,
    Scene,
    SignalState,
    wrap_angle,
)
from milemark.scene.lane_graph import near_pairs, with_lane_graph
from milemark.scene.stop_lines import STOP_SIGN, StopLines, stop_lines

SAMPLE_SECONDS = 0.5


class Samples(NamedTuple):
    """A agents at S steps. All is 0 where `valid` is False."""

    steps: Array  # [S]
    valid: Array  # bool [A, S]
    x: Array
    y: Array
    cos: Array
    sin: Array
    speed: Array

    @classmethod
    def of(cls, scene: Scene) -> "Samples":
        agents = scene.agents
        steps = np.arange(0, scene.steps, max(round(SAMPLE_SECONDS / scene.dt), 1))
        valid = agents.valid[:, steps]
        heading = agents.heading[:, steps]
        return cls(
            steps=steps,
            valid=valid,
            x=agents.position[:, steps, 0],
            y=agents.position[:, steps, 1],
            cos=np.cos(heading) * valid,
            sin=np.sin(heading),
            speed=np.hypot(agents.velocity[:, steps, 0], agents.velocity[:, steps, 1]),
        )

    def seen_from(self, agents: Array, x: Array, y: Array) -> tuple[Array, Array]:
        """Return how far points [n, S or 1] lie ahead and left of M agents, each [M, n, S]."""
        dx = x - self.x[agents, None]
        dy = y - self.y[agents, None]
        cos = self.cos[agents, None]
        sin = self.sin[agents, None]
        return dx * cos + dy * sin, dy * cos - dx * sin


CENTRED = 1.0  # metres from a lane's centre line
BESIDE = (2.0, 5.5)  # metres from the centre line of the next lane
ALIGNED = np.cos(np.radians(20))  # between a track and a lane
SAME_WAY = np.cos(np.radians(30))  # between a track's headings before and after
LONGEST = 6.0  # seconds between the two centre lines
HOPS = 3  # successors that may lie between two samples
SEGMENT_LENGTH = 6.0  # metres

LaneSets = dict[tuple[int, int], set[int]]  # by agent and sample


class LaneChange(NamedTuple):
    agent: int
    before: int  # the last sample on the old lane
    after: int  # the first on the new


def _lanes_around(scene: Scene, samples: Samples, agents: Array) -> tuple[LaneSets, LaneSets]:
    """Return the lanes that go each agent's way: those that it is on, and those beside it."""
    table = segment.map_segments(scene, [MapKind.LANE], max_length=SEGMENT_LENGTH, tolerance=0.1)
    lanes = table[:, segment.LINE].astype(np.int64)
    row, sample = np.nonzero(samples.valid[agents])
    at = (agents[row], sample)
    places = np.column_stack([samples.x[at], samples.y[at]])
    place, near = near_pairs(places, table[:, :2], BESIDE[1] + SEGMENT_LENGTH / 2)
    dx, dy = (places[place] - table[near, :2]).T
    ux, uy, half = table[near, segment.DIR_X : segment.HALF_SPAN + 1].T
    beyond = np.maximum(np.abs(dx * ux + dy * uy) - half, 0)
    aside = np.abs(dy * ux - dx * uy)
    usable = samples.cos[at][place] * ux + samples.sin[at][place] * uy > ALIGNED
    usable &= (beyond < 0.5) & (scene.map.subtype[lanes[near]] != LaneType.BIKE_LANE)

    def grouped(mask: Array) -> LaneSets:
        sets: LaneSets = defaultdict(set)
        chosen = place[mask]
        keys = zip(at[0][chosen].tolist(), at[1][chosen].tolist(), strict=True)
        for key, lane in zip(keys, lanes[near[mask]].tolist(), strict=True):
            sets[key].add(lane)
        return sets

    is_beside = (aside >= BESIDE[0]) & (aside <= BESIDE[1])
    return grouped(usable & (aside <= CENTRED)), grouped(usable & is_beside)


def lane_changes(scene: Scene, samples: Samples, agents: Array) -> list[LaneChange]:
    """Return the lane changes of some agents.

    Between two samples on centre lines, the new lane must not follow from the old. It must also
    lie beside the old, so that a link which the map lacks makes no lane change.
    """
    if MapKind.LANE not in scene.map.kind:
        return []
    on, beside = _lanes_around(scene, samples, agents)
    successors = defaultdict(list)
    for lane, successor, link in with_lane_graph(scene).map.links.tolist():
        if link == Link.SUCCESSOR:
            successors[lane].append(successor)

    def onward(lanes: set[int]) -> set[int]:
        for _ in range(HOPS):
            lanes = lanes.union(*(successors[lane] for lane in lanes))
        return lanes

    changes = []
    for old, new in pairwise(sorted(on)):
        if old[0] != new[0] or on[old] & on[new]:
            continue
        is_prompt = (new[1] - old[1]) * SAMPLE_SECONDS <= LONGEST
        alignment = samples.cos[old] * samples.cos[new] + samples.sin[old] * samples.sin[new]
        ahead = onward(on[old])
        if not is_prompt or alignment < SAME_WAY or ahead & on[new]:
            continue
        if ahead & beside[new] or onward(beside[old]) & on[new]:
            changes.append(LaneChange(old[0], old[1], new[1]))
    return changes


MIN_TRAVEL = 2.0  # metres from its first position; a track that goes less far has no tag
TURN, U_TURN = np.radians(45), np.radians(150)
TIGHTEST = 2.5  # metres: the least radius of a turn
STANDING, MOVING, HIGH_SPEED = 0.5, 2.0, 20.0  # m/s
IN_LINE = 1.5  # metres to either side
LEAD_REACH, CUT_IN_REACH = 40.0, 25.0  # metres between centres
BRAKING, BRAKING_SECONDS = 3.0, 2.0  # m/s that a lead loses, and within how long
QUEUE, LINE_WIDTH = 30.0, 2.0  # metres before a light's stop line, and to either side of it
PEDESTRIAN_REACH = 6.0  # metres between centres
ONCOMING = -np.cos(np.radians(45))
BEFORE, AFTER = 2.0, 5.0  # seconds by which an oncoming vehicle may pass before, or be due after
IN_THE_TURN = np.cos(np.radians(20))  # from the first heading
PAIRS_AT_ONCE = 2**20  # of agents, times samples
NO_LEAD = -1
_GREEN = (SignalState.GO, SignalState.ARROW_GO)
_RED_OR_AMBER = (
    SignalState.STOP,
    SignalState.ARROW_STOP,
    SignalState.CAUTION,
    SignalState.ARROW_CAUTION,
)


def _travel(agents: Agents) -> Array:
    """Return the furthest that each vehicle or cyclist gets from its first position."""
    first = agents.position[np.arange(len(agents)), agents.valid.argmax(axis=1), :2]
    offset = agents.position[..., :2] - first[:, None]
    squared = (offset[..., 0] ** 2 + offset[..., 1] ** 2) * agents.valid
    has_wheels = np.isin(agents.kind, [AgentKind.VEHICLE, AgentKind.CYCLIST])
    return np.sqrt(squared.max(axis=1, initial=0)) * has_wheels


def heading_change(agents: Agents, chosen: Array) -> Array:
    """Return the radians that each turns to the left. A box that flips round has not turned."""
    valid = agents.valid[chosen]
    latest = np.maximum.accumulate(valid * np.arange(valid.shape[1]), axis=1)
    latest = np.maximum(latest, valid.argmax(axis=1)[:, None])
    change = wrap_angle(np.diff(agents.heading[chosen[:, None], latest], axis=1))
    is_flip = np.abs(change) > U_TURN
    return np.where(is_flip, change - np.pi * np.sign(change), change).sum(axis=1)


def _leads(samples: Samples, chosen: Array, others: Array) -> tuple[Array, Array]:
    """Return which of `others` each chosen agent follows, or NO_LEAD, and how far: each [M, S]."""
    ahead, left = samples.seen_from(chosen, samples.x[others], samples.y[others])
    alignment = samples.cos[chosen, None] * samples.cos[others]
    alignment += samples.sin[chosen, None] * samples.sin[others]
    in_line = (ahead > 0) & (np.abs(left) <= IN_LINE) & (alignment > SAME_WAY)
    distance = np.where(in_line, ahead, np.inf)
    gap = distance.min(axis=1)
    return np.where(gap <= LEAD_REACH, others[distance.argmin(axis=1)], NO_LEAD), gap


def _lead_brakes(samples: Samples, chosen: Array, lead: Array) -> Array:
    count = len(samples.steps)
    follows = (lead != NO_LEAD) & (samples.speed[chosen] > MOVING)
    speed = samples.speed[lead, np.arange(count)]
    # Logged velocities are noisy at a track's end, so the lower speed must last two samples.
    later = np.maximum(speed[:, :-1], speed[:, 1:])
    stays = np.where(lead[:, :-1] == lead[:, 1:], lead[:, 1:], NO_LEAD)
    brakes = np.zeros(len(chosen), bool)
    for span in range(1, min(round(BRAKING_SECONDS / SAMPLE_SECONDS) + 1, count - 1)):
        now = np.s_[:, : -span - 1]
        same_lead = follows[now] & (lead[now] == stays[:, span:])
        brakes |= (same_lead & (speed[now] - later[:, span:] >= BRAKING)).any(axis=1)
    return brakes


def _cut_in(
    samples: Samples, chosen: Array, lead: Array, gap: Array, changes: list[LaneChange]
) -> Array:
    found = np.zeros(len(chosen), bool)
    for agent, before, after in changes:
        is_new = (lead[:, after] == agent) & (lead[:, before] != agent)
        is_close = (gap[:, after] <= CUT_IN_REACH) & (samples.speed[chosen, after] > MOVING)
        found |= is_new & is_close & samples.valid[chosen, before]
    return found


def _near_pedestrian(scene: Scene, samples: Samples, chosen: Array) -> Array:
    walkers = np.flatnonzero(scene.agents.kind == AgentKind.PEDESTRIAN)
    ahead, left = samples.seen_from(chosen, samples.x[walkers], samples.y[walkers])
    is_near = (ahead**2 + left**2 <= PEDESTRIAN_REACH**2) & samples.valid[walkers]
    return (is_near.any(axis=1) & (samples.speed[chosen] > MOVING)).any(axis=1)


def _lights_ahead(scene: Scene, lines: StopLines, samples: Samples, chosen: Array) -> Array:
    """Return the state [M, S] of the nearest light that each agent is approaching, or UNKNOWN."""
    if not len(lines.signal):
        return np.zeros((len(chosen), len(samples.steps)), np.uint8)
    ahead, left = samples.seen_from(chosen, lines.point[:, :1], lines.point[:, 1:2])
    alignment = samples.cos[chosen, None] * lines.direction[:, :1]
    alignment += samples.sin[chosen, None] * lines.direction[:, 1:]
    states = scene.signals.state[lines.signal[:, None], samples.steps]
    half_length = scene.agents.size[chosen, 0, None, None] / 2
    is_before = (ahead > -half_length) & (ahead <= QUEUE) & (np.abs(left) <= LINE_WIDTH)
    is_before &= (alignment > SAME_WAY) & (states != SignalState.UNKNOWN)
    nearest = np.where(is_before, ahead, np.inf).argmin(axis=1)
    return states[nearest, np.arange(len(samples.steps))] * is_before.any(axis=1)


def _ever_until(mask: Array) -> Array:
    return np.logical_or.accumulate(mask, axis=1)


def _light_tags(samples: Samples, chosen: Array, light: Array) -> dict[str, Array]:
    stands = samples.valid[chosen] & (samples.speed[chosen] < STANDING)
    moves = samples.speed[chosen] > MOVING
    has_waited = _ever_until(stands & (light != SignalState.UNKNOWN))
    may_go = _ever_until(has_waited & np.isin(light, _GREEN))
    must_stop = np.isin(light, _RED_OR_AMBER)
    return {
        "stops_at_light": np.any(_ever_until(moves) & stands & must_stop, axis=1),
        "starts_at_light": np.any(may_go & moves, axis=1),
    }


def _crosses_oncoming(samples: Samples, agent: int, others: Array) -> bool:
    """Return whether the turning part of an agent's log lies in an oncoming vehicle's way."""
    own = np.flatnonzero(samples.valid[agent])
    if not len(own):
        return False
    cos, sin = samples.cos[agent, own[0]], samples.sin[agent, own[0]]
    turning = own[samples.cos[agent, own] * cos + samples.sin[agent, own] * sin < IN_THE_TURN]
    is_oncoming = samples.cos[others] * cos + samples.sin[others] * sin < ONCOMING
    # A log may start in mid-turn, where traffic on the road that it turns into looks oncoming.
    cos, sin = samples.cos[agent, own[-1]], samples.sin[agent, own[-1]]
    is_oncoming &= samples.cos[others] * cos + samples.sin[others] * sin > -SAME_WAY
    is_oncoming &= samples.speed[others] > MOVING
    is_oncoming[others == agent] = False
    present = is_oncoming.any(axis=1)
    others, is_oncoming = others[present], is_oncoming[present]
    x, y = samples.x[agent, turning, None], samples.y[agent, turning, None]
    ahead, left = samples.seen_from(others, x, y)  # [others, turning, S]
    reach = IN_LINE + samples.speed[agent, turning, None] * SAMPLE_SECONDS / 2
    in_its_way = (ahead > 0) & (ahead < AFTER * samples.speed[others, None]) & (abs(left) < reach)
    earlier = (turning[:, None] - np.arange(len(samples.steps))) * SAMPLE_SECONDS
    is_timely = (earlier >= 0) & (earlier <= BEFORE + AFTER)
    return bool((in_its_way & is_timely & is_oncoming[:, None]).any())


def _lights_of(scene: Scene) -> StopLines:
    if not len(scene.signals):
        return StopLines(*np.zeros((4, 0)))
    lines = stop_lines(scene)
    return StopLines(*(column[lines.signal != STOP_SIGN] for column in lines))


def _turn_tags(turn: Array) -> dict[str, Array]:
    is_u_turn = np.abs(turn) > U_TURN
    return {
        "straight": np.abs(turn) <= TURN,
        "left": (turn > TURN) & ~is_u_turn,
        "right": (turn < -TURN) & ~is_u_turn,
        "u_turn": is_u_turn,
    }


def _mission_tags(mission: Mission) -> list[str]:
    """Return the tag of the turn that a mission's path makes within its distance."""
    moves = np.diff(mission.path, axis=0)
    moves = moves[moves.any(axis=1)]
    metres = np.hypot(*moves.T)
    x, y = moves[metres.cumsum() - metres <= mission.distance].T
    turn = wrap_angle(np.diff(np.arctan2(y, x))).sum()
    return [name for name, has_it in _turn_tags(turn).items() if has_it]


def track_tags(scene: Scene) -> dict[int, list[str]]:
    """Return the tags of each vehicle or cyclist that moves, by index, in the order of TAGS."""
    return _log_tags(scene) | {mission.agent: _mission_tags(mission) for mission in scene.missions}


def _log_tags(scene: Scene) -> dict[int, list[str]]:
    travel = _travel(scene.agents)
    movers = np.flatnonzero(travel > MIN_TRAVEL)
    if not len(movers):
        return {}
    samples = Samples.of(scene)
    vehicles = np.union1d(movers, np.flatnonzero(scene.agents.kind == AgentKind.VEHICLE))
    lines = _lights_of(scene)
    changes = lane_changes(scene, samples, movers)
    turn = np.zeros(len(scene.agents))
    turn[movers] = heading_change(scene.agents, movers)
    turn[travel < TIGHTEST * np.minimum(np.abs(turn), 2)] = np.nan  # a box that spins on the spot
    not_turning_left = movers[turn[movers] <= TURN]
    tags = {}
    for chosen in np.array_split(movers, 1 + len(movers) * samples.valid.size // PAIRS_AT_ONCE):
        lead, gap = _leads(samples, chosen, vehicles)
        light = _lights_ahead(scene, lines, samples, chosen)
        unprotected = (turn[chosen] > TURN) & ~(light == SignalState.ARROW_GO).any(axis=1)
        for row in np.flatnonzero(unprotected):
            unprotected[row] = _crosses_oncoming(samples, chosen[row], not_turning_left)
        changes_lane = np.isin(chosen, [change.agent for change in changes])
        found = {
            **_turn_tags(turn[chosen]),
            "unprotected_left": unprotected,
            "lane_change": changes_lane,
            "cut_in": _cut_in(samples, chosen, lead, gap, changes) & ~changes_lane,
            "lead_brakes": _lead_brakes(samples, chosen, lead),
            **_light_tags(samples, chosen, light),
            "near_pedestrian": _near_pedestrian(scene, samples, chosen),
            "high_speed": (samples.speed[chosen] > HIGH_SPEED).sum(axis=1) >= 2,
        }
        table = np.column_stack([found[name] for name in TAGS]).tolist()
        for agent, flags in zip(chosen.tolist(), table, strict=True):
            tags[agent] = [name for name, flag in zip(TAGS, flags, strict=True) if flag]
    return tags
