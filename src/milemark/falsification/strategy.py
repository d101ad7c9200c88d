"""Choosing one agent's next edits: screen fresh ones and mutate the best, family by family."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.falsification.config import SearchConfig
from milemark.falsification.families import AXES, FAMILIES, SIDE, WHERE
from milemark.falsification.proof import Verdict, judge
from milemark.falsification.sites import Site
from milemark.falsification.tracks import shifted, tracks_of
from milemark.geometry.bodies import ABSENT, X

ROUND = 32  # rollouts of one agent that are driven together
DRAWS = 8  # edits drawn for each that is driven; three times as many while a family has no parent
PARENTS = 6  # a family's best rollouts, which are mutated
BRED, BORROWED = 0.3, 0.35  # the shares of draws that are mutations of those, and of `Proven` ones
STEP = 0.15  # of a mutation, along each axis that it changes
NEARBY_PLACES = 40  # over which WHERE is mutated as other axes are over their whole length
SURVEY = 0.125  # the share of the budget that all families get alike, even after a failure is found
BARREN = 3  # rounds in which screening passes nothing, after which a family is given up
TIGHT = 0.4  # the share of screenings that favour edits which leave the least warning
NEAR_MISS = 1.0  # the most that an encounter may lack of a counted failure, in about metres
FRESH, PROVEN = -1, -2
TESTED = 3  # crashes of a family whose shifts are driven in one round
# What an encounter lacks of a counted failure, in metres of miss: for each tick by which the escape
# is too late, for each tick since the alarm fell silent, and for its verdict.
LATE_COST, QUIET_COST = 0.3, 0.05
_PENALTIES = np.full(len(Verdict), 0.2)
_PENALTIES[[Verdict.COUNTS, Verdict.EARLY_ALARM]] = 0, 2
_PENALTIES[[Verdict.IMPLAUSIBLE, Verdict.HITS_ANOTHER]] = 5

# By family, the points that gave a failure of some agent. What broke one is tried on the others.
Proven = dict[str, list[Array]]


class Trial(NamedTuple):
    """An edited track to drive."""

    family: str
    agent: int
    track: Array  # [T, 7]
    point: Array  # in its family's unit cube
    shift_of: "Crash | None" = None


@dataclass(eq=False)
class Crash:
    """A rollout that meets the conditions of a counted failure, but has yet to be replayed."""

    trial: Trial
    encounter: np.void
    number: int  # among its agent's rollouts
    shifts_crashed: int = 0  # of the two that are a tick earlier and later

    @property
    def is_robust(self) -> bool:
        return self.shifts_crashed == 2


class _Parent(NamedTuple):
    cost: float
    point: Array
    drive: Array


@dataclass
class _Progress:
    """How the search of one family stands."""

    places: int
    parents: list[_Parent] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)
    barren: int = 0  # rounds in a row in which screening passed nothing

    @property
    def is_solved(self) -> bool:
        return any(crash.is_robust for crash in self.crashes)


def _costs(found: Array) -> Array:
    """Return how far each encounter is from a counted failure, in about metres."""
    return (
        found["miss"]
        - LATE_COST * found["slack"]
        + QUIET_COST * found["quiet"]
        + _PENALTIES[found["verdict"]]
    )


class Strategy:
    """Proposes one agent's trials, round by round, and learns from what came of them."""

    def __init__(self, site: Site, config: SearchConfig, seed: int, proven: Proven) -> None:
        self._proven = proven
        self.site, self._config, self._random = site, config, np.random.default_rng(seed)
        self.spent = 0
        places = {name: family.places(site) for name, family in FAMILIES.items()}
        self._families = {name: _Progress(count) for name, count in places.items() if count}
        self._untested: list[Crash] = []
        self.near_miss: Trial | None = None  # the nearest of those with no contact
        self.nearest = NEAR_MISS  # what it lacks of a counted failure

    def crashes(self) -> dict[str, list[Crash]]:
        """Return each family's crashes, those that survive a shift first."""
        return {
            name: sorted(own.crashes, key=lambda crash: -crash.shifts_crashed)
            for name, own in self._families.items()
            if own.crashes
        }

    def _open(self) -> list[str]:
        solved = [name for name, own in self._families.items() if own.is_solved]
        if solved and self.spent >= SURVEY * self._config.rollouts:
            return []
        return [
            name
            for name, own in self._families.items()
            if name not in solved and own.barren < BARREN
        ]

    def propose(self) -> list[Trial]:
        """Return the next round's trials. There are none once the search is over."""
        room = min(ROUND, self._config.rollouts - self.spent)
        trials = [
            crash.trial._replace(track=shifted(crash.trial.track, ticks), shift_of=crash)
            for crash in self._untested[: room // 2]
            for ticks in (-1, 1)
        ]
        self._untested = []
        while room > len(trials) and (names := self._open()):
            if fresh := self._draw(names, room - len(trials)):
                return trials + fresh
        return trials

    def _shares(self, names: list[str]) -> Array:
        if self._config.method == "random" or self.spent < SURVEY * self._config.rollouts:
            return np.full(len(names), 1 / len(names))
        best = [np.mean([p.cost for p in self._families[n].parents] or [9.0]) for n in names]
        weights = 1 / (0.3 + np.array(best))
        weights *= [1 + len(self._proven.get(name, ())) for name in names]
        return weights / weights.sum()

    def _points(self, name: str, count: int) -> tuple[Array, Array]:
        """Return points [count, AXES], and where each is from: a parent, FRESH or PROVEN."""
        own, random = self._families[name], self._random
        points, parent = random.random((count, AXES)), np.full(count, FRESH)
        if self._config.method == "random":
            return points, parent
        step = STEP * np.exp(0.7 * random.standard_normal((count, 1)))
        step = step * random.standard_normal((count, AXES)) * (random.random((count, AXES)) < 0.5)
        step[:, WHERE] *= min(NEARBY_PLACES / own.places, 1)
        kind = random.random(count)
        if own.parents:
            bred = np.flatnonzero(kind > 1 - BRED)
            parent[bred] = len(own.parents) * random.random(len(bred)) ** 1.5
            points[bred] = np.array([p.point for p in own.parents])[parent[bred]] + step[bred]
        if proven := self._proven.get(name):
            taken = np.flatnonzero(kind < BORROWED)
            moved = (
                np.array(proven)[random.integers(len(proven), size=len(taken))] + step[taken] / 2
            )
            moved[:, [WHERE, SIDE]] = points[taken][:, [WHERE, SIDE]]
            points[taken], parent[taken] = moved, PROVEN
        return points.clip(0, 1), parent

    def _draw(self, names: list[str], count: int) -> list[Trial]:
        site, trials = self.site, []
        ends = np.rint(np.cumsum(self._shares(names)) * count + self._random.random() - 0.5)
        for name, wanted in zip(names, np.diff(ends.astype(int), prepend=0).tolist(), strict=True):
            if not wanted:
                continue
            own = self._families[name]
            draws = max(wanted, 4) * DRAWS * (1 if own.parents else 3)
            points, parent = self._points(name, draws)
            edits = FAMILIES[name].edits(site, points.T)
            tracks = tracks_of(edits, site.paths, site.stage.half_sizes)
            if self._config.method == "guided":
                chosen = self._screen(own, parent, edits["agent"], tracks, wanted)
            else:
                chosen = np.flatnonzero(tracks[:, site.stage.last, X] != ABSENT)[:wanted]
            own.barren = 0 if len(chosen) else own.barren + 1
            agents = edits["agent"].tolist()
            trials += [Trial(name, agents[n], tracks[n].copy(), points[n]) for n in chosen]
        return trials

    def _screen(
        self, own: _Progress, parent: Array, agents: Array, tracks: Array, wanted: int
    ) -> Array:
        """Choose edits that would count if the driver drove as unedited, or in the parent."""
        drives = np.array([self.site.drive, *(p.drive for p in own.parents)])
        which, is_tight = np.maximum(parent + 1, 0), self._random.random() < TIGHT
        found = judge(self.site.stage, drives, which, agents, tracks, wanted * 6**is_tight)
        cost = _costs(found)
        inherited = np.array([0.01, *(p.cost for p in own.parents)])[which[: len(found)]]
        able = np.flatnonzero(cost < inherited)
        warning = (found["step"] - found["alarm"]) * (is_tight & (parent[: len(found)] != PROVEN))
        return able[np.lexsort((warning[able], cost[able]))[:wanted]]

    def learn(self, trials: list[Trial], drives: Array, found: Array, crashed: Array) -> None:
        """Take in a round's drives, their ENCOUNTER, and in which the driver hit the other."""
        costs = _costs(found).tolist()
        for n, trial in enumerate(trials):
            own = self._families[trial.family]
            if trial.shift_of:
                trial.shift_of.shifts_crashed += bool(crashed[n])
                continue
            own.parents.append(_Parent(costs[n], trial.point, drives[n]))
            if found["verdict"][n] == Verdict.NO_CONTACT and costs[n] < self.nearest:
                self.near_miss, self.nearest = trial, costs[n]
            is_wanted = sum(c.trial.family == trial.family for c in self._untested) < TESTED
            if found["verdict"][n] == Verdict.COUNTS and is_wanted:
                own.crashes.append(Crash(trial, found[n].copy(), self.spent + n))
                self._untested.append(own.crashes[-1])
                self._proven.setdefault(trial.family, []).append(trial.point)
        for own in self._families.values():
            own.parents = sorted(own.parents, key=lambda parent: parent.cost)[:PARENTS]
        self.spent += len(trials)
