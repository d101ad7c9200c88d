"""The flat arrays that kernels work on, and the names of their columns.

A *world* is one scene being played. It has a *slot* for each of the scene's agents, in whole
vectors, a *row* for each that is driven, and a *follower* for each that reacts by IDM.
Worlds of one scene share its log and its grids. A *tick* is a step of the scene's log.
"""

from typing import NamedTuple

from milemark.base.arrays import Array

# Columns of Layout.worlds. FIRST_GRID is that of the exact edges; ROAD and WALLS count from it.
FIRST_SLOT, SLOTS, FIRST_ROW, STOP_ROW, FIRST_FOLLOWER, STOP_FOLLOWER, FIRST_TRAIL = range(7)
LAST_TICK, FIRST_LOG, FIRST_GRID, FIRST_LIGHT, LIGHTS, FIRST_PHASE = range(7, 13)
ROAD, WALLS = 1, 2

# Columns of Layout.rows and Layout.followers.
WORLD, SLOT, FIRST_PATH, FIRST_LOGGED, LAST_LOGGED, FIRST_MARK, STOP_MARK = range(7)

# Fields of Library.paths: an agent's own log, with gaps filled in. ARC is the distance so far.
PATH_X, PATH_Y, PATH_BOTTOM, PATH_COS, PATH_SIN, PATH_SPEED, PATH_VALID, PATH_ARC = range(8)
PATH_FIELDS = 8
MARK_FIELDS = 3  # of Library.marks: the first three of a path

LIGHT_X, LIGHT_Y, LIGHT_COS, LIGHT_SIN = range(4)  # a stop point, and its lane's direction
DARK, RED, AMBER, GREEN = range(4)
REMOVE, STOP, IGNORE = range(3)
NEVER = -1  # in place of a tick

SEGMENT_LENGTH = 10.0  # metres: the longest observed segment
# An observed lane is tagged with its speed limit, and any other line with its MapKind, negated.


class Library(NamedTuple):
    """The scenes, end to end. It changes only when scenes are swapped."""

    log: Array  # float32: from FIRST_LOG on, [T, MOVING, A]
    paths: Array  # float32 [PATH_FIELDS, ..]: from FIRST_PATH on, ticks 0 to LAST_TICK
    marks: Array  # float32, in blocks: from FIRST_MARK on, points some way apart along a path
    lights: Array  # float32 [4, ..]
    phases: Array  # uint8: from FIRST_PHASE on, [T, lights]


class Layout(NamedTuple):
    """int64 tables that say where everything is."""

    worlds: Array
    rows: Array
    followers: Array


class Traffic(NamedTuple):
    """Where everyone is now. The last axis of each is named."""

    tick: Array  # int32 [world]
    start_tick: Array  # int32 [world]: where its next reset puts it
    bodies: Array  # float32 [BODY_FIELDS, slot]
    replayed: Array  # int32 [slot]: 1 or 0
    arc: Array  # float32 [follower]: metres along its path
    pace: Array  # float32 [follower]: m/s
    trail: Array  # float32: from FIRST_TRAIL on, the world's past in the form of its log; or empty


class State(NamedTuple):
    """Each [row]."""

    x: Array  # as last driven; a body that has left is ABSENT
    speed: Array  # m/s along the heading; negative in reverse
    goal_x: Array
    goal_y: Array
    progress: Array  # the reward's potential when the step began
    active: Array
    waits: Array  # it began at its goal, which therefore counts only when the scene ends
    last_tick: Array
    goal_tick: Array  # the first, or NEVER
    collision_tick: Array
    offroad_tick: Array
    red_light_tick: Array
    bad_action_tick: Array
    hit_agent: Array  # in the first collision: an index into the scene's agents
    hit_edge: Array  # in the first off-road contact: an index into the scene's map
    error_sum: Array  # metres from its own log, over `error_ticks`
    error_ticks: Array
    partner_reach: Array  # metres to search first. A hint for speed, which changes no result
    road_reach: Array


class Feedback(NamedTuple):
    """What one step gives each row, [N]."""

    reward: Array
    terminated: Array
    truncated: Array
    active: Array
    collision: Array
    offroad: Array
    red_light: Array


class Sensors(NamedTuple):
    """The observation settings, and room to work in for each of L threads."""

    radius: float
    ray_range: float
    step_seconds: float
    accelerations: Array  # float32: of the manoeuvres whose conflicts are observed
    moments: Array  # float32: seconds ahead
    ray_direction: Array  # float32 [2, R]: cosine and sine in the agent's frame
    ray_hits: Array  # float32 [L, 3, R]: distance to an edge, to an agent, and its closing speed
    wall_hits: Array  # float32 [L, R vectors]: one over the distance to an edge, by a vector's lane
    lists: Array  # int32 [L, 3, room]: the candidates for the nearest
    chosen: Array  # int32 [L, 3, K]: for partners, road and lights, each filled slot's item
    found: Array  # int32 [L, 3]: how many those are


class Seen(NamedTuple):
    """The arrays behind an `Observation`."""

    ego: Array
    partners: Array
    partner_mask: Array
    road: Array
    road_mask: Array
    lights: Array
    light_mask: Array
    rays: Array
    ray_mask: Array
    conflicts: Array
