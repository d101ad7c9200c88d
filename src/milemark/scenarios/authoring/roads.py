"""`Road`: a map to write a scenario on, and the routes across it."""

import heapq
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from milemark.base.arrays import Array, owners
from milemark.readers.assemble import assemble, no_lights, no_tracks
from milemark.readers.polylines import road_map
from milemark.scenarios.authoring import layouts
from milemark.scenarios.authoring.curves import Curve, ScenarioError, require
from milemark.scenarios.authoring.layouts import RoadLayout
from milemark.scene import TIME_STEP, Link, Scene
from milemark.scene.lane_graph import lanes_of, with_lane_graph

FORMAT = "authored"
LIMIT, WIDTH, SHOULDER = 14.0, 3.5, 0.5  # m/s and metres
NEAR_A_LANE = 5.0  # metres
AS_NEAR = 0.5  # metres by which a lane may be further from a point than the nearest, and count

Place = str | int | ArrayLike  # the name of an arm, a lane's id, or an x and y


class Road:
    """A map to write a scenario on: that of any scene, or one that a class method builds.

    The built roads have linked lanes, painted lines and road edges, and right-hand traffic.

    Args:
        scene: The scene whose map and lights to use.

    Example::

        milemark.Road.junction(stop_signs=["south"]).route("south", "west")
        milemark.Road(next(milemark.read("Town01.xodr"))).route((10, -2), (150, -57))
    """

    def __init__(self, scene: Scene) -> None:
        if not isinstance(scene, Scene):
            raise ScenarioError(f"Road takes a scene, and was given a {type(scene).__name__}.")
        self.scene = with_lane_graph(scene)
        self._entries: Mapping[str, int] = {}
        self._exits: Mapping[str, int] = {}

    @classmethod
    def _of(cls, layout: RoadLayout) -> "Road":
        road = cls(
            assemble(
                scene_id="",
                format_name=FORMAT,
                dt=TIME_STEP,
                ego=None,
                tracks=no_tracks(1),
                road=road_map(layout.polylines()),
                signals=no_lights(1),
                has_heights=False,
            )
        )
        road._entries, road._exits = layout.entries, layout.exits
        return road

    @classmethod
    def along(
        cls,
        curve: Curve,
        lanes: int = 1,
        oncoming: int = 1,
        *,
        speed_limit: float = LIMIT,
        lane_width: float = WIDTH,
        shoulder: float = SHOULDER,
    ) -> "Road":
        """Build a road along a curve. From right to left its lanes are 0, 1, ..., then -1, -2, ...

        Args:
            curve: The centre line of lane 0.
            lanes: The number of lanes in the curve's direction.
            oncoming: The number of oncoming lanes, which have the negative ids.
            speed_limit: In m/s.
            lane_width: In metres.
            shoulder: Metres of paving beyond the outer lanes.
        """
        layout = RoadLayout(speed_limit, lane_width, shoulder)
        layouts.add_carriageway(layout, curve, lanes, oncoming)
        return cls._of(layout)

    @classmethod
    def straight(
        cls, lanes: int = 1, oncoming: int = 1, length: float = 1000.0, **section: float
    ) -> "Road":
        """Build a straight road of `length` metres, from the origin along +x.

        `lanes`, `oncoming` and the keywords in `section` are those of `along`.
        """
        line = Curve([(0, 0), (require("length", length, 10, 50_000), 0)])
        return cls.along(line, lanes, oncoming, **section)

    @classmethod
    def curved(
        cls,
        radius: float,
        degrees: float = 90.0,
        lanes: int = 1,
        oncoming: int = 1,
        before: float = 50.0,
        after: float = 500.0,
        **section: float,
    ) -> "Road":
        """Build a road with one bend of `radius` metres. Positive `degrees` turn left.

        `before` and `after` are the lengths of the straights, in metres. `lanes`, `oncoming` and
        the keywords in `section` are those of `along`.
        """
        line = Curve([(0, 0), (require("before", before, 1, 50_000), 0)])
        line = line.bend(require("radius", radius, 10, 100_000), degrees).straight(after)
        return cls.along(line, lanes, oncoming, **section)

    @classmethod
    def junction(
        cls,
        radius: float = 12.0,
        length: float = 500.0,
        stop_signs: Iterable[str] = (),
        *,
        speed_limit: float = LIMIT,
        lane_width: float = WIDTH,
        shoulder: float = SHOULDER,
    ) -> "Road":
        """Build a crossroads with the arms "south", "east", "north" and "west".

        `speed_limit`, `lane_width` and `shoulder` are as for `along`.

        Args:
            radius: The radius of a left turn, in metres.
            length: The length of each arm, in metres.
            stop_signs: The names of the arms that have a stop sign.
        """
        layout = RoadLayout(speed_limit, lane_width, shoulder)
        layouts.add_junction(layout, radius, length, stop_signs)
        return cls._of(layout)

    @classmethod
    def roundabout(
        cls,
        radius: float = 18.0,
        length: float = 300.0,
        *,
        speed_limit: float = LIMIT,
        lane_width: float = WIDTH,
        shoulder: float = SHOULDER,
    ) -> "Road":
        """Build a single-lane roundabout of `radius` metres, with the four arms of a `junction`.

        Each arm is `length` metres long. `speed_limit`, `lane_width` and `shoulder` are as for
        `along`.
        """
        layout = RoadLayout(speed_limit, lane_width, shoulder)
        layouts.add_roundabout(layout, radius, length)
        return cls._of(layout)

    @classmethod
    def merge(
        cls,
        lanes: int = 1,
        length: float = 1000.0,
        taper: float = 80.0,
        *,
        speed_limit: float = LIMIT,
        lane_width: float = WIDTH,
        shoulder: float = SHOULDER,
    ) -> "Road":
        """Build a one-way road from "main" to "end", which a "ramp" of 350 m joins in the middle.

        `speed_limit`, `lane_width` and `shoulder` are as for `along`.

        Args:
            lanes: The number of lanes of the main road.
            length: Metres of main road on each side of the join.
            taper: The last metres of the ramp, in which it moves over.
        """
        layout = RoadLayout(speed_limit, lane_width, shoulder)
        layouts.add_merge(layout, lanes, length, taper)
        return cls._of(layout)

    def _index(self, lane_id: int) -> int:
        road = self.scene.map
        lanes = lanes_of(road)
        if not len(found := lanes[road.id[lanes] == lane_id]):
            some = ", ".join(map(str, road.id[lanes[:12]])) + ", ..." * (len(lanes) > 12)
            raise ScenarioError(f"The road has no lane {lane_id!r}. It has {some or 'none'}.")
        return int(found[0])

    def _points(self, index: int) -> Array:
        return self.scene.map.polyline(index) + self.scene.origin

    def lane(self, lane_id: int = 0) -> Curve:
        """Return the centre line of the lane whose id in the map is `lane_id`."""
        return Curve(self._points(self._index(lane_id)))

    def _lanes_at(self, place: Place, named: Mapping[str, int]) -> list[int]:
        """Return the indices of the lanes that a place may mean."""
        if isinstance(place, str):
            if place not in named:
                known = ", ".join(named) or "none; give a lane's id, or an x and y"
                raise ScenarioError(f"The road has no {place!r} there. Its names are {known}.")
            return [self._index(named[place])]
        if isinstance(place, int | np.integer):
            return [self._index(int(place))]
        road, point = self.scene.map, np.asarray(place, np.float64)
        if point.shape not in ((2,), (3,)) or not np.isfinite(point).all():
            raise ScenarioError(f"{place!r} is no name, lane id or point.")
        lane = owners(road.start)
        first = np.flatnonzero((lane[:-1] == lane[1:]) & np.isin(lane[:-1], lanes_of(road)))
        away = point[:2] - self.scene.origin[:2] - road.points[first, :2]
        chord = road.points[first + 1, :2] - road.points[first, :2]
        share = ((away * chord).sum(1) / np.maximum((chord**2).sum(1), 1e-9)).clip(0, 1)
        distance = np.hypot(*(away - share[:, None] * chord).T)
        if (nearest := distance.min(initial=np.inf)) > NEAR_A_LANE:
            raise ScenarioError(f"No lane passes within {NEAR_A_LANE:g} m of {point.tolist()}.")
        return np.unique(lane[first[distance <= nearest + AS_NEAR]]).tolist()

    def _shortest(self, first: list[int], last: list[int]) -> list[int] | None:
        links = self.scene.map.links
        links = links[links[:, 2] == Link.SUCCESSOR]
        queue, seen = [(0.0, [lane]) for lane in first], set()
        while queue:
            metres, lanes = heapq.heappop(queue)
            if lanes[-1] in last:
                return lanes
            if lanes[-1] not in seen:
                seen.add(lanes[-1])
                metres += np.hypot(*np.diff(self._points(lanes[-1])[:, :2], axis=0).T).sum()
                for successor in links[links[:, 0] == lanes[-1], 1].tolist():
                    heapq.heappush(queue, (metres, [*lanes, successor]))
        return None

    def route(self, start: Place, end: Place) -> Curve:
        """Return the shortest path along lanes from `start` to `end`, with no lane change.

        Each is the name of an arm, a lane's id, or an x and y in source coordinates.
        """
        first, last = self._lanes_at(start, self._entries), self._lanes_at(end, self._exits)
        if (lanes := self._shortest(first, last)) is None:
            raise ScenarioError(f"No lanes lead from {start!r} to {end!r} without a lane change.")
        whole = Curve(np.concatenate([self._points(lane) for lane in lanes]))
        begins = float(whole.locate(start)[0]) if np.ndim(start) else 0.0
        ends = float(whole.locate(end)[0]) if np.ndim(end) else whole.length
        if ends <= begins:
            raise ScenarioError(f"{end!r} is not ahead of {start!r} on their lane.")
        return whole.part(begins, ends)
