"""A scene from above as SVG, animated without any script."""

from collections.abc import Collection, Iterator, Mapping
from html import escape

import numpy as np

from milemark.base.arrays import Array, owners
from milemark.geometry.segments import simplified_points
from milemark.scene import POLYGONS, AgentKind, MapKind, Scene, SignalState

MARGIN, SMALLEST_VIEW, LARGEST_VIEW = 18.0, 70.0, 150.0  # metres
KEY_STEPS = 3  # the browser interpolates between every so many
PAUSE = 1.0  # seconds before the animation repeats
DRIVEN, FAILED, ROUTE = "#1f6fd0", "#d4351c", "#1f6fd055"
_LINES = {
    MapKind.LANE: 'stroke="#e1e4e8" stroke-width="3.2"',
    MapKind.DRIVEWAY: 'stroke="#e8eaed" stroke-width=".3"',
    MapKind.CROSSWALK: 'stroke="#b8bec6" stroke-width=".3"',
    MapKind.SPEED_BUMP: 'stroke="#d9c27a" stroke-width=".3"',
    MapKind.ROAD_LINE: 'stroke="#b8bec6" stroke-width=".15"',
    MapKind.ROAD_EDGE: 'stroke="#30363d" stroke-width=".3"',
    MapKind.STOP_SIGN: 'stroke="#a1260d" stroke-width="1.1"',
}
_AGENTS = {
    AgentKind.VEHICLE: "#8c959f",
    AgentKind.PEDESTRIAN: "#8250df",
    AgentKind.CYCLIST: "#bf3989",
}
_LIGHTS = dict.fromkeys(SignalState, "#e0a100") | {
    SignalState.UNKNOWN: "transparent",
    **dict.fromkeys((SignalState.STOP, SignalState.ARROW_STOP), "#e5001f"),
    **dict.fromkeys((SignalState.GO, SignalState.ARROW_GO), "#1a9e3f"),
}


def _pairs(xy: Array, between: str = " ") -> str:
    return between.join(f"{x:.1f},{y:.1f}" for x, y in xy.tolist())


class _Film:
    """The steps shown: all of them in turn, or one as a still."""

    def __init__(self, scene: Scene, still: int | None) -> None:
        last, pause = scene.steps - 1, round(PAUSE / scene.dt / KEY_STEPS)
        self.keys = np.array(
            [still] if still is not None else [*range(0, last, KEY_STEPS), *[last] * pause]
        )
        self._timing = (
            f'dur="{len(self.keys) * KEY_STEPS * scene.dt:.1f}s" repeatCount="indefinite"'
        )

    def change(self, tag: str, values: list[str]) -> str:
        return (
            f'<{tag} values="{";".join(values)}" {self._timing}/>' if len(set(values)) > 1 else ""
        )

    def switch(self, attribute: str, values: list[str]) -> str:
        return self.change(f'animate attributeName="{attribute}" calcMode="discrete"', values)

    def transform(self, kind: str, values: list[str], inside: str) -> str:
        motion = self.change(f'animateTransform attributeName="transform" type="{kind}"', values)
        return f'<g transform="{kind}({values[0]})">{motion}{inside}</g>'


def _map(scene: Scene, low: Array, high: Array) -> Iterator[str]:
    road = scene.map
    keep, line = (
        simplified_points(road.points.astype(np.float64), road.start, 0.1),
        owners(road.start),
    )
    xy = road.points[:, :2]
    near = np.unique(line[((xy > low - 50) & (xy < high + 50)).all(axis=1)])
    for kind, style in _LINES.items():
        spans = (slice(*road.start[i : i + 2]) for i in near[road.kind[near] == kind])
        end = "z" if kind in (*POLYGONS, MapKind.STOP_SIGN) else ""
        yield (
            f"<path {style} "
            f'd="{"".join(f"M{_pairs(xy[span][keep[span]])}{end}" for span in spans)}"/>'
        )


def _agent(scene: Scene, agent: int, colour: str, film: _Film) -> str:
    agents = scene.agents
    logged = np.flatnonzero(agents.valid[agent])
    held = logged[
        np.abs(logged - film.keys[:, None]).argmin(axis=1)
    ]  # so that nothing flies in from 0
    length, width = np.maximum(agents.size[agent, :2], 0.8)
    outline = np.array([(-1, -1), (0.7, -1), (1, 0), (0.7, 1), (-1, 1)]) * (length / 2, width / 2)
    shown = [str(int(valid)) for valid in agents.valid[agent, film.keys]]
    title = f"<title>{escape(str(agents.id[agent]))}</title>"
    box = (
        f'<path d="M{_pairs(outline)}z" fill="{colour}" '
        f'opacity="{shown[0]}">{title}{film.switch("opacity", shown)}</path>'
    )
    angles = [f"{angle:.0f}" for angle in np.degrees(np.unwrap(agents.heading[agent, held]))]
    places = _pairs(agents.position[agent, held, :2], ";").split(";")
    return film.transform("translate", places, film.transform("rotate", angles, box))


def draw_scene(
    logged: Scene,
    played: Scene | None = None,
    driven: Collection[int] = (),
    failed: Collection[int] = (),
    still: int | None = None,
    routes: Mapping[int, Array] | None = None,
) -> str:
    """Draw a scene, with the view on the failed agents if there are any.

    Driven agents show their `routes` [points, 2], or else their logged path and goal.
    """
    scene, film = played or logged, _Film(logged, still)
    focus = list(failed) or list(driven) or slice(None)
    points = np.concatenate(
        [s.agents.position[focus][s.agents.valid[focus]] for s in (logged, scene)]
    )
    points = next((p for p in (points, scene.map.points) if len(p)), np.zeros((1, 3)))[:, :2]
    size = max(np.ptp(points, axis=0).max() + 2 * MARGIN, SMALLEST_VIEW)
    size = size if len(failed) or not len(driven) else min(size, LARGEST_VIEW)
    low = (points.min(axis=0) + points.max(axis=0) - size) / 2
    parts = list(_map(scene, low, low + size))
    for route in (routes or {}).values():
        parts.append(f'<path d="M{_pairs(route)}" stroke="{ROUTE}" stroke-width=".35"/>')
    for agent in () if routes else driven:
        route = logged.agents.position[agent, logged.agents.valid[agent], :2]
        parts.append(f'<path d="M{_pairs(route)}" stroke="{ROUTE}" stroke-width=".35"/>')
        parts.append(
            f'<circle cx="{route[-1, 0]:.1f}" cy="{route[-1, 1]:.1f}" r="2" stroke="{ROUTE}" '
            'stroke-width=".35"/>'
        )
    for (x, y, _), states in zip(
        scene.signals.stop_point, scene.signals.state[:, film.keys], strict=True
    ):
        colours = [_LIGHTS[state] for state in states]
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r=".8" '
            f'fill="{colours[0]}">{film.switch("fill", colours)}</circle>'
        )
    for agent in np.flatnonzero(scene.agents.valid[:, film.keys].any(axis=1)).tolist():
        colour = (
            FAILED
            if agent in failed
            else DRIVEN
            if agent in driven
            else _AGENTS.get(scene.agents.kind[agent], "#c69026")
        )
        if agent in failed:  # it has left, so its trace shows where it ended
            trace = scene.agents.position[agent, scene.agents.valid[agent], :2]
            parts.append(
                f'<path d="M{_pairs(trace)}" stroke="{FAILED}" stroke-width=".3" '
                'stroke-dasharray=".2 .8"/>'
            )
        parts.append(_agent(scene, agent, colour, film))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{low[0]:.1f} {-low[1] - size:.1f} '
        f'{size:.1f} {size:.1f}" '
        f'role="img" style="background:#fafbfc"><title>{escape(scene.id)}</title>'
        '<g transform="scale(1,-1)" fill="none" stroke-linecap="round" '
        f'stroke-linejoin="round">{"".join(parts)}</g></svg>'
    )
