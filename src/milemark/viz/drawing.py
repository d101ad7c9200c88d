"""A scene from above as SVG, animated without any script."""

from collections.abc import Iterator
from html import escape

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import Scene
from milemark.viz import shot as style
from milemark.viz.shot import Shot, map_lines

KEY_STEPS = 3  # the browser interpolates between every so many
PAUSE = 1.0  # seconds before the animation repeats
MAP_MARGIN = 50.0  # metres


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
    for kind, lines in map_lines(scene.map, low - MAP_MARGIN, high + MAP_MARGIN).items():
        colour, width = style.LINES[kind]
        moves = "".join(f"M{_pairs(xy)}" for xy in lines)
        yield f'<path stroke="{colour}" stroke-width="{width}" d="{moves}"/>'


def _agent(scene: Scene, agent: int, colour: str, film: _Film) -> str:
    agents = scene.agents
    logged = np.flatnonzero(agents.valid[agent])
    held = logged[
        np.abs(logged - film.keys[:, None]).argmin(axis=1)
    ]  # so that nothing flies in from 0
    size = np.maximum(agents.size[agent, :2], style.SMALLEST_BOX)
    outline = f"M{_pairs(style.OUTLINE * size)}zM{_pairs(style.NOSE[::-1] * size)}z"  # a hole
    shown = [str(int(valid)) for valid in agents.valid[agent, film.keys]]
    title = f"<title>{escape(str(agents.id[agent]))}</title>"
    box = (
        f'<path d="{outline}" fill="{colour}" '
        f'opacity="{shown[0]}">{title}{film.switch("opacity", shown)}</path>'
    )
    angles = [f"{angle:.0f}" for angle in np.degrees(np.unwrap(agents.heading[agent, held]))]
    places = _pairs(agents.position[agent, held, :2], ";").split(";")
    return film.transform("translate", places, film.transform("rotate", angles, box))


def draw_scene(shot: Shot, still: int | None = None) -> str:
    scene, film = shot.played, _Film(shot.logged, still)
    centre, size = shot.view()
    low = centre - size / 2
    parts = list(_map(scene, low, low + size))
    routes, goals = shot.purposes()
    purpose = f'stroke="{style.PURPOSE}" stroke-width=".35"'
    parts += [f'<path d="M{_pairs(route)}" {purpose}/>' for route in routes]
    parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2" {purpose}/>' for x, y in goals]
    for (x, y, _), states in zip(
        scene.signals.stop_point, scene.signals.state[:, film.keys], strict=True
    ):
        colours = [style.LIGHTS[state] for state in states]
        parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r=".8" '
            f'fill="{colours[0]}">{film.switch("fill", colours)}</circle>'
        )
    for agent in np.flatnonzero(scene.agents.valid[:, film.keys].any(axis=1)).tolist():
        if agent in shot.failed:  # it has left, so its trace shows where it ended
            trace = scene.agents.position[agent, scene.agents.valid[agent], :2]
            parts.append(
                f'<path d="M{_pairs(trace)}" stroke="{style.FAILED}" stroke-width=".3" '
                'stroke-dasharray=".2 .8"/>'
            )
        parts.append(_agent(scene, agent, shot.colour(agent), film))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{low[0]:.1f} {-low[1] - size:.1f} '
        f'{size:.1f} {size:.1f}" '
        f'role="img" style="background:{style.BACKGROUND}"><title>{escape(scene.id)}</title>'
        '<g transform="scale(1,-1)" fill="none" stroke-linecap="round" '
        f'stroke-linejoin="round">{"".join(parts)}</g></svg>'
    )
