"""Lanelet2 maps for tests, drawn in metres."""

from itertools import count

import numpy as np

import milemark


def _tags(tags):
    return "".join(
        f'<tag k="{key.replace("__", ":")}" v="{value}"/>' for key, value in tags.items()
    )


def _as_autoware(x, y, z=0):
    return 'lat="" lon=""', {"local_x": x, "local_y": y, "ele": z}


class Osm:
    """Nodes at one place are one node. `place` turns a point into its attributes and tags."""

    def __init__(self, place=_as_autoware):
        self._place = place
        self._ids = count(-1, -1)  # as JOSM's
        self._nodes = {}
        self.elements = []

    def _node(self, point):
        if point not in self._nodes:
            number = self._nodes[point] = next(self._ids)
            attributes, tags = self._place(*point)
            self.elements.append(f'<node id="{number}" {attributes}>{_tags(tags)}</node>')
        return self._nodes[point]

    def way(self, *points, **tags):
        nodes = "".join(f'<nd ref="{self._node(point)}"/>' for point in points)
        self.elements.append(f'<way id="{(number := next(self._ids))}">{nodes}{_tags(tags)}</way>')
        return number

    def relation(self, ways=None, relations=None, **tags):
        """Members are lists of ids, by their role."""
        members = "".join(
            f'<member type="{kind}" ref="{ref}" role="{role}"/>'
            for kind, roles in (("way", ways), ("relation", relations))
            for role, refs in (roles or {}).items()
            for ref in refs
        )
        number = next(self._ids)
        self.elements.append(f'<relation id="{number}">{members}{_tags(tags)}</relation>')
        return number

    def lanelet(self, start, end, width=4, rules=(), **tags):
        """Add a straight lanelet along a centre line."""
        ends = np.array([start, end], float)
        dx, dy = (ends[1] - ends[0])[:2]
        aside = np.array([-dy, dx, 0])[: len(start)] * width / 2 / np.hypot(dx, dy)
        left, right = (self.way(*map(tuple, (ends + side).tolist())) for side in (aside, -aside))
        bounds = {"left": [left], "right": [right]}
        return self.relation(bounds, {"regulatory_element": rules}, type="lanelet", **tags)

    def rule(self, subtype, line=None, sign=None, yielding=(), **tags):
        ways = {"ref_line": [self.way(*line, type="stop_line")] if line else []}
        ways["refers"] = (
            [self.way((0, 9), (0, 10), type="traffic_sign", subtype=sign)] if sign else []
        )
        return self.relation(
            ways, {"yield": yielding}, type="regulatory_element", subtype=subtype, **tags
        )

    @property
    def text(self):
        return "\n".join(['<?xml version="1.0"?>', "<osm>", *self.elements, "</osm>\n"])

    def read(self, folder, name="town.osm"):
        (folder / name).write_text(self.text)
        (scene,) = milemark.read(folder / name)
        return scene
