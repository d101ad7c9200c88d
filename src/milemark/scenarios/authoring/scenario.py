"""`Scenario`: an ego with a mission, and road users who react to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from milemark.base.arrays import Array
from milemark.readers.assemble import no_lights
from milemark.readers.problems import MAX_STATES, BadInput
from milemark.readers.scene_checks import check_scene
from milemark.scenarios.authoring.curves import Curve, ScenarioError, require
from milemark.scenarios.authoring.roads import FORMAT, Road
from milemark.scene import (
    TIME_STEP,
    AgentKind,
    Agents,
    Cue,
    Mission,
    Scene,
    Script,
    Signals,
    Trigger,
    heading32,
)
from milemark.scene.resample import interpolate, resample

TOP_SPEED = 60.0  # m/s
FAR = 100_000.0  # metres


class Body(NamedTuple):
    kind: AgentKind
    size: tuple[float, float, float]  # length, width, height


BODIES = {
    "car": Body(AgentKind.VEHICLE, (4.6, 1.9, 1.5)),
    "van": Body(AgentKind.VEHICLE, (5.5, 2.1, 2.3)),
    "truck": Body(AgentKind.VEHICLE, (9.0, 2.5, 3.4)),
    "bus": Body(AgentKind.VEHICLE, (12.0, 2.55, 3.2)),
    "motorcycle": Body(AgentKind.VEHICLE, (2.2, 0.8, 1.5)),
    "cyclist": Body(AgentKind.CYCLIST, (1.9, 0.6, 1.7)),
    "pedestrian": Body(AgentKind.PEDESTRIAN, (0.5, 0.6, 1.8)),
    "child": Body(AgentKind.PEDESTRIAN, (0.4, 0.4, 1.2)),
    "cone": Body(AgentKind.OTHER, (0.4, 0.4, 0.7)),
    "barrier": Body(AgentKind.OTHER, (0.5, 2.5, 1.0)),
    "debris": Body(AgentKind.OTHER, (1.0, 0.8, 0.4)),
}


@dataclass
class RoadUser:
    """A scripted agent of a `Scenario`, as `Scenario.add` returns it."""

    name: str
    body: Body
    path: Curve
    speed: float
    heading: float
    distance: float | None = None  # of its mission, if it has one
    stands: bool = False
    triggers: list[Trigger] = field(default_factory=list)  # with points in source coordinates

    def when(
        self,
        *,
        time: float | None = None,
        gap: float | None = None,
        distance: float | None = None,
        arrival: float | None = None,
        point: ArrayLike | None = None,
        speed: float | None = None,
        acceleration: float = 2.0,
        offset: float | None = None,
        lateral_speed: float = 1.0,
    ) -> "RoadUser":
        """Add a trigger, and return the road user for chaining. Triggers fire in order, each once.

        Give exactly one of the four conditions, and a new speed, a new offset or both.

        Args:
            time: Fire when the scene has run for so many seconds.
            gap: Fire when this road user's rear is at most so many metres ahead of the ego's front,
                along the ego's heading.
            distance: Fire when the ego's centre is within so many metres of `point`.
            arrival: Fire when the ego, at its current speed, is so many seconds from `point`.
            point: The x and y for `distance` or `arrival`, in source coordinates.
            speed: The new speed, in m/s.
            acceleration: The m/s2 at which the speed changes, up or down.
            offset: The new offset, in metres to the left of its path.
            lateral_speed: The m/s at which the offset changes.

        Example::

            car.when(gap=10, offset=-3.5).when(time=8, speed=0, acceleration=4)
        """
        if self.stands or self.distance is not None:
            raise ScenarioError(f"{self.name} follows no script: only `add` takes triggers.")
        cues = dict(zip(Cue, (time, gap, distance, arrival), strict=True))
        given = [(cue, value) for cue, value in cues.items() if value is not None]
        if len(given) != 1:
            raise ScenarioError("A trigger needs exactly one of time, gap, distance and arrival.")
        ((cue, threshold),) = given
        if (point is not None) != (cue in (Cue.EGO_DISTANCE, Cue.EGO_ARRIVAL)):
            raise ScenarioError("A trigger's point goes with distance or arrival, which need it.")
        if speed is None and offset is None:
            raise ScenarioError("A trigger needs a speed or an offset to change to.")
        where = np.asarray((0, 0) if point is None else point, np.float64)
        if where.shape not in ((2,), (3,)):
            raise ScenarioError(f"A trigger's point is an x and y, not {point!r}.")
        trigger = Trigger(
            cue,
            require("A trigger's cue", threshold, -FAR if cue == Cue.EGO_GAP else 0, FAR),
            (float(where[0]), float(where[1])),
            None if speed is None else require("speed", speed, 0, TOP_SPEED),
            require("acceleration", acceleration, 0.01, 100),
            None if offset is None else require("offset", offset, -100, 100),
            require("lateral_speed", lateral_speed, 0.01, 20),
        )
        self.triggers.append(trigger)
        return self


def agents_at_start(users: Sequence[RoadUser], like: Scene, steps: int) -> Agents:
    """Return agents in the frame of `like`. Only those that stand are valid after step 0."""
    size = np.array([user.body.size for user in users], np.float32)
    position = np.array([user.path.points[0] for user in users]) - like.origin
    position[:, 2] = (position[:, 2] + size[:, 2] / 2) * like.has_heights
    heading = np.array([user.heading for user in users])
    speed = np.array([user.speed for user in users])
    velocity = speed[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])
    valid = np.array([user.stands for user in users])[:, None] | (np.arange(steps) == 0)
    return Agents(
        id=np.array([user.name for user in users], str),
        kind=np.array([user.body.kind for user in users], np.uint8),
        size=size,
        position=np.where(valid[..., None], position[:, None], 0).astype(np.float32),
        heading=heading32(np.where(valid, heading[:, None], 0)),
        velocity=np.where(valid[..., None], velocity[:, None], 0).astype(np.float32),
        valid=valid,
    )


def steps_of(seconds: float) -> int:
    return round(require("seconds", seconds, TIME_STEP, 3600) / TIME_STEP) + 1


class Scenario:
    """A builder of a test scene that needs no log: an ego with a route, and other road users.

    Its methods share these arguments. `at` is metres along a `Curve`, `offset` is metres to its
    left, and `speed` is the initial speed in m/s. `kind` is "car", "van", "truck", "bus",
    "motorcycle", "cyclist", "pedestrian", "child", "cone", "barrier" or "debris". `size` replaces
    that kind's length, width and optionally height. `name` is the agent's id in the scene.

    Args:
        road: A `Road`, or a scene whose map to use.
        seconds: The duration of the scene.

    Example::

        road = milemark.Road.straight(lanes=2)
        test = milemark.Scenario(road, seconds=15)
        test.ego(road.lane(0), at=10, speed=14, distance=100)
        test.add("car", road.lane(1), at=50, speed=8).when(gap=10, offset=-3.5)
        scene = test.scene("cut-in")
    """

    def __init__(self, road: Road | Scene, seconds: float = 20.0) -> None:
        self.road = road if isinstance(road, Road) else Road(road)
        self._steps = steps_of(seconds)
        self._users: list[RoadUser] = []
        self._ego: int | None = None

    def _enter(
        self,
        kind: str,
        path: Curve | ArrayLike,
        place: tuple[float, float],
        speed: float,
        size: Sequence[float] | None,
        name: str | None,
    ) -> RoadUser:
        if kind not in BODIES:
            raise ScenarioError(f"The kind {kind!r} is not one of {', '.join(BODIES)}.")
        body = BODIES[kind]
        if size is not None:
            if len(size) not in (2, 3):
                raise ScenarioError(f"A size is a length, a width and perhaps a height: {size}.")
            length, width, height, *_ = (
                require("A size", s, 0.05, 100) for s in (*size, body.size[2])
            )
            body = Body(body.kind, (length, width, height))
        curve = path if isinstance(path, Curve) else Curve(path)
        at, offset = (
            require("at", place[0], 0, curve.length),
            require("offset", place[1], -100, 100),
        )
        own = curve.part(at, max(curve.length, at + 1)).shifted(offset)
        taken = {user.name for user in self._users}
        if name in taken:
            raise ScenarioError(f"Two road users have the name {name!r}.")
        free = (f"{kind}{number}" for number in range(1, len(taken) + 2))
        name = str(name or next(text for text in free if text not in taken))
        user = RoadUser(name, body, own, require("speed", speed, 0, TOP_SPEED), curve.heading(at))
        self._users.append(user)
        return user

    def _drives(self, kind: str) -> None:
        if kind in BODIES and BODIES[kind].kind != AgentKind.VEHICLE:
            raise ScenarioError(f"Only a vehicle can drive a route, and not a {kind}.")

    def ego(
        self,
        route: Curve,
        *,
        distance: float,
        at: float = 0.0,
        speed: float = 0.0,
        kind: str = "car",
        size: Sequence[float] | None = None,
    ) -> None:
        """Place the vehicle under test on its `route`.

        To pass, it must cover `distance` metres of the route lawfully, and touch nothing until the
        scene ends.
        """
        if self._ego is not None:
            raise ScenarioError("The scenario has an ego already.")
        self._drives(kind)
        distance = require("distance", distance, 1, FAR)
        user = self._enter(kind, route, (at, 0), speed, size, "ego")
        if distance > user.path.length + 0.01:
            self._users.pop()
            raise ScenarioError(
                f"The ego must cover {distance:g} m, but its route has only {user.path.length:.1f}."
            )
        user.distance, self._ego = distance, len(self._users) - 1

    def add(
        self,
        kind: str,
        path: Curve | ArrayLike,
        *,
        at: float = 0.0,
        speed: float = 0.0,
        offset: float = 0.0,
        size: Sequence[float] | None = None,
        name: str | None = None,
    ) -> RoadUser:
        """Add a road user that follows a `path` at a constant speed, and ignores everyone.

        Returns:
            The road user, whose `when` adds triggers.
        """
        return self._enter(kind, path, (at, offset), speed, size, name)

    def traffic(
        self,
        kind: str,
        route: Curve,
        *,
        at: float = 0.0,
        speed: float = 0.0,
        size: Sequence[float] | None = None,
        name: str | None = None,
    ) -> None:
        """Add a vehicle that IDM drives along a `route`. It reacts to others and obeys the law."""
        self._drives(kind)
        self._enter(kind, route, (at, 0), speed, size, name).distance = 0.0

    def obstacle(
        self,
        kind: str,
        path: Curve,
        *,
        at: float,
        offset: float = 0.0,
        degrees: float = 0.0,
        size: Sequence[float] | None = None,
        name: str | None = None,
    ) -> None:
        """Add something that stands still, turned `degrees` to the left of the `path`."""
        turn = math.radians(require("degrees", degrees, -360, 360))
        user = self._enter(kind, path, (at, offset), 0, size, name)
        user.stands, user.heading = True, user.heading + turn

    def _script(self, agent: int, path: Array, ego: RoadUser) -> Script:
        user, (x, y, _) = self._users[agent], self.road.scene.origin.tolist()
        triggers = []
        for trigger in user.triggers:
            if trigger.cue == Cue.EGO_GAP:  # the simulator's is between centres
                half_lengths = (user.body.size[0] + ego.body.size[0]) / 2
                trigger = replace(trigger, threshold=trigger.threshold + half_lengths)
            elif trigger.cue != Cue.TIME:
                trigger = replace(trigger, point=(trigger.point[0] - x, trigger.point[1] - y))
            triggers.append(trigger)
        return Script(agent, path, tuple(triggers))

    def _signals(self) -> Signals:
        """Return the road's lights as they were logged, and dark after their log ends."""
        if not len(self.road.scene.signals):
            return no_lights(self._steps)
        logged = resample(self.road.scene)
        steps = np.arange(self._steps)
        return interpolate(logged, steps.clip(max=logged.steps - 1), steps < logged.steps).signals

    def scene(self, scene_id: str, tags: Sequence[str] = ()) -> Scene:
        """Return the scenario as a `Scene` with the id `scene_id` and these `tags`."""
        if self._ego is None:
            raise ScenarioError(f"The scenario {scene_id!r} has no ego.")
        if len(self._users) * self._steps > MAX_STATES:
            raise ScenarioError(f"The scenario {scene_id!r} has over {MAX_STATES:,} states.")
        base, ego = self.road.scene, self._users[self._ego]
        missions, scripts = [], []
        for agent, user in enumerate(self._users):
            path = (user.path.points - base.origin)[:, :2].astype(np.float32)
            if user.distance is not None:
                missions.append(Mission(agent, path, user.distance))
            elif not user.stands:
                scripts.append(self._script(agent, path, ego))
        scene = Scene(
            id=str(scene_id),
            format=FORMAT,
            dt=TIME_STEP,
            origin=base.origin,
            ego=self._ego,
            agents=agents_at_start(self._users, base, self._steps),
            map=base.map,
            signals=self._signals(),
            has_heights=base.has_heights,
            location=base.location,
            tags=(tags,) if isinstance(tags, str) else tuple(tags),
            missions=tuple(missions),
            scripts=tuple(scripts),
            chosen=(self._ego,),
            derived_from=base.derived_from or ("" if base.format == FORMAT else base.id),
        )
        try:
            check_scene(scene)
        except BadInput as bad:
            raise ScenarioError(f"The scenario {scene_id!r} is unsound: {bad.detail}.") from bad
        return scene
