"""A scene's agents as OpenSCENARIO 1.2: logs as timed trajectories, and scripts as triggers.

An entity's reference point is the centre of its box, on the ground.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from scenariogeneration import xosc

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.scenarios.authoring.curves import Curve
from milemark.scenarios.export.carriageways import Carriageways
from milemark.scene import AgentKind, Cue, Scene, Script, Trigger
from milemark.sim import dynamics

MINOR_VERSION = 2
TOLERANCE = 0.01  # metres between a path and its exported polyline
ALONG_A_LANE = 0.3  # metres within which a path keeps its offset from a lane that it follows
TWO_WHEELS, LONGEST_CAR = 1.1, 7.0  # metres: the widest motorcycle, and the longest car or van
_AT_ONCE = xosc.TransitionDynamics(xosc.DynamicsShapes.step, xosc.DynamicsDimension.time, 0)
_ANY_TIME = xosc.ConditionEdge.none
_AT_MOST = xosc.Rule.lessOrEqual
_EUCLIDEAN = xosc.RelativeDistanceType.euclidianDistance


def _names(scene: Scene) -> list[str]:
    """Return the entities' names. An id is a user's text, in which `$` or `::` would be syntax."""
    names: dict[str, None] = {}
    for agent, text in enumerate(scene.agents.id.tolist()):
        name = "Ego" if agent == scene.ego else re.sub(r"[^A-Za-z0-9_-]", "_", text)
        while not name or name in names or (name == "Ego" and agent != scene.ego):
            name += f"_{agent}"
        names[name] = None
    return list(names)


def _entity(name: str, kind: int, size: Sequence[float]) -> Any:
    length, width, height = (round(max(metres, 0.01), 3) for metres in size)
    height = height if size[2] else 1.5
    box = xosc.BoundingBox(width, length, height, 0, 0, height / 2)
    if kind == AgentKind.PEDESTRIAN:
        return xosc.Pedestrian(name, 75, xosc.PedestrianCategory.pedestrian, box)
    if kind not in (AgentKind.VEHICLE, AgentKind.CYCLIST):
        return xosc.MiscObject(name, 10, xosc.MiscObjectCategory.obstacle, box)
    category = "motorbike" if width < TWO_WHEELS else "truck" if length > LONGEST_CAR else "car"
    axle = round(float(dynamics.REAR_AXLE) * length / 2, 3)
    return xosc.Vehicle(
        name,
        getattr(xosc.VehicleCategory, "bicycle" if kind == AgentKind.CYCLIST else category),
        box,
        xosc.Axle(0.6, 0.7, width, axle, 0.35),
        xosc.Axle(0, 0.7, width, -axle, 0.35),
        max_speed=float(dynamics.MAX_SPEED),
        max_acceleration=100,  # a player must not soften what a script or a log says
        max_deceleration=100,
    )


def _at_time(seconds: float, point: str = "start") -> xosc.ValueTrigger:
    condition = xosc.SimulationTimeCondition(round(seconds, 4), xosc.Rule.greaterOrEqual)
    return xosc.ValueTrigger("time", 0, _ANY_TIME, condition, point)


def _linear(rate: float) -> xosc.TransitionDynamics:
    return xosc.TransitionDynamics(xosc.DynamicsShapes.linear, xosc.DynamicsDimension.rate, rate)


def _event(name: str, start: Any, *actions: Any) -> xosc.Event:
    event = xosc.Event(name, xosc.Priority.parallel)
    for number, action in enumerate(actions):
        event.add_action(f"{name}_{number}", action)
    return event.add_trigger(start)


class _Actor:
    """Turns what one agent does into initial actions and events."""

    def __init__(self, scene: Scene, roads: Carriageways, agent: int, name: str) -> None:
        self._scene, self._roads, self._agent, self.name = scene, roads, agent, name
        agents = scene.agents
        self._position = agents.position[agent] + scene.origin
        self._position[:, 2] = (
            self._position[:, 2] - agents.size[agent, 2] / 2
        ) * scene.has_heights
        self.initial: list[Any] = []
        self.events: list[xosc.Event] = []

    def _place(self, x: float, y: float, z: float, heading: float) -> xosc.WorldPosition:
        """Without heights, z is left to the road."""
        height = round(z, 3) if self._scene.has_heights else None
        return xosc.WorldPosition(round(x, 3), round(y, 3), height, round(heading, 4))

    def _pose(self, step: int) -> xosc.WorldPosition:
        heading = float(self._scene.agents.heading[self._agent, step])
        return self._place(*self._position[step].tolist(), heading)  # type: ignore[call-arg]

    def _start(self) -> None:
        speed = float(np.hypot(*self._scene.agents.velocity[self._agent, 0]))
        self.initial += [
            xosc.TeleportAction(self._pose(0)),
            xosc.AbsoluteSpeedAction(round(speed, 3), _AT_ONCE),
        ]

    def _along(self, name: str, places: list[Any], times: list[float]) -> Any:
        trajectory = xosc.Trajectory(name, False).add_shape(xosc.Polyline(times, places))
        timing = (xosc.ReferenceContext.absolute, 1, 0) if times else ()
        return xosc.FollowTrajectoryAction(trajectory, xosc.FollowingMode.position, *timing)

    def replay(self) -> None:
        """Follow the log. The entity is added and deleted wherever the log begins and ends."""
        scene, valid = self._scene, self._scene.agents.valid[self._agent]
        changes = np.flatnonzero(np.diff(valid, prepend=False, append=False)).tolist()
        for first, stop in zip(changes[::2], changes[1::2], strict=True):
            name, steps = f"{self.name}_from_{first}", range(first, stop)
            actions = [xosc.AddEntityAction(self.name, self._pose(first))] if first else []
            if not first:
                self._start()
            headings = scene.agents.heading[self._agent, first:stop]
            if np.ptp(self._position[first:stop], axis=0).any() or np.ptp(headings):
                times = [round(step * scene.dt, 4) for step in steps]
                actions.append(self._along(name, [self._pose(step) for step in steps], times))
            if actions:
                self.events.append(_event(name, _at_time(first * scene.dt), *actions))
            if stop < scene.steps:
                leaves = _at_time((stop - 0.5) * scene.dt)
                self.events.append(
                    _event(f"{name}_ends", leaves, xosc.DeleteEntityAction(self.name))
                )

    def _curve(self, path: Array) -> Curve:
        return Curve(path + self._scene.origin[:2])

    def follow(self, path: Array) -> None:
        """Keep to a path, and go straight on beyond it."""
        self._start()
        reach = float(dynamics.MAX_SPEED) * self._scene.steps * self._scene.dt
        curve = self._curve(path).straight(min(reach, 100_000))
        kept = shapely.get_coordinates(shapely.LineString(curve.points).simplify(TOLERANCE))
        places = [
            xosc.WorldPosition(round(x, 3), round(y, 3), h=round(curve.heading(at), 4))
            for (x, y), at in zip(kept.tolist(), curve.locate(kept)[0].tolist(), strict=True)
        ]
        self.initial.append(self._along(f"{self.name}_path", places, []))

    def _keep_lane(self, path: Array) -> tuple[int, float]:
        """Start in the lane that a path runs along. Returns its id, and the path's offset in it."""
        curve, fits = self._curve(path), []
        points = curve.point(np.linspace(0, curve.length, 50))
        for lane, line in self._roads.curves.items():
            at, offset = line.locate(points)
            offset = offset[at <= line.length + TOLERANCE]
            if 0 <= at[0] + TOLERANCE < min(at[1], line.length) and np.ptp(offset) < ALONG_A_LANE:
                fits.append((abs(offset[0]), lane, float(offset[0])))
        if not fits or min(fits)[0] > self._roads.width / 2:
            raise self._refusal("moves aside from a path that runs along no lane")
        _, lane, aside = min(fits)
        self._start()
        return self._roads.place[lane][1], aside

    def _refusal(self, what: str) -> MilemarkError:
        name = self._scene.agents.id[self._agent]
        return MilemarkError(f"In {self._scene.id}, {name} {what}. OpenSCENARIO cannot say that.")

    def _cues(self, trigger: Trigger) -> Iterator[Any]:
        """Yield the conditions of which any one fires a trigger."""
        if trigger.cue == Cue.TIME:
            yield _at_time(trigger.threshold)
            return
        if self._scene.ego is None:
            raise self._refusal("waits for an ego that the scene lacks")
        point = xosc.WorldPosition(*np.round(self._scene.origin[:2] + trigger.point, 3).tolist())
        measure = {"alongroute": False, "freespace": False}
        if trigger.cue == Cue.EGO_GAP:
            if trigger.threshold <= 0:
                raise self._refusal("waits until the ego has passed it")
            ahead = xosc.RelativeDistanceType.longitudinal
            conditions = [
                xosc.RelativeDistanceCondition(
                    trigger.threshold, _AT_MOST, ahead, self.name, **measure
                )
            ]
        else:  # an arrival is reckoned at 1 m/s at least, so as many metres fire it too
            measure |= {"distance_type": _EUCLIDEAN}
            conditions = [xosc.DistanceCondition(trigger.threshold, _AT_MOST, point, **measure)]
        if trigger.cue == Cue.EGO_ARRIVAL:
            conditions.append(
                xosc.TimeToCollisionCondition(
                    trigger.threshold, _AT_MOST, position=point, **measure
                )
            )
        yield from (xosc.EntityTrigger("ego", 0, _ANY_TIME, own, "Ego") for own in conditions)

    def _after_the_last_event(self) -> list[list[Any]]:
        """Return the alternative conditions under which the trigger before has fired."""
        if not self.events:
            return [[]]
        kind, states = xosc.StoryboardElementType.event, xosc.StoryboardElementState
        conditions = (
            xosc.StoryboardElementStateCondition(kind, self.events[-1].name, state)
            for state in (states.runningState, states.completeState)
        )
        return [[xosc.ValueTrigger("in_order", 0, _ANY_TIME, own)] for own in conditions]

    def play(self, script: Script) -> None:
        """Follow a script. A trajectory admits no move aside, so such an agent keeps to a lane."""
        lane_id, own_offset = 0, 0.0
        if any(trigger.offset is not None for trigger in script.triggers):
            lane_id, own_offset = self._keep_lane(script.path)
        else:
            self.follow(script.path)
        for number, trigger in enumerate(script.triggers):
            actions = []
            if trigger.speed is not None:
                actions.append(
                    xosc.AbsoluteSpeedAction(trigger.speed, _linear(trigger.acceleration))
                )
            if trigger.offset is not None:  # OpenDRIVE's offsets are to the left of the road
                offset = round((own_offset + trigger.offset) * (1 if lane_id < 0 else -1), 3)
                sideways = _linear(trigger.lateral_speed)
                actions.append(xosc.AbsoluteLaneChangeAction(lane_id, sideways, offset))
            if not actions:
                raise self._refusal("has a trigger that changes nothing")
            start = xosc.Trigger()
            for cue, earlier in product(self._cues(trigger), self._after_the_last_event()):
                group = xosc.ConditionGroup()
                for condition in (cue, *earlier):
                    group.add_condition(condition)
                start.add_conditiongroup(group)
            self.events.append(_event(f"{self.name}_trigger_{number}", start, *actions))


def openscenario(scene: Scene, roads: Carriageways, road_file: str | None) -> Element:
    """Return the document, in the scene's source coordinates."""
    present = np.flatnonzero(scene.agents.valid.any(axis=1)).tolist()
    if not present:
        raise MilemarkError(f"The scene {scene.id} has no agents, so it is no scenario.")
    missions = {mission.agent: mission for mission in scene.missions}
    scripts = {script.agent: script for script in scene.scripts}
    entities, init, act, names = (
        xosc.Entities(),
        xosc.Init(),
        xosc.Act("act", _at_time(0)),
        _names(scene),
    )
    for agent in sorted(present, key=lambda agent: agent != scene.ego):
        actor = _Actor(scene, roads, agent, name := names[agent])
        if agent in scripts:
            actor.play(scripts[agent])
        elif agent in missions:
            actor.follow(missions[agent].path)
        else:
            actor.replay()
        size = scene.agents.size[agent].tolist()
        entities.add_scenario_object(name, _entity(name, scene.agents.kind[agent], size))
        for action in actor.initial:
            init.add_init_action(name, action)
        if actor.events:
            maneuver = xosc.Maneuver(f"{name}_maneuver")
            for event in actor.events:
                maneuver.add_event(event)
            group = xosc.ManeuverGroup(f"{name}_group").add_actor(name).add_maneuver(maneuver)
            act.add_maneuver_group(group)
    board = xosc.StoryBoard(init, _at_time((scene.steps - 1) * scene.dt, "stop"))
    if act.maneuvergroup:
        board.add_story(xosc.Story("story", xosc.ParameterDeclarations()).add_act(act))
    root: Element = xosc.Scenario(
        f"The scene {scene.id}",
        "Milemark",
        xosc.ParameterDeclarations(),
        entities,
        board,
        xosc.RoadNetwork(road_file),
        xosc.Catalog(),
        MINOR_VERSION,
    ).get_element()
    return root
