"""From scenes and their rollouts to a row of figures for each driven agent."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array, owners, starts
from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry.bodies import ABSENT
from milemark.metrics.nuplan_metrics import Conduct, Surroundings
from milemark.metrics.outcomes import endings, happened, what_was_hit
from milemark.metrics.rows import OUTCOMES
from milemark.metrics.scores import histograms
from milemark.metrics.terms import (
    Motion,
    closed_loop_score,
    progress_along,
    progress_ratio,
    rate_of,
    score_terms,
)
from milemark.scene import TIME_STEP, MapKind, RoadMap, Scene, SignalState, track_id, wrap_angle
from milemark.scene.rollouts import NEVER, Rollouts, X
from milemark.scene.stop_lines import STOP_SIGN, stop_lines

TURN = np.radians(45)  # an agent turns if its logged heading changes by more
EXTRA_ACCELERATION = 1.0  # m/s2 above the expert's mean, at most, for a success on a route


# What a map must have for each rule to be judged.
_NEEDS: dict[str, Callable[[RoadMap], bool]] = {
    "speeding": lambda road: bool(road.has_speed_limit.any()),
    "wrong_way": lambda road: MapKind.LANE in road.kind,
    "stop_sign": lambda road: MapKind.STOP_SIGN in road.kind,
}


class Judged(NamedTuple):
    """One driver in one mode."""

    rows: pa.Table  # of OUTCOMES
    motion: Array  # the simulated and logged histograms of each scene, [S, 2, RANGES, BINS]


def _lights_are_known(scene: Scene) -> bool:
    """Return whether the scene has lit lights, and each has a stop line at which to run it."""
    lit = np.flatnonzero((scene.signals.state != SignalState.UNKNOWN).any(axis=1))
    tied = stop_lines(scene).signal if len(lit) else np.array([STOP_SIGN])
    return len(lit) > 0 and bool(np.isin(lit, tied).all())


def _mean(values: Array) -> Array:
    """Return the mean of the known values in each row, or NaN if it has none."""
    count = (~np.isnan(values)).sum(axis=1)
    return np.nansum(values, axis=1) / np.where(count, count, np.nan)


class Judge:
    """Scores drives of some agents in some scenes. What all drivers share is worked out once.

    `like` is any rollouts of these scenes: it gives the task, the start and the agents. `tags` are
    by track id.
    """

    def __init__(
        self, scenes: Sequence[Scene], like: Sequence[Rollouts], tags: Mapping[str, list[str]]
    ) -> None:
        self._scenes, self._task, self._start = scenes, like[0].task, like[0].start
        self._ticks = np.arange(max(scene.steps for scene in scenes) - self._start)
        self._around = [Surroundings(scene) for scene in scenes]
        agents = [rollouts.episodes["agent"] for rollouts in like]
        self._first_row = starts([len(own) for own in agents])
        self._scene_of = owners(self._first_row)
        self._has_edges, self._has_lanes = (
            np.array([kind in scene.map.kind for scene in scenes])[self._scene_of]
            for kind in (MapKind.ROAD_EDGE, MapKind.LANE)
        )
        on_route = self._task == "route"
        self._can_break = {
            rule: np.array([on_route and applies(scene.map) for scene in scenes])[self._scene_of]
            for rule, applies in _NEEDS.items()
        }
        self._has_lights = np.array([_lights_are_known(scene) for scene in scenes])[self._scene_of]

        logs = [
            around.log[:, :, own].transpose(2, 0, 1)
            for around, own in zip(self._around, agents, strict=True)
        ]
        valid = self._stacked([log[..., X] != ABSENT for log in logs])
        self._log = Motion.of(self._stacked(logs), valid)
        latest = np.maximum.accumulate(valid * self._ticks, axis=1)
        held = Motion(*(np.take_along_axis(values, latest, axis=1) for values in self._log))
        self._path = np.stack([held.x, held.y], axis=-1)  # it stays put where the log is absent
        turn = wrap_angle(np.diff(np.arctan2(held.sin, held.cos), axis=1)).sum(axis=1)

        at_goal = (
            np.hypot(self._log.x - held.x[:, -1:], self._log.y - held.y[:, -1:]) <= GOAL_RADIUS
        )
        self._logged_arrival = at_goal.argmax(axis=1)  # 0 if it starts there
        speed = self._log.speed
        if self._task == "goal":
            last = np.where(self._logged_arrival, self._logged_arrival, len(self._ticks))
            speed = np.where(self._ticks <= last[:, None], speed, np.nan)
        self._logged_histograms = self._histograms(speed)

        tracks = [
            track_id(scene.id, name)
            for scene, own in zip(scenes, agents, strict=True)
            for name in scene.agents.id[own]
        ]
        self._shared_columns = {
            "scene": pa.array([scene.id for scene in scenes]).take(self._scene_of),
            "track": pa.array(tracks),
            "turns": pa.array(np.abs(turn) > TURN),
            "hard": pa.nulls(len(tracks), pa.bool_()),
            "route": pa.array([fit for own in like for fit in own.route_fits], pa.string()),
            "tags": pa.array([tags.get(track, []) for track in tracks], pa.list_(pa.string())),
        }

    def _stacked(self, parts: Sequence[Array]) -> Array:
        """Join arrays [n, T, ...] into one of their ticks from the start on, filled up with 0."""
        offsets, start = starts([len(part) for part in parts]), self._start
        joined = np.zeros((offsets[-1], len(self._ticks), *parts[0].shape[2:]), parts[0].dtype)
        for part, first in zip(parts, offsets, strict=False):
            joined[first : first + len(part), : part.shape[1] - start] = part[:, start:]
        return joined

    def _histograms(self, speed: Array) -> Array:
        return histograms({"speed": speed, "acceleration": rate_of(speed)}, self._scene_of)

    def _motion(self, rollouts: Sequence[Rollouts], episodes: Array) -> Motion:
        """Return the driven agents' motion, through their whole drives."""
        states = self._stacked([own.states[: len(own.episodes)] for own in rollouts])
        return Motion.of(states, self._ticks <= episodes["last_step"][:, None] - self._start)

    def _progress(self, motion: Motion, episodes: Array) -> Array:
        """A drive that a contact cut short is held against the human's until then."""
        if self._task == "route":
            return progress_ratio(episodes["route_distance"], episodes["logged_distance"])
        rows, last = np.arange(len(episodes)), episodes["last_step"] - self._start
        until = np.where(episodes["cut_short"], last, len(self._ticks))
        paths = self._path[rows[:, None], np.minimum(self._ticks, until[:, None])]
        return progress_along(paths, np.column_stack([motion.x[rows, last], motion.y[rows, last]]))

    def _terms(
        self, rollouts: Sequence[Rollouts], episodes: Array, motion: Motion
    ) -> dict[str, Array]:
        conduct = Conduct.blank(*motion.x.shape)
        for around, own, row in zip(self._around, rollouts, self._first_row.tolist(), strict=False):
            around.judge(own, conduct, row)
        # Nobody knows how far beyond the edge it would have gone.
        conduct.outside[episodes["cut_short"] & (episodes["offroad_step"] != NEVER)] = np.inf
        progress = self._progress(motion, episodes)
        terms = score_terms(motion, conduct, progress, self._has_edges, self._has_lanes)
        if self._task == "route":  # there the law decides, which knows when a car is passing
            is_lawful = episodes["wrong_way_step"] == NEVER
            terms["driving_direction"] = np.where(self._has_lanes, is_lawful, np.nan)
        return terms

    def judge(self, driver: str, mode: str, rollouts: Sequence[Rollouts]) -> Judged:
        episodes = np.concatenate([own.episodes for own in rollouts])
        motion = self._motion(rollouts, episodes)
        terms = self._terms(rollouts, episodes, motion)
        outcome, step = endings(episodes, self._task)
        in_episode = self._ticks <= episodes["end_step"][:, None] - self._start
        speed = np.where(in_episode, motion.speed, np.nan)
        error = np.sqrt((motion.x - self._log.x) ** 2 + (motion.y - self._log.y) ** 2)
        has_goal = np.full(len(episodes), self._task == "goal")
        has_arrival = has_goal & (outcome == "success") & (self._logged_arrival > 0)
        delay = (step - self._start - self._logged_arrival) * TIME_STEP
        ran_red = happened(episodes, "red_light")
        hits: list[str | None] = [None] * len(episodes)
        for row in np.flatnonzero(outcome != "success").tolist():
            hits[row] = what_was_hit(self._scenes[self._scene_of[row]], episodes[row], outcome[row])
        numbers = terms | {
            "ade": _mean(np.where(in_episode, error, np.nan)[:, 1:]),
            "acceleration": _mean(np.abs(rate_of(speed, 1))),
            "arrival": np.where(has_arrival, delay, np.nan),
            "score": closed_loop_score(terms),
        }
        columns = {
            "driver": pa.repeat(driver, len(episodes)),
            "mode": pa.repeat(mode, len(episodes)),
            "outcome": outcome.tolist(),
            "step": step,
            "hit": hits,
            "goal": pa.array(happened(episodes, "goal"), mask=~has_goal),
            "collision": happened(episodes, "collision"),
            "offroad": pa.array(happened(episodes, "offroad"), mask=~self._has_edges),
            "red_light": pa.array(ran_red, mask=~(ran_red | self._has_lights)),
            **{
                rule: pa.array(broke, mask=~(broke | can_break))
                for rule, can_break in self._can_break.items()
                for broke in [happened(episodes, rule)]
            },
            "log_artefact": happened(episodes, "artefact"),
            "at_fault_collision": terms["no_at_fault_collision"] != 1,
            **{name: pa.array(values, mask=np.isnan(values)) for name, values in numbers.items()},
            **self._shared_columns,
        }
        counts = np.stack([self._histograms(speed), self._logged_histograms], axis=1)
        return Judged(pa.Table.from_pydict(columns, OUTCOMES), counts)


def against_baselines(rows: pa.Table, expert: pa.Table, blind: pa.Table) -> pa.Table:
    """Apply what the route task defines by the expert's rows and the blind driver's.

    All three hold the same agents in the same mode.
    """
    limit = pc.add(expert["acceleration"], EXTRA_ACCELERATION)
    is_rough = pc.and_(
        pc.equal(rows["outcome"], "success"), pc.greater(rows["acceleration"], limit)
    )
    is_rough = pc.and_(is_rough, pc.is_valid(rows["ade"]))  # a mission has no human to be like
    changed = {
        "outcome": pc.if_else(is_rough, "too_rough", rows["outcome"]),
        "hard": blind["at_fault_collision"],
    }
    for name, column in changed.items():
        rows = rows.set_column(rows.schema.get_field_index(name), name, column)
    return rows
