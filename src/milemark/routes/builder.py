"""Building routes on one scene's map. docs/conventions.md defines a route."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.geometry.grid import Grid
from milemark.routes import points
from milemark.routes.lanes import POINT_SPACING, LaneNetwork
from milemark.routes.viterbi import OFF_LANE, match_points
from milemark.scene import Scene
from milemark.scene.lane_graph import near_pairs, unit
from milemark.scene.stop_lines import STOP_SIGN, stop_lines

SIGHT = 280.0  # metres past its end that a route goes on, so that no observation reaches its last
SPARE_SPEED = 15.0  # m/s: and for a log, as far as a driver this much faster would be ahead
BLEND = 16  # metres over which a route moves from a lane's centre onto the log, or back
SMOOTHING = 3  # metres to either side over which the log is averaged
LINE_REACH = 2.0  # metres from a route to the stop point of a line that it crosses
SAME_LINE = 3.0  # metres along a route within which stop lines are one

OTHER_LEVEL = 3.0  # metres of height from a route to the stop line of a road above or below it
REVERSING = 2.0  # metres that a log goes backwards, and three times as far as forwards, to reverse
REVERSING_SPEED = 3.0  # m/s

# Chooses the next lane, from a lane and its successors.
Chooser = Callable[[int, Sequence[int]], int]


class Fit(StrEnum):
    """How much of a log lies on lanes."""

    ON_LANES = "on_lanes"
    PARTLY = "partly_on_lanes"
    OFF_LANES = "off_lanes"


class Route(NamedTuple):
    table: Array  # float32 [n, points.FIELDS]
    fit: Fit
    way: int = 1  # -1 if it is driven in reverse


class _Run(NamedTuple):
    """Successive samples of a log that lie along linked lanes, or off all lanes."""

    samples: Array  # indices
    chain: Array  # the lane points from the first sample's on, to the end of the last lane


def _log_samples(scene: Scene, agent: int) -> Array:
    """[n, 5]: x, y, the underside's height, cosine and sine, a metre apart whatever the timing."""
    agents = scene.agents
    valid = agents.valid[agent]
    xy = agents.position[agent, valid, :2].astype(np.float64)
    bottom = (agents.position[agent, valid, 2] - agents.size[agent, 2] / 2) * scene.has_heights
    heading = np.unwrap(agents.heading[agent, valid])
    kept = [0]  # the jitter of a standing car adds no length
    for step, (x, y) in enumerate(xy.tolist()):
        if (x - xy[kept[-1], 0]) ** 2 + (y - xy[kept[-1], 1]) ** 2 >= POINT_SPACING**2:
            kept.append(step)
    arc = np.concatenate([[0], np.hypot(*np.diff(xy[kept], axis=0).T).cumsum()])
    even = np.arange(0, arc[-1] + 1e-6, POINT_SPACING)
    x, y, z, angle = (np.interp(even, arc, values[kept]) for values in (*xy.T, bottom, heading))
    return np.column_stack([x, y, z, np.cos(angle), np.sin(angle)])


def _reverses(samples: Array) -> bool:
    """Return whether a log's samples go backwards, as when a car backs into a parking space."""
    moves = (np.diff(samples[:, :2], axis=0) * samples[1:, 3:]).sum(axis=1)
    return bool(-moves[moves < 0].sum() >= max(REVERSING - 0.1, 3 * moves[moves > 0].sum()))


def _smoothed(positions: Array) -> Array:
    """A moving average of [n, 3] that keeps both ends, and straight lines, where they are."""
    padded = np.pad(positions, ((SMOOTHING, SMOOTHING), (0, 0)), "reflect", reflect_type="odd")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * SMOOTHING + 1, axis=0)
    return windows.mean(axis=-1)


def _beyond(scene: Scene) -> float:
    """Return the metres that a route goes on past the end of its log or its path."""
    return SIGHT + SPARE_SPEED * scene.steps * scene.dt


def _ease(distance: Array) -> Array:
    """1 at a distance of 0, falling smoothly to 0 at BLEND."""
    share = np.clip(1 - distance / BLEND, 0, 1)
    return share * share * (3 - 2 * share)


class RouteBuilder:
    def __init__(self, scene: Scene, lanes: LaneNetwork, edges: Grid) -> None:
        self._lanes, self._edges = lanes, edges
        self._successors = lanes.successor_table()
        self._lines = stop_lines(scene)
        self._line_heights = self._lines.point[:, 2] * scene.has_heights

    def along(self, chain: Array, choose: Chooser) -> Route:
        """The route along some successive lane points, and on from there."""
        length = self._lanes.metres[chain].sum() + SIGHT / 2
        rest_of_lane = np.arange(chain[-1] + 1, self._lanes.start[self._lanes.lane[chain[-1]] + 1])
        chain = np.concatenate([chain, rest_of_lane])
        chain = self._extended(chain, SIGHT / 2, choose)
        way = self._lanes.direction[chain[-1]]
        return Route(self._finish(self._path(chain), chain, way, length), Fit.ON_LANES)

    def matched(self, scene: Scene, agent: int) -> Route:
        """The route of an agent's log, or of its mission. The scene must have this map."""
        for mission in scene.missions:
            if mission.agent == agent:
                return self._on_lanes(scene, agent, self._path_samples(scene, agent, mission.path))
        samples = _log_samples(scene, agent)
        if not _reverses(samples):
            return self._on_lanes(scene, agent, samples)
        table = self._exact(_smoothed(samples[:, :3]), -samples[-1, 3:], scene)
        table[:, points.BEND_SPEED] = table[:, points.BEND_SPEED].clip(max=REVERSING_SPEED)
        table[:, [points.LEFT_BORDER, points.RIGHT_BORDER]] = points.NO_LINE
        return Route(table, Fit.OFF_LANES, way=-1)

    def scripted(self, scene: Scene, agent: int, path: Array) -> Route:
        """The route along a scripted agent's path [n, 2], wherever the lanes lie."""
        samples = self._path_samples(scene, agent, path)
        return Route(self._exact(samples[:, :3], samples[-1, 3:], scene), Fit.OFF_LANES)

    def _exact(self, positions: Array, way: Array, scene: Scene) -> Array:
        """The table through positions [n, 3], which goes on straight in the direction `way`."""
        length = len(positions) * POINT_SPACING + _beyond(scene)
        return self._finish(np.pad(positions, ((0, 0), (0, 1))), np.zeros(0, np.int64), way, length)

    def _path_samples(self, scene: Scene, agent: int, path: Array) -> Array:
        """A path as samples like a log's. Heights go from the agent's along those of the lanes."""
        start = _log_samples(scene, agent)[0]
        arc = np.concatenate([[0], np.hypot(*np.diff(path[:, :2], axis=0).T).cumsum()])
        even = np.arange(0, arc[-1] + 1e-6, POINT_SPACING)
        samples = np.tile(start, (len(even), 1))
        samples[:, :2] = np.column_stack([np.interp(even, arc, path[:, axis]) for axis in (0, 1)])
        if len(samples) > 1:
            samples[:, 3:] = unit(np.gradient(samples[:, :2], axis=0))
        if scene.has_heights:
            height = start[2]
            sample, point = near_pairs(samples, self._lanes.points, LINE_REACH)
            ends = np.searchsorted(sample, np.arange(1, len(samples)))
            for row, heights in zip(
                samples, np.split(self._lanes.points[point, 2], ends), strict=True
            ):
                if len(level := heights[np.abs(heights - height) < OTHER_LEVEL]):
                    height = np.median(level)
                row[2] = height
        return samples

    def _on_lanes(self, scene: Scene, agent: int, samples: Array) -> Route:
        network, name = self._lanes, str(scene.agents.id[agent])
        matched = match_points(network.grid, network.lane, *self._successors, samples)
        runs = self._runs(matched)
        beyond = _beyond(scene)
        if len(runs[-1].chain):

            def choose(lane: int, successors: Sequence[int]) -> int:
                return successors[seed_of("route", name, lane) % len(successors)]

            runs[-1] = runs[-1]._replace(chain=self._extended(runs[-1].chain, beyond, choose))
        logged = _smoothed(samples[:, :3])
        pieces = [
            self._piece(run, matched, logged, run is runs[0], run is runs[-1]) for run in runs
        ]
        chain = np.concatenate([run.chain for run in runs])
        off = matched == OFF_LANE
        way = samples[-1, 3:] if off[-1] else network.direction[chain[-1]]
        length = len(samples) * POINT_SPACING + beyond
        fit = Fit.OFF_LANES if off.all() else Fit.PARTLY if off.any() else Fit.ON_LANES
        return Route(self._finish(np.concatenate(pieces), chain, way, length), fit)

    def _runs(self, matched: Array) -> list[_Run]:
        """Cut the samples wherever the log changes lane, or leaves or joins the lanes."""
        network = self._lanes
        lanes = np.full(len(matched), OFF_LANE)
        lanes[matched != OFF_LANE] = network.lane[matched[matched != OFF_LANE]]
        firsts, chains = [0], [[int(lanes[0])]]
        for sample in np.flatnonzero(np.diff(lanes)) + 1:
            before, now = int(lanes[sample - 1]), int(lanes[sample])
            between = None if OFF_LANE in (before, now) else network.lanes_between(before, now)
            if between is None:
                firsts.append(int(sample))
                chains.append([now])
            else:
                chains[-1] += [*between, now]
        runs = []
        for first, stop, chain in zip(firsts, [*firsts[1:], len(matched)], chains, strict=True):
            ranges = [network.point_range(lane) for lane in chain if lane != OFF_LANE]
            on_lanes = np.concatenate(ranges) if ranges else np.zeros(0, np.int64)
            skipped = matched[first] - on_lanes[0] if ranges else 0
            runs.append(_Run(np.arange(first, stop), on_lanes[skipped:]))
        return runs

    def _piece(
        self, run: _Run, matched: Array, logged: Array, is_first: bool, is_last: bool
    ) -> Array:
        """A run's part of the path. Near a cut it follows the log, so that the parts meet."""
        if not len(run.chain):
            return np.pad(logged[run.samples], ((0, 0), (0, 1)))
        own = matched[run.samples]
        place = np.maximum.accumulate((run.chain == own[:, None]).argmax(axis=1))
        chain = run.chain if is_last else run.chain[: place[-1] + 1]
        path = self._path(chain)
        if not (is_first and is_last):
            index = np.arange(len(chain))
            weight = np.maximum(_ease(index) * (not is_first), _ease(index[::-1]) * (not is_last))
            normal = self._lanes.direction[:, ::-1] * (-1, 1)
            aside = ((logged[run.samples, :2] - self._lanes.points[own, :2]) * normal[own]).sum(1)
            path[:, :2] += (weight * np.interp(index, place, aside))[:, None] * normal[chain]
        return path

    def _path(self, chain: Array) -> Array:
        network = self._lanes
        return np.column_stack([network.points[chain], network.speed_limit[network.lane[chain]]])

    def _extended(self, chain: Array, metres: float, choose: Chooser) -> Array:
        """The lane points, and those of successors for `metres` more or until there is none."""
        network, parts = self._lanes, [chain]
        lane = int(network.lane[chain[-1]])
        while metres > 0 and network.successors[lane]:
            lane = choose(lane, network.successors[lane])
            parts.append(network.point_range(lane))
            metres -= max(network.metres[parts[-1]].sum(), POINT_SPACING)  # a ring of points ends
        return np.concatenate(parts)

    def _finish(self, path: Array, chain: Array, way: Array, length: float) -> Array:
        """The table of a path, which goes on in the direction `way` if it is under `length`."""
        arcs = np.concatenate([[0], np.hypot(*np.diff(path[:, :2], axis=0).T).cumsum()])
        path = path[arcs <= length + SIGHT / 4]  # its last lane may go on for kilometres
        straight = max(length - arcs[len(path) - 1], 2 * points.SPACING)
        path = np.vstack([path, path[-1] + [*(way * straight), 0, 0]])
        table = points.route_table(path, self._edges, self._lanes.grid)
        self._mark_stop_lines(table, self._lanes.lane[chain])
        return table

    def _mark_stop_lines(self, table: Array, lanes: Array) -> None:
        """Mark the lines that the route crosses, but not those of forks that it does not take."""
        lines, arc = self._lines, table[:, points.ARC]
        if not len(lines.lane):
            return
        dx = lines.point[:, 0, None] - table[:, points.X]
        dy = lines.point[:, 1, None] - table[:, points.Y]
        ahead = dx * table[:, points.COS] + dy * table[:, points.SIN]
        aside = np.abs(dy * table[:, points.COS] - dx * table[:, points.SIN])
        aligned = lines.direction @ table[:, [points.COS, points.SIN]].T > 0.7
        abreast = np.abs(ahead) < 0.6 * points.SPACING
        level = np.abs(self._line_heights[:, None] - table[:, points.Z]) < OTHER_LEVEL
        line, point = np.nonzero(aligned & abreast & level & (aside < LINE_REACH))
        is_own = np.isin(lines.lane[line], lanes)
        branches = [fork for lane in set(lanes.tolist()) for fork in self._lanes.successors[lane]]
        crossed = is_own | ~np.isin(lines.lane[line], branches)
        is_sign = lines.signal[line] == STOP_SIGN
        marked: list[tuple[float, int]] = []
        for k in np.lexsort((aside[line, point], ~is_own, is_sign)):
            at = float(arc[point[k]] + ahead[line[k], point[k]])
            if crossed[k] and all(abs(at - other) > SAME_LINE for other, _ in marked):
                marked.append((at, int(line[k])))
        for at, number in sorted(marked, reverse=True):
            if lines.signal[number] == STOP_SIGN:
                table[arc <= at, points.SIGN_ARC] = at
            else:
                table[arc <= at, points.LIGHT_ARC] = at
                table[arc <= at, points.LIGHT] = number
