"""The flat arrays that kernels work on, and the names of their columns.

A *world* is one scene with some of its agents driven. A *row* is one driven agent. Worlds of the
same scene share its log and its grids. Rows of one world are adjacent.
"""

from typing import NamedTuple

from milemark.arrays import Array

# Columns of Traffic.rows. FIRST_PEER and STOP_PEER bound the rows of the row's world.
SCENE, FIRST_PEER, STOP_PEER, FIRST_SLOT, FIRST_TICK, LAST_TICK, FIRST_PATH, LAST_LOGGED = range(8)

# Columns of Traffic.path: a driven agent's own log, with gaps filled in and flagged.
PATH_X, PATH_Y, PATH_BOTTOM, PATH_COS, PATH_SIN, PATH_SPEED, PATH_VALID = range(7)

NEVER = -1  # in place of a tick
REMOVE, STOP, IGNORE = range(3)


class Traffic(NamedTuple):
    """Who is where. Only the first N bodies change."""

    bodies: Array  # float32 [N + logged states, BODY_COLUMNS]: the rows, then every scene's log
    tick_start: Array  # int32: from FIRST_TICK on, the offsets of a scene's steps in `bodies`
    driven: Array  # bool: from FIRST_SLOT on, whether the world drives each agent of its scene
    rows: Array  # int32 [N, 8]
    path: Array  # float32 [.., 7]: from FIRST_PATH on, ticks 0 to LAST_LOGGED


class State(NamedTuple):
    """Each [N]. A tick is a step of the scene's log."""

    tick: Array
    speed: Array  # m/s along the heading; negative in reverse
    active: Array  # still being driven
    present: Array  # can be seen and hit
    colliding: Array  # at some tick of the latest step
    offroad: Array
    collision_tick: Array  # the first, or NEVER
    offroad_tick: Array
    goal_tick: Array
    hit_agent: Array  # in the first collision: an index into the scene's agents
    hit_edge: Array  # in the first off-road contact: an index into the scene's map
    error_sum: Array  # metres from its own log, over `error_ticks`
    error_ticks: Array


class Feedback(NamedTuple):
    """What one step gives each row, [N]."""

    reward: Array
    terminated: Array
    truncated: Array


class Sensors(NamedTuple):
    """The observation settings, and room to work in."""

    radius: float
    ray_range: float
    ray_direction: Array  # float32 [2, R]: cosine and sine in the agent's frame
    ray_hits: Array  # float32 [N, 3, R]: distance to an edge, to an agent, and its closing speed
    nearest: Array  # int32 [N, K]: the candidates so far
    nearest_distance: Array  # float32 [N, K], squared


class Seen(NamedTuple):
    """The arrays behind an `Observation`."""

    ego: Array
    partners: Array
    partner_mask: Array
    road: Array
    road_mask: Array
    rays: Array
    ray_mask: Array
