"""The routes that drivers are given, for features and pictures. This needs no simulator."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.features.frames import Routes
from milemark.geometry.log_contacts import edge_grid
from milemark.routes import points
from milemark.routes.builder import RouteBuilder
from milemark.routes.lanes import LaneNetwork
from milemark.scene import Scene


def routes_ahead(table: Array, start: Array, arcs: Array) -> Routes:
    """Return N routes, which lie end to end in `table`, from the metres `arcs` along them."""
    here = start[:-1] + np.rint(arcs / points.SPACING).astype(np.int64).clip(0)
    columns = [points.X, points.Y, points.COS, points.SIN, points.LIMIT]
    return Routes(table, columns, here, start[1:])


class LoggedRoute(NamedTuple):
    table: Array  # [n, points.FIELDS]
    arcs: Array  # [T]: the metres along it that the log is at each step

    def at(self, step: int) -> Routes:
        return routes_ahead(self.table, np.array([0, len(self.table)]), self.arcs[step, None])

    def line(self, step: int, metres: float) -> Array:
        """Return its x and y [n, 2], up to so many metres beyond where the log is at a step."""
        return points.route_line(self.table.ravel(), self.arcs[step] + metres)


class LoggedRoutes:
    """The routes of a scene's agents, as the route task gives them."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._builder = RouteBuilder(scene, LaneNetwork(scene), edge_grid(scene))

    def of(self, agent: int) -> LoggedRoute:
        table, agents = self._builder.matched(self._scene, agent).table, self._scene.agents
        xy, valid = agents.position[agent, :, :2].copy(), agents.valid[agent].copy()
        return LoggedRoute(table, points.arcs_along(table.ravel(), xy, valid))
