"""A world from above as pixels, with north up: an array, a PNG or an animated GIF."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from milemark.base.arrays import Array
from milemark.scene import Scene, SignalState
from milemark.viz import shot as style
from milemark.viz.shot import Shot, map_lines

if TYPE_CHECKING:
    from milemark.sim.views import WorldView

PIXELS, FILE_PIXELS = 512, 768
SMALLEST_VIEW, MARGIN = 80.0, 20.0  # metres
OVERSAMPLING = 2  # Pillow does not smooth edges, so the picture is drawn larger and reduced
ROUTE_POINTS = 30  # of a live world, that are drawn
FRAME_STEPS = 2  # of a GIF


class _Canvas:
    """A square picture of a scene's map, which is drawn on in metres."""

    def __init__(self, scene: Scene, centre: Array, metres: float, pixels: int) -> None:
        self._scene, self._centre = scene, centre
        self._side = pixels * OVERSAMPLING
        self._scale = self._side / metres
        self._image = Image.new("RGB", (self._side, self._side), style.BACKGROUND)
        reach = metres / 2 + MARGIN
        for kind, lines in map_lines(scene.map, centre - reach, centre + reach).items():
            for xy in lines:
                self.line(xy, *style.LINES[kind])

    def _pixels(self, xy: Array) -> list[float]:
        return ((xy - self._centre) * (self._scale, -self._scale) + self._side / 2).ravel().tolist()

    def line(self, xy: Array, colour: str, width: float) -> None:
        if len(xy) and (xy == xy[0]).all():
            self.disc(xy[0], colour, width / 2)
        elif len(xy):
            pixels = max(round(width * self._scale), 1)
            ImageDraw.Draw(self._image).line(self._pixels(xy), colour, pixels, joint="curve")

    def disc(self, xy: Array, colour: str, radius: float) -> None:
        ImageDraw.Draw(self._image).circle(self._pixels(xy), radius * self._scale, colour)

    def purposes(self, routes: Iterable[Array], goals: Iterable[Array]) -> None:
        for route in routes:
            self.line(route, style.PURPOSE, 0.4)
        for goal in goals:
            self.disc(goal, style.PURPOSE, 1.0)

    def frame(self, step: int, poses: Array, colours: dict[int, str]) -> Image.Image:
        """Return the picture with a step's lights, and some agents at `poses` [A, x y heading]."""
        image = self._image.copy()
        draw = ImageDraw.Draw(image)
        signals = self._scene.signals
        for point, state in zip(signals.stop_point, signals.state[:, step], strict=True):
            if state != SignalState.UNKNOWN:
                draw.circle(self._pixels(point[:2]), 0.8 * self._scale, style.LIGHTS[state])
        for agent, colour in colours.items():
            x, y, heading = poses[agent, :3]
            cos, sin = np.cos(heading), np.sin(heading)
            size = np.maximum(self._scene.agents.size[agent, :2], style.SMALLEST_BOX)
            for shape, fill in ((style.OUTLINE, colour), (style.NOSE, style.BACKGROUND)):
                corners = shape * size @ np.array([[cos, sin], [-sin, cos]]) + (x, y)
                draw.polygon(self._pixels(corners), fill)
        return image.reduce(OVERSAMPLING)


def draw_world(view: "WorldView", focus: Array | Sequence[Sequence[float]]) -> Array:
    """Return a picture, uint8 [PIXELS, PIXELS, 3], that takes in the points `focus` [n, 2]."""
    low, high = np.min(focus, axis=0), np.max(focus, axis=0)
    metres = max(float((high - low).max()) + 2 * MARGIN, SMALLEST_VIEW)
    canvas = _Canvas(view.scene, (low + high) / 2, metres, PIXELS)
    canvas.purposes((route[:ROUTE_POINTS] for route in view.routes.values()), view.goals.values())
    colours = {
        agent: style.DRIVEN if agent in view.driven else style.AGENTS[view.scene.agents.kind[agent]]
        for agent in np.flatnonzero(view.present).tolist()
    }
    return np.array(canvas.frame(view.step, view.pose, colours))


def write_pixels(shot: Shot, path: Path, still: int | None) -> None:
    """Write one step, or else all as an animation, in the format that the file's name gives."""
    canvas = _Canvas(shot.logged, *shot.view(), FILE_PIXELS)
    canvas.purposes(*shot.purposes())
    agents = shot.played.agents

    def frame(step: int) -> Image.Image:
        poses = np.column_stack([agents.position[:, step, :2], agents.heading[:, step]])
        present = np.flatnonzero(agents.valid[:, step]).tolist()
        return canvas.frame(step, poses, {agent: shot.colour(agent) for agent in present})

    if still is not None:
        frame(still).save(path)
        return
    first, *rest = (
        frame(step).quantize(method=Image.Quantize.FASTOCTREE)
        for step in range(0, shot.played.steps, FRAME_STEPS)
    )
    milliseconds = round(1000 * FRAME_STEPS * shot.played.dt)
    first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)
