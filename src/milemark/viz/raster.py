"""A world from above as an array of pixels, with north up."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from milemark.base.arrays import Array, owners
from milemark.geometry.segments import simplified_points
from milemark.scene import POLYGONS, AgentKind, MapKind, Scene, SignalState
from milemark.sim.views import WorldView

PIXELS = 512
SMALLEST_VIEW, MARGIN = 80.0, 20.0  # metres
OVERSAMPLING = 2  # Pillow does not smooth edges, so the picture is drawn larger and reduced
TOLERANCE = 0.05  # metres between a drawn line and the map's
ROUTE_POINTS = 30  # that are drawn
BACKGROUND, DRIVEN, PURPOSE, OTHER = "#fafbfc", "#1f6fd0", "#8fb7e8", "#c69026"
RED, AMBER, GREEN = "#e5001f", "#e0a100", "#1a9e3f"
_LINES = {  # colour and metres of width, from the bottom layer up
    MapKind.LANE: ("#e1e4e8", 3.2),
    MapKind.CROSSWALK: ("#b8bec6", 0.3),
    MapKind.SPEED_BUMP: ("#d9c27a", 0.3),
    MapKind.ROAD_LINE: ("#b8bec6", 0.15),
    MapKind.ROAD_EDGE: ("#30363d", 0.3),
    MapKind.STOP_SIGN: ("#a1260d", 1.1),
}
_AGENTS = {
    AgentKind.VEHICLE: "#8c959f",
    AgentKind.PEDESTRIAN: "#8250df",
    AgentKind.CYCLIST: "#bf3989",
}
_LIGHTS = {
    SignalState.STOP: RED,
    SignalState.ARROW_STOP: RED,
    SignalState.GO: GREEN,
    SignalState.ARROW_GO: GREEN,
}
_OUTLINE = np.array([(-1, -1), (0.7, -1), (1, 0), (0.7, 1), (-1, 1)]) / 2  # pointed at the front


class _Canvas:
    """A square picture that is drawn on in metres."""

    def __init__(self, centre: Array, metres: float) -> None:
        self.centre, self.metres = centre, metres
        self._side = PIXELS * OVERSAMPLING
        self._scale = self._side / metres
        self._image = Image.new("RGB", (self._side, self._side), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)

    def _pixels(self, xy: Array) -> list[float]:
        return ((xy - self.centre) * (self._scale, -self._scale) + self._side / 2).ravel().tolist()

    def line(self, xy: Array, colour: str, width: float) -> None:
        if len(xy) == 1:
            self.disc(xy[0], colour, width / 2)
        elif len(xy):
            pixels = max(round(width * self._scale), 1)
            self._draw.line(self._pixels(xy), colour, pixels, joint="curve")

    def disc(self, xy: Array, colour: str, radius: float) -> None:
        self._draw.circle(self._pixels(xy), radius * self._scale, colour)

    def polygon(self, xy: Array, colour: str) -> None:
        self._draw.polygon(self._pixels(xy), colour)

    def array(self) -> Array:
        return np.array(self._image.reduce(OVERSAMPLING))


def _draw_map(canvas: _Canvas, scene: Scene) -> None:
    road = scene.map
    low = np.full((len(road), 2), np.inf)
    high = np.full((len(road), 2), -np.inf)
    np.minimum.at(low, owners(road.start), road.points[:, :2])
    np.maximum.at(high, owners(road.start), road.points[:, :2])
    reach = canvas.metres / 2 + MARGIN
    in_view = ((low < canvas.centre + reach) & (high > canvas.centre - reach)).all(axis=1)
    kept = simplified_points(road.points.astype(np.float64), road.start, TOLERANCE)
    for kind, (colour, width) in _LINES.items():
        for index in np.flatnonzero(in_view & (road.kind == kind)).tolist():
            xy = road.polyline(index)[kept[road.start[index] : road.start[index + 1]], :2]
            canvas.line(np.vstack([xy, xy[:1]]) if kind in POLYGONS else xy, colour, width)


def _draw_agent(canvas: _Canvas, view: WorldView, agent: int) -> None:
    agents = view.scene.agents
    x, y, heading, _ = view.pose[agent]
    rotation = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]])
    outline = (_OUTLINE * np.maximum(agents.size[agent, :2], 0.8)) @ rotation + (x, y)
    colour = DRIVEN if agent in view.driven else _AGENTS.get(agents.kind[agent], OTHER)
    canvas.polygon(outline, colour)


def draw_world(view: WorldView, focus: Array | Sequence[Sequence[float]]) -> Array:
    """Return a picture, uint8 [PIXELS, PIXELS, 3], that takes in the points `focus` [n, 2]."""
    low, high = np.min(focus, axis=0), np.max(focus, axis=0)
    canvas = _Canvas((low + high) / 2, max(float((high - low).max()) + 2 * MARGIN, SMALLEST_VIEW))
    _draw_map(canvas, view.scene)
    for route in view.routes.values():
        canvas.line(route[:ROUTE_POINTS], PURPOSE, 0.4)
    for goal in view.goals.values():
        canvas.disc(goal, PURPOSE, 1.0)
    signals = view.scene.signals
    for point, state in zip(signals.stop_point, signals.state[:, view.step], strict=True):
        if state != SignalState.UNKNOWN:
            canvas.disc(point[:2], _LIGHTS.get(state, AMBER), 0.8)
    for agent in np.flatnonzero(view.present).tolist():
        _draw_agent(canvas, view, agent)
    return canvas.array()
