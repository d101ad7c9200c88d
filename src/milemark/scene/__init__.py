"""The one scene type that every reader produces. docs/conventions.md gives frames and units."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.ledger.reasons import Reason

TIME_STEP = 0.1  # seconds, in the cache and the simulator


class AgentKind(IntEnum):
    UNKNOWN = 0
    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OTHER = 4


class MapKind(IntEnum):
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
    """A lane's `RoadMap.subtype`."""

    UNKNOWN = 0
    FREEWAY = 1
    STREET = 2
    BIKE_LANE = 3


class Link(IntEnum):
    """What the second lane of a link is to the first."""

    SUCCESSOR = 0
    LEFT = 1
    RIGHT = 2


class SignalState(IntEnum):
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
    """A agents over T steps. Every state is 0 where `valid` is False."""

    id: Array  # str [A], unique within the scene
    kind: Array  # uint8 [A], AgentKind
    size: Array  # float32 [A, 3]: length, width, height, the median over valid states
    position: Array  # float32 [A, T, 3], box centre, from the scene's origin
    heading: Array  # float32 [A, T], counter-clockwise from +x, within +-pi
    velocity: Array  # float32 [A, T, 2], world frame
    valid: Array  # bool [A, T]

    def __len__(self) -> int:
        return len(self.id)

    def index_of(self, ids: list[str]) -> Array:
        index = {name: i for i, name in enumerate(self.id.tolist())}
        return np.array([index[name] for name in ids], np.int64)

    def last_valid_step(self) -> Array:
        """[A]; 0 for an agent that is never valid."""
        return (self.valid * np.arange(self.valid.shape[1])).max(axis=1, initial=0)

    def goal(self) -> Array:
        """[A, 2]: each agent's last logged position."""
        return self.position[np.arange(len(self)), self.last_valid_step(), :2]


@dataclass(frozen=True, eq=False)
class RoadMap:
    """L polylines of P points in all, and the lane graph over them."""

    id: Array  # int64 [L]
    kind: Array  # uint8 [L], MapKind
    subtype: Array  # uint8 [L]: Waymo's lane, line or edge type; 0 is unknown
    speed_limit: Array  # float32 [L], m/s; 0 where `has_speed_limit` is False
    start: Array  # int64 [L + 1], offsets into points
    points: Array  # float32 [P, 3], from the scene's origin
    links: Array  # int32 [K, 3]: polyline index, polyline index, Link
    on_route: Array  # bool [L]: the lanes of the ego's route, in a format that has one
    # int32 [N, 2]: a sign and a lane that it controls, as polyline indices, where stated
    sign_lanes: Array = field(default_factory=lambda: np.zeros((0, 2), np.int32))
    # int32 [M, 2]: a lane with a light, and the number of the group of lights that it changes with
    light_groups: Array = field(default_factory=lambda: np.zeros((0, 2), np.int32))

    def __len__(self) -> int:
        return len(self.id)

    @property
    def has_speed_limit(self) -> Array:
        return self.speed_limit > 0

    def polyline(self, index: int) -> Array:
        """[n, 3]. A polygon's last point joins its first; a sign is one point."""
        return self.points[self.start[index] : self.start[index + 1]]


@dataclass(frozen=True, eq=False)
class Signals:
    """S traffic lights over T steps."""

    lane_id: Array  # int64 [S], the `RoadMap.id` of the lane that each controls
    stop_point: Array  # float32 [S, 3], from the scene's origin
    state: Array  # uint8 [S, T], SignalState; 0 where `valid` is False
    valid: Array  # bool [S, T]

    def __len__(self) -> int:
        return len(self.lane_id)


@dataclass(frozen=True)
class TrackFault:
    """Bad values in one field of a track's valid states. The whole track is then invalid."""

    agent: int
    reason: Reason
    field: str
    values: int
    detail: str


@dataclass(frozen=True, eq=False)
class Mission:
    """A drive that has no log. Its agent starts from its last valid state, at the first step."""

    agent: int
    path: Array  # float32 [n, 2]: its route, from the scene's origin
    distance: float  # metres along the route that it must cover before the scene ends


class Cue(IntEnum):
    """The condition on which a `Trigger` fires. The ego is `Scene.ego`."""

    TIME = 0  # the scene has run for `threshold` seconds
    EGO_GAP = 1  # the agent's centre is at most `threshold` metres ahead of the ego's
    EGO_DISTANCE = 2  # the ego's centre is within `threshold` metres of `point`
    EGO_ARRIVAL = 3  # at its present speed, and 1 m/s at least, it is that many seconds from there


@dataclass(frozen=True)
class Trigger:
    """A change of a scripted agent's speed and of its offset from its path."""

    cue: Cue
    threshold: float
    point: tuple[float, float] = (0.0, 0.0)  # from the scene's origin
    speed: float | None = None  # m/s to reach; None keeps the last target
    acceleration: float = 2.0  # m/s2 at which the speed changes, up or down
    offset: float | None = None  # metres to the left of the path; None keeps the last target
    lateral_speed: float = 1.0  # m/s at which the offset changes


@dataclass(frozen=True, eq=False)
class Script:
    """An agent that keeps its first speed along a path, until its triggers change that.

    Triggers fire in order, each once. Beyond its path's end the agent goes straight on.
    """

    agent: int
    path: Array  # float32 [n, 2], from the scene's origin
    triggers: tuple[Trigger, ...] = ()


@dataclass(frozen=True, eq=False)
class Scene:
    id: str
    format: str
    dt: float  # seconds between steps
    origin: Array  # float64 [3]; source coordinates = origin + position
    ego: int | None  # an index into agents
    agents: Agents
    map: RoadMap
    signals: Signals
    has_heights: bool  # whether agents and map both have z
    faults: tuple[TrackFault, ...] = ()
    off_map: tuple[int, ...] = ()  # agents never on a drivable area, in a format that has areas
    assumed_sizes: bool = False  # the format has no box sizes, so they come from settings
    recording: str = ""  # shared by scenes that were cut from one log
    location: str = ""
    tags: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()  # what the reader mended or assumed
    current_time_index: int | None = None  # the last step of history in a prediction benchmark
    tracks_to_predict: tuple[int, ...] = ()  # indices into agents
    difficulty: tuple[int, ...] = ()  # of each track to predict: 1 or 2, or 0 if not rated
    objects_of_interest: tuple[int, ...] = ()  # indices of agents that interact
    missions: tuple[Mission, ...] = ()  # if there are any, theirs are the controlled agents
    scripts: tuple[Script, ...] = ()
    chosen: tuple[int, ...] = ()  # if there are any, only these are, whatever their logs touch
    derived_from: str = ""  # the id of the scene that this one was made from

    @property
    def steps(self) -> int:
        return int(self.agents.valid.shape[1])

    def main_agent(self) -> int | None:
        """The ego, or in its absence the vehicle with the longest log from the first step."""
        if self.ego is not None:
            return self.ego
        agents = self.agents
        steps = agents.valid.sum(axis=1) * (agents.valid[:, 0] & (agents.kind == AgentKind.VEHICLE))
        return int(steps.argmax()) if steps.any() else None

    def with_notes(self, notes: tuple[Note, ...]) -> "Scene":
        """Return the scene with these notes added."""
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
