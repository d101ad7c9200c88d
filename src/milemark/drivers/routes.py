"""The routes that drivers are given, for features and pictures. This needs no simulator."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.features.frames import Routes
from milemark.geometry.log_contacts import edge_grid
from milemark.routes import points
from milemark.routes.builder import RouteBuilder
from milemark.routes.lanes import LaneNetwork
from milemark.routes.viterbi import OFF_LANE, match_points
from milemark.scene import Scene


def lanes_along(network: LaneNetwork, table: Array) -> Array:
    """Return bool [L]: the map's polylines that are lanes along a route [n, points.FIELDS]."""
    poses = table[:, [points.X, points.Y, points.Z, points.COS, points.SIN]]
    samples = np.ascontiguousarray(poses, np.float64)
    matched = match_points(network.grid, network.lane, *network.successor_table(), samples)
    lanes = list(dict.fromkeys(network.lane[matched[matched != OFF_LANE]].tolist()))
    marked = np.zeros(len(network.successors), bool)
    marked[lanes] = True
    for before, after in pairwise(lanes):  # a short lane may lie between two points
        marked[network.lanes_between(before, after) or []] = True
    return marked


def routes_ahead(
    table: Array, start: Array, stop: Array, arcs: Array, lanes: Callable[[int], Array]
) -> Routes:
    """Return the N routes from `start` to `stop` of `table`, from the metres `arcs` along them."""
    here = start + np.rint(arcs / points.SPACING).astype(np.int64).clip(0)
    columns = [points.X, points.Y, points.COS, points.SIN, points.LIMIT]
    columns += [points.ARC, points.SIGN_ARC]
    return Routes(table, columns, here, stop, lanes)


class LoggedRoute(NamedTuple):
    table: Array  # [n, points.FIELDS]
    arcs: Array  # [T]: the metres along it that the log is at each step
    lanes: Callable[[], Array]  # as `lanes_along`

    def at(self, step: int) -> Routes:
        start, stop = np.array([[0], [len(self.table)]])
        return routes_ahead(self.table, start, stop, self.arcs[step, None], lambda _: self.lanes())

    def line(self, step: int, metres: float) -> Array:
        """Return its x and y [n, 2], up to so many metres beyond where the log is at a step."""
        return points.route_line(self.table.ravel(), self.arcs[step] + metres)


class LoggedRoutes:
    """The routes of a scene's agents, as the route task gives them."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._network = scene, LaneNetwork(scene)
        self._builder = RouteBuilder(scene, self._network, edge_grid(scene))

    def of(self, agent: int) -> LoggedRoute:
        table, agents = self._builder.matched(self._scene, agent).table, self._scene.agents
        xy, valid = agents.position[agent, :, :2].copy(), agents.valid[agent].copy()
        lanes = cache(partial(lanes_along, self._network, table))
        return LoggedRoute(table, points.arcs_along(table.ravel(), xy, valid), lanes)
