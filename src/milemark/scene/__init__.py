"""The one scene type that every reader produces. docs/conventions.md gives frames and units."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.ledger.reasons import Reason

TIME_STEP = 0.1  # seconds, in the cache and the simulator


class AgentKind(IntEnum):
    """The type of a road user, as stored in `Agents.kind`."""

    UNKNOWN = 0
    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OTHER = 4


class MapKind(IntEnum):
    """The type of a map polyline, as stored in `RoadMap.kind`."""

    LANE = 1
    ROAD_LINE = 2
    ROAD_EDGE = 3
    STOP_SIGN = 4
    CROSSWALK = 5
    SPEED_BUMP = 6
    DRIVEWAY = 7
    YIELD_SIGN = 8


POLYGONS = (MapKind.CROSSWALK, MapKind.SPEED_BUMP, MapKind.DRIVEWAY)
SIGNS = (MapKind.STOP_SIGN, MapKind.YIELD_SIGN)


class LaneType(IntEnum):
    """The type of a lane, as stored in `RoadMap.subtype`."""

    UNKNOWN = 0
    FREEWAY = 1
    STREET = 2
    BIKE_LANE = 3


class Link(IntEnum):
    """What the second lane of a row of `RoadMap.links` is to the first."""

    SUCCESSOR = 0
    LEFT = 1
    RIGHT = 2


class SignalState(IntEnum):
    """What a traffic light shows, as stored in `Signals.state`. The numbers are Waymo's."""

    UNKNOWN = 0
    ARROW_STOP = 1
    ARROW_CAUTION = 2
    ARROW_GO = 3
    STOP = 4
    CAUTION = 5
    GO = 6
    FLASHING_STOP = 7
    FLASHING_CAUTION = 8


@dataclass(frozen=True, eq=False)
class Agents:
    """The tracks of A agents over T steps. Every state is 0 where `valid` is False."""

    id: Array  #: str [A], unique within the scene.
    kind: Array  #: uint8 [A], values of `AgentKind`.
    #: float32 [A, 3]: length, width and height in metres, the median over valid states.
    size: Array
    position: Array  #: float32 [A, T, 3]: the box centre, in metres from the scene's origin.
    heading: Array  #: float32 [A, T]: radians counter-clockwise from +x, from -pi to pi.
    velocity: Array  #: float32 [A, T, 2]: m/s in the world frame.
    valid: Array  #: bool [A, T]: whether the agent was observed at that step.

    def __len__(self) -> int:
        return len(self.id)

    def index_of(self, ids: list[str]) -> Array:
        """Return the indices of the agents with these `ids`."""
        index = {name: i for i, name in enumerate(self.id.tolist())}
        return np.array([index[name] for name in ids], np.int64)

    def last_valid_step(self) -> Array:
        """Return each agent's last valid step [A], or 0 for one that is never valid."""
        return (self.valid * np.arange(self.valid.shape[1])).max(axis=1, initial=0)

    def goal(self) -> Array:
        """Return each agent's last logged x and y, [A, 2]."""
        return self.position[np.arange(len(self)), self.last_valid_step(), :2]


@dataclass(frozen=True, eq=False)
class RoadMap:
    """A vector map: L polylines with P points in all, and the lane graph over them."""

    id: Array  #: int64 [L]: the format's id of each polyline.
    kind: Array  #: uint8 [L], values of `MapKind`.
    subtype: Array  #: uint8 [L]: Waymo's lane, line or edge type; 0 is unknown.
    speed_limit: Array  #: float32 [L], in m/s; 0 where `has_speed_limit` is False.
    start: Array  #: int64 [L + 1]: where each polyline begins in `points`.
    points: Array  #: float32 [P, 3], in metres from the scene's origin.
    links: Array  #: int32 [K, 3]: the lane graph, as two polyline indices and a `Link`.
    on_route: Array  #: bool [L]: the lanes of the ego's route, in a format that states one.
    #: int32 [N, 2]: the polyline indices of a sign and of a lane that it controls, where stated.
    sign_lanes: Array = field(default_factory=lambda: np.zeros((0, 2), np.int32))
    #: int32 [M, 2]: a lane with a light, and the number of its signal group, where stated.
    light_groups: Array = field(default_factory=lambda: np.zeros((0, 2), np.int32))

    def __len__(self) -> int:
        return len(self.id)

    @property
    def has_speed_limit(self) -> Array:
        """Whether each polyline has a known speed limit, bool [L]."""
        return self.speed_limit > 0

    def polyline(self, index: int) -> Array:
        """Return the points [n, 3] of the polyline at `index`.

        A polygon's last point joins its first, and a sign is a single point.
        """
        return self.points[self.start[index] : self.start[index + 1]]


@dataclass(frozen=True, eq=False)
class Signals:
    """The states of S traffic lights over T steps."""

    lane_id: Array  #: int64 [S]: the `RoadMap.id` of the lane that each light controls.
    stop_point: Array  #: float32 [S, 3], in metres from the scene's origin.
    state: Array  #: uint8 [S, T], values of `SignalState`; 0 where `valid` is False.
    valid: Array  #: bool [S, T]: whether the light was observed at that step.

    def __len__(self) -> int:
        return len(self.lane_id)


@dataclass(frozen=True)
class TrackFault:
    """A record of bad values in one field of a track. The whole track is then marked invalid."""

    agent: int  #: The track's index in `Scene.agents`.
    reason: Reason  #: Its reason in the ledger.
    field: str  #: The name of the field.
    values: int  #: How many values were bad.
    detail: str  #: A description, for the ledger.


@dataclass(frozen=True, eq=False)
class Mission:
    """A route and a distance to cover, for an agent that has no log.

    The agent starts at the first step, from its last valid state.
    """

    agent: int  #: Its index in `Scene.agents`.
    path: Array  #: float32 [n, 2]: its route, in metres from the scene's origin.
    distance: float  #: Metres along the route that it must cover before the scene ends.


class Cue(IntEnum):
    """The condition on which a `Trigger` fires. The ego is `Scene.ego`."""

    TIME = 0  #: The scene has run for `threshold` seconds.
    EGO_GAP = 1  #: The agent's centre is at most `threshold` metres ahead of the ego's.
    EGO_DISTANCE = 2  #: The ego's centre is within `threshold` metres of `point`.
    EGO_ARRIVAL = 3  #: The ego is `threshold` seconds from `point`, at max(its speed, 1 m/s).


@dataclass(frozen=True)
class Trigger:
    """A change of a scripted agent's speed and of its offset from its path."""

    cue: Cue  #: The condition that fires it.
    threshold: float  #: Seconds or metres, as `cue` says.
    point: tuple[float, float] = (0.0, 0.0)  #: Metres from the scene's origin.
    speed: float | None = None  #: The new speed in m/s; None keeps the last target.
    acceleration: float = 2.0  #: The m/s2 at which the speed changes, up or down.
    offset: float | None = None  #: The new metres to the left of the path; None keeps the last.
    lateral_speed: float = 1.0  #: The m/s at which the offset changes.


@dataclass(frozen=True, eq=False)
class Script:
    """An agent that keeps its first speed along a path, until its triggers change that.

    Triggers fire in order, each once. Beyond its path's end the agent goes straight on.
    """

    agent: int  #: Its index in `Scene.agents`.
    path: Array  #: float32 [n, 2], in metres from the scene's origin.
    triggers: tuple[Trigger, ...] = ()  #: The changes, in order.


@dataclass(frozen=True, eq=False)
class Scene:
    """One driving scene: agents' tracks, a map and traffic lights. It may also be a map alone.

    Units are metres, seconds and radians. Nothing is padded or cut to a fixed size. Scenes come
    from `read`, `build_scene` or `Scenario.scene`, and `dataclasses.replace` gives a changed copy.

    Example::

        scene = next(milemark.read("logs"))
        ego_xy = scene.agents.position[scene.ego, :, :2][scene.agents.valid[scene.ego]]
    """

    id: str  #: The format's id of the scene, or else a hash of its content.
    format: str  #: The name of the format that it was read from.
    dt: float  #: Seconds between steps. The cache and the simulator resample to 0.1 s.
    origin: Array  #: float64 [3]. Source coordinates are `origin + position`.
    ego: int | None  #: The index of the recording vehicle in `agents`, if there is one.
    agents: Agents  #: The road users' tracks.
    map: RoadMap  #: The lanes, lines, road edges and signs.
    signals: Signals  #: The traffic lights.
    has_heights: bool  #: Whether the agents and the map both have z.
    faults: tuple[TrackFault, ...] = ()  #: The tracks that had bad values, and are now invalid.
    #: The agents that are never on a drivable area, if that is known.
    off_map: tuple[int, ...] = ()
    assumed_sizes: bool = False  #: The format has no box sizes, so they come from the settings.
    recording: str = ""  #: The name of the drive, shared by the scenes that were cut from it.
    location: str = ""  #: The city or the map's name, if the format gives one.
    tags: tuple[str, ...] = ()  #: The format's labels of the whole scene.
    #: What the reader repaired or assumed: `kind`, `amount` and `detail`.
    notes: tuple[Note, ...] = ()
    current_time_index: int | None = None  #: The last step of history, in a prediction benchmark.
    tracks_to_predict: tuple[int, ...] = ()  #: The indices of the agents that the benchmark scores.
    difficulty: tuple[int, ...] = ()  #: The rating of each track to predict: 1, 2, or 0 for none.
    objects_of_interest: tuple[int, ...] = ()  #: The indices of the agents that interact.
    #: Agents with a route but no log. If any, they are controlled.
    missions: tuple[Mission, ...] = ()
    scripts: tuple[Script, ...] = ()  #: Agents that follow a path, and react to triggers.
    chosen: tuple[int, ...] = ()  #: If not empty, exactly these agents are controlled.
    derived_from: str = ""  #: The id of the scene that this one was made from, if any.

    @property
    def steps(self) -> int:
        """The number of steps, T."""
        return int(self.agents.valid.shape[1])

    def main_agent(self) -> int | None:
        """Return the ego's index, or else that of the longest vehicle log that starts at step 0."""
        if self.ego is not None:
            return self.ego
        agents = self.agents
        steps = agents.valid.sum(axis=1) * (agents.valid[:, 0] & (agents.kind == AgentKind.VEHICLE))
        return int(steps.argmax()) if steps.any() else None

    def with_notes(self, notes: tuple[Note, ...]) -> "Scene":
        """Return a copy of the scene with these `notes` added."""
        return replace(self, notes=self.notes + notes) if notes else self

    def __repr__(self) -> str:
        return (
            f"Scene({self.id!r}, {len(self.agents)} agents, {self.steps} steps, "
            f"{len(self.map)} polylines, {len(self.signals)} lights)"
        )


def track_id(scene: str, agent: str) -> str:
    return f"{scene}/{agent}"


def wrap_angle(angle: Array) -> Array:
    """The same directions within +-pi."""
    return angle - np.round(angle / (2 * np.pi)) * (2 * np.pi)


def heading32(angle: Array) -> Array:
    """Wrapped float32 headings. float32(pi) exceeds pi, so the limit is the number below it."""
    limit = np.nextafter(np.float32(np.pi), np.float32(0))
    return np.clip(wrap_angle(angle).astype(np.float32), -limit, limit)
