"""What a picture of a scene shows, whether it becomes SVG, pixels or the player's data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import shapely

from milemark.base.arrays import Array, owners
from milemark.scene import POLYGONS, AgentKind, MapKind, RoadMap, Scene, SignalState

MARGIN, SMALLEST_VIEW, LARGEST_VIEW = 18.0, 70.0, 150.0  # metres
TOLERANCE = 0.08  # metres between a drawn line and the map's
BACKGROUND, DRIVEN, FAILED, PURPOSE, OTHER = "#fafbfc", "#1f6fd0", "#d4351c", "#8fb7e8", "#c69026"
LINES = {  # colour and metres of width, from the bottom layer up
    MapKind.LANE: ("#e1e4e8", 3.2),
    MapKind.DRIVEWAY: ("#e8eaed", 0.3),
    MapKind.CROSSWALK: ("#b8bec6", 0.3),
    MapKind.SPEED_BUMP: ("#d9c27a", 0.3),
    MapKind.ROAD_LINE: ("#b8bec6", 0.15),
    MapKind.ROAD_EDGE: ("#30363d", 0.3),
    MapKind.YIELD_SIGN: ("#e07b00", 0.9),
    MapKind.STOP_SIGN: ("#a1260d", 1.1),
}
AGENTS = dict.fromkeys(AgentKind, OTHER) | {
    AgentKind.VEHICLE: "#8c959f",
    AgentKind.PEDESTRIAN: "#8250df",
    AgentKind.CYCLIST: "#bf3989",
}
LIGHTS = dict.fromkeys(SignalState, "#e0a100") | {
    SignalState.UNKNOWN: "transparent",
    **dict.fromkeys((SignalState.STOP, SignalState.ARROW_STOP), "#e5001f"),
    **dict.fromkeys((SignalState.GO, SignalState.ARROW_GO), "#1a9e3f"),
}
OUTLINE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
NOSE = np.array([(0.45, -0.65), (0.85, 0), (0.45, 0.65)]) / 2  # drawn within it, to show its front
SMALLEST_BOX = 0.6  # metres


def map_lines(road: RoadMap, low: Array, high: Array) -> dict[MapKind, list[Array]]:
    """Return the simplified lines [n, 2] that reach into a box, by kind in the order of LINES.

    Polygons are closed, and a single point is given twice.
    """
    owner = owners(road.start)
    repeats = 1 + (np.diff(road.start) == 1)[owner]
    present, number = np.unique(owner.repeat(repeats), return_inverse=True)
    lines: dict[MapKind, list[Array]] = {kind: [] for kind in LINES}
    if not len(present):
        return lines
    shapes = shapely.linestrings(road.points[:, :2].repeat(repeats, axis=0), indices=number)
    bounds = shapely.bounds(shapes)
    near = ((bounds[:, :2] <= high) & (bounds[:, 2:] >= low)).all(axis=1)
    simple = shapely.simplify(shapes[near], TOLERANCE, preserve_topology=False)
    ends = shapely.get_num_coordinates(simple).cumsum()
    parts = np.split(shapely.get_coordinates(simple), ends)
    for kind, xy in zip(road.kind[present[near]].tolist(), parts, strict=False):
        lines[kind].append(np.vstack([xy, xy[:1]]) if kind in POLYGONS else xy)
    return lines


@dataclass(frozen=True)
class Shot:
    """A scene as it was logged or played, and who matters in it."""

    logged: Scene
    played: Scene
    caption: str
    driven: Collection[int] = ()
    failed: Collection[int] = ()
    routes: Mapping[int, Array] = field(default_factory=dict)  # [n, 2], on the route task
    telling_step: int = 0  # the one to show if there is room for no other

    def view(self) -> tuple[Array, float]:
        """Return the centre and the side of the square to show: the failed agents', if any."""
        focus = list(self.failed) or list(self.driven) or slice(None)
        scenes = (self.logged, self.played)
        points = np.concatenate([s.agents.position[focus][s.agents.valid[focus]] for s in scenes])
        points = next((p for p in (points, self.logged.map.points) if len(p)), np.zeros((1, 3)))
        low, high = points[:, :2].min(axis=0), points[:, :2].max(axis=0)
        side = max(float((high - low).max()) + 2 * MARGIN, SMALLEST_VIEW)
        return (low + high) / 2, side if self.failed or not self.driven else min(side, LARGEST_VIEW)

    def purposes(self) -> tuple[list[Array], list[Array]]:
        """Return the driven agents' routes; or without those, their logged paths and goals."""
        if self.routes:
            return list(self.routes.values()), []
        agents = self.logged.agents
        paths = [agents.position[agent, agents.valid[agent], :2] for agent in self.driven]
        return paths, [path[-1] for path in paths]

    def colour(self, agent: int) -> str:
        if agent in self.failed:
            return FAILED
        return DRIVEN if agent in self.driven else AGENTS[self.logged.agents.kind[agent]]
