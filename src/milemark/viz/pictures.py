"""Pictures of a scene from above, with north up.

One `_Drawing` holds what is shown. It is written as SVG, which is animated without any script, or
as the pixels of a PNG, a GIF or an environment's `render`. The player takes its colours from here.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from PIL import Image, ImageDraw

from milemark.base.arrays import Array, owners
from milemark.scene import POLYGONS, AgentKind, MapKind, RoadMap, Scene, SignalState

if TYPE_CHECKING:
    from milemark.sim.views import WorldView

SUFFIXES = (".svg", ".png", ".gif")
WORLD_PIXELS, FILE_PIXELS = 512, 768
OVERSAMPLING = 2  # Pillow does not smooth edges, so pixels are drawn larger and reduced
STRIDES = {".svg": 3, ".gif": 2}  # steps between frames; a browser interpolates an SVG's
PAUSE = 1.0  # seconds before an SVG's animation repeats
ROUTE_POINTS = 30  # of a live world, that are drawn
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
SMALLEST_BOX, LIGHT_RADIUS = 0.6, 0.8  # metres
GOAL_RING = 2.0 * np.column_stack([f(np.linspace(0, 2 * np.pi, 25)) for f in (np.cos, np.sin)])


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


def _pairs(xy: Array, between: str = " ") -> str:
    return between.join(f"{x:.2f},{y:.2f}" for x, y in xy.tolist())


def _square_around(points: Array) -> tuple[Array, float]:
    """Return the centre and the side of a square that takes in some points [n, 2], with room."""
    low, high = points.min(axis=0), points.max(axis=0)
    return (low + high) / 2, max(float((high - low).max()) + 2 * MARGIN, SMALLEST_VIEW)


def _title(text: str) -> str:
    """XML can hold no control character."""
    return f"<title>{escape(''.join(filter(str.isprintable, text)))}</title>"


@dataclass(frozen=True)
class _Drawing:
    """A square of a scene at K steps: its map and lights, some further lines, and its A agents."""

    scene: Scene
    centre: Array
    side: float  # metres
    steps: Array  # [K]
    poses: Array  # [A, K, 3]: x, y and heading
    present: Array  # bool [A, K]
    colours: Mapping[int, str]  # of the agents that do not have their kind's
    routes: Sequence[Array]  # [n, 2] each
    goals: Sequence[Array]  # [2] each
    trajectories: Sequence[Array] = ()  # of the agents that fail

    def _layers(self) -> Iterator[tuple[Sequence[Array], str, float]]:
        """Yield lines with their colour and their width in metres, from the bottom up."""
        reach = self.side / 2 + MARGIN
        on_map = map_lines(self.scene.map, self.centre - reach, self.centre + reach)
        yield from ((lines, *LINES[kind]) for kind, lines in on_map.items())
        rings = [goal + GOAL_RING for goal in self.goals]
        yield [line for line in (*self.routes, *rings) if len(line)], PURPOSE, 0.35
        yield self.trajectories, FAILED, 0.12

    def _lights(self) -> Iterator[tuple[Array, list[str]]]:
        signals = self.scene.signals
        for point, states in zip(signals.stop_point, signals.state[:, self.steps], strict=True):
            yield point[:2], [LIGHTS[state] for state in states]

    def _agents(self) -> Iterator[tuple[int, list[tuple[Array, str]]]]:
        """Yield each agent that is ever present, with its polygons and their colours."""
        agents = self.scene.agents
        for agent in np.flatnonzero(self.present.any(axis=1)).tolist():
            size = np.maximum(agents.size[agent, :2], SMALLEST_BOX)
            colour = self.colours.get(agent, AGENTS[agents.kind[agent]])
            yield agent, [(OUTLINE * size, colour), (NOSE * size, BACKGROUND)]

    def svg(self) -> str:
        """Return a still if there is one step, and otherwise an animation."""
        steps = self.steps
        seconds = np.append(steps * self.scene.dt, steps[-1] * self.scene.dt + PAUSE)
        times = ";".join(f"{share:.4g}" for share in seconds / seconds[-1])

        def animate(element: str, values: list[str]) -> str:
            if len(set(values)) == 1:
                return ""
            return (
                f'<{element} values="{";".join([*values, values[-1]])}" keyTimes="{times}" '
                f'dur="{seconds[-1]:.1f}s" repeatCount="indefinite"/>'
            )

        def switched(attribute: str, values: list[str], inside: str) -> str:
            change = animate(f'animate attributeName="{attribute}" calcMode="discrete"', values)
            return f'<g {attribute}="{values[0]}">{change}{inside}</g>'

        def moved(kind: str, values: list[str], inside: str) -> str:
            change = animate(f'animateTransform attributeName="transform" type="{kind}"', values)
            return f'<g transform="{kind}({values[0]})">{change}{inside}</g>'

        parts = []
        for lines, colour, width in self._layers():
            moves = "".join(f"M{_pairs(xy)}" for xy in lines)
            parts.append(f'<path stroke="{colour}" stroke-width="{width}" d="{moves}"/>')
        for (x, y), fills in self._lights():
            disc = f'<circle cx="{x:.2f}" cy="{y:.2f}" r="{LIGHT_RADIUS}"/>'
            parts.append(switched("fill", fills, disc))
        for agent, polygons in self._agents():
            # While absent it keeps its nearest pose, so that it does not fly in from the origin.
            there = np.flatnonzero(self.present[agent])
            pose = self.poses[agent, there[np.abs(steps[there] - steps[:, None]).argmin(axis=1)]]
            box = "".join(f'<path d="M{_pairs(xy)}z" fill="{fill}"/>' for xy, fill in polygons)
            shown = [str(int(flag)) for flag in self.present[agent]]
            box = switched("opacity", shown, _title(self.scene.agents.id[agent]) + box)
            box = moved("rotate", [f"{a:.1f}" for a in np.degrees(np.unwrap(pose[:, 2]))], box)
            parts.append(moved("translate", _pairs(pose[:, :2], ";").split(";"), box))
        left, top = self.centre * (1, -1) - self.side / 2
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:.1f} {top:.1f} '
            f'{self.side:.1f} {self.side:.1f}" role="img" style="background:{BACKGROUND}">'
            f'{_title(self.scene.id)}<g transform="scale(1,-1)" fill="none" '
            f'stroke-linecap="round" stroke-linejoin="round">{"".join(parts)}</g></svg>'
        )

    def images(self, pixels: int) -> Iterator[Image.Image]:
        """Yield an image of each step."""
        side = pixels * OVERSAMPLING
        scale = side / self.side

        def place(xy: Array) -> list[float]:
            return ((xy - self.centre) * (scale, -scale) + side / 2).ravel().tolist()

        ground = Image.new("RGB", (side, side), BACKGROUND)
        draw = ImageDraw.Draw(ground)
        for lines, colour, width in self._layers():
            for xy in lines:
                if (xy == xy[0]).all():
                    draw.circle(place(xy[0]), width / 2 * scale, colour)
                else:
                    draw.line(place(xy), colour, max(round(width * scale), 1), joint="curve")
        lights, agents = list(self._lights()), list(self._agents())
        for k in range(len(self.steps)):
            draw = ImageDraw.Draw(image := ground.copy())
            for point, fills in lights:
                if fills[k] != LIGHTS[SignalState.UNKNOWN]:
                    draw.circle(place(point), LIGHT_RADIUS * scale, fills[k])
            for agent, polygons in agents:
                x, y, heading = self.poses[agent, k]
                cos, sin = np.cos(heading), np.sin(heading)
                for xy, fill in polygons if self.present[agent, k] else ():
                    draw.polygon(place(xy @ np.array([[cos, sin], [-sin, cos]]) + (x, y)), fill)
            yield image.reduce(OVERSAMPLING)


def draw_world(view: "WorldView", focus: Array) -> Array:
    """Return a live world around the points `focus` [n, 2], as uint8 [512, 512, 3]."""
    drawing = _Drawing(
        view.scene,
        *_square_around(focus),
        steps=np.array([view.step]),
        poses=view.pose[:, None, :3],
        present=view.present[:, None],
        colours=dict.fromkeys(view.driven.tolist(), DRIVEN),
        routes=[route[:ROUTE_POINTS] for route in view.routes.values()],
        goals=list(view.goals.values()),
    )
    return np.array(next(drawing.images(WORLD_PIXELS)))


@dataclass(frozen=True)
class Picture:
    """A scene as it was logged or driven, and the agents that matter in it."""

    logged: Scene
    played: Scene
    caption: str
    driven: Collection[int] = ()
    failed: Mapping[int, int] = field(default_factory=dict)  # the step of each agent's failure
    routes: Mapping[int, Array] = field(default_factory=dict)  # [n, 2], on the route task
    default_step: int = 0  # of a PNG

    def _drawing(self, steps: Array) -> _Drawing:
        """Centre on the failed agents, if any. Without routes, show logged paths and goals."""
        focus = list(self.failed) or list(self.driven) or slice(None)
        logged, played = self.logged.agents, self.played.agents
        points = np.concatenate([own.position[focus][own.valid[focus]] for own in (logged, played)])
        points = next((p for p in (points, self.logged.map.points) if len(p)), np.zeros((1, 3)))
        centre, side = _square_around(points[:, :2])
        paths = [logged.position[agent, logged.valid[agent], :2] for agent in self.driven]
        return _Drawing(
            self.logged,
            centre,
            side if self.failed or not self.driven else min(side, LARGEST_VIEW),
            steps,
            poses=np.dstack([played.position[:, steps, :2], played.heading[:, steps]]),
            present=played.valid[:, steps],
            colours=dict.fromkeys(self.driven, DRIVEN) | dict.fromkeys(self.failed, FAILED),
            routes=list(self.routes.values()) or paths,
            goals=[] if self.routes else [path[-1] for path in paths],
            trajectories=[played.position[agent, played.valid[agent], :2] for agent in self.failed],
        )

    def write(self, path: Path, step: int | None = None) -> None:
        """Write one step, or else an animation, in the format that the file's suffix names."""
        suffix, last = path.suffix.lower(), self.played.steps - 1
        if step is not None or suffix == ".png":
            steps = np.array([self.default_step if step is None else step])
        else:  # a contact may last for one step, so each failure has a frame
            steps = np.unique([*range(0, last, STRIDES[suffix]), *self.failed.values(), last])
        drawing = self._drawing(steps)
        if suffix == ".svg":
            path.write_text(drawing.svg(), encoding="utf-8")
        elif len(steps) == 1:
            next(drawing.images(FILE_PIXELS)).save(path)
        else:
            first, *rest = (
                image.quantize(method=Image.Quantize.FASTOCTREE)
                for image in drawing.images(FILE_PIXELS)
            )
            seconds = np.diff(steps, append=last + STRIDES[suffix]) * self.played.dt
            milliseconds = np.rint(1000 * seconds).tolist()
            first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)
