"""Bodies: a scene's agents at one instant, as a float32 table [BODY_FIELDS, A] for kernels."""

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import HALF, ZERO, device_function, f32
from milemark.jit.simd import Vec, load, padded, sqrt, store, where
from milemark.scene import AgentKind, Scene

# The fields that a log holds. BOTTOM is 0 throughout a scene without heights.
X, Y, BOTTOM, COS, SIN, VX, VY = range(7)
MOVING = 7
# The fields that never change.
HALF_LENGTH, HALF_WIDTH, RADIUS, IS_VEHICLE = range(7, 11)
FIXED = 4
# The pose a tick ago, and the move since: its vector, how far turning shifted a corner, and the
# radius around X and Y that holds all of it.
LAST_X, LAST_Y, LAST_COS, LAST_SIN, MOVE_X, MOVE_Y, SWING, REACH = range(11, 19)
# Running estimates from the past alone: m/s, m/s2 and rad/s.
SPEED, ACCELERATION, YAW_RATE = range(19, 22)
CURVATURE = 22  # 1/m, over the last few metres
RECENCY = 23  # 1 while it moves, fading while it stands; 0 if it has never been seen to move
REPLAYED = 24  # 1 where the body follows its log, else 0
HELD_BY = 25  # the slot, plus 1, of the car that an actor has long stood behind; else 0
AGE = 26  # ticks since it appeared; while it is absent, minus the ticks since it was there
STOOD = 27  # seconds for which it has been seen to stand
BODY_FIELDS = 28

ABSENT = np.float32(1e9)  # as X: so far off that every search for neighbours passes it by
MAX_MOVE = f32(10.0)  # metres in a tick. More is a jump in the log, or an appearance, and no drive


def moving_fields(scene: Scene) -> Array:
    """Return the log as [T, MOVING, A in whole vectors]. Those who fill the last are absent."""
    agents = scene.agents
    x, y, z = agents.position.T
    table = np.zeros((scene.steps, MOVING, padded(len(agents))), np.float32)
    table[:, X] = ABSENT
    real = table[..., : len(agents)]
    real[:, X] = np.where(agents.valid.T, x, ABSENT)
    real[:, Y] = y
    real[:, BOTTOM] = (z - agents.size[:, 2] / 2) * (agents.valid.T & scene.has_heights)
    real[:, COS] = np.cos(agents.heading.T)
    real[:, SIN] = np.sin(agents.heading.T)
    real[:, VX], real[:, VY] = agents.velocity.T
    return table


def blank_bodies(scene: Scene) -> Array:
    """Return absent bodies [BODY_FIELDS, A in whole vectors], with their fixed fields filled in."""
    agents = scene.agents
    table = np.zeros((BODY_FIELDS, padded(len(agents))), np.float32)
    table[X] = ABSENT
    table[HALF_LENGTH : HALF_WIDTH + 1, : len(agents)] = agents.size.T[:2] / 2
    table[IS_VEHICLE, : len(agents)] = agents.kind == AgentKind.VEHICLE
    table[RADIUS] = np.hypot(table[HALF_LENGTH], table[HALF_WIDTH])
    return table


@device_function
def remember_poses(lane_ids: Vec, bodies: Array, b: int) -> None:
    """Keep the poses of one vector of bodies, starting at slot `b`, before they move."""
    store(bodies, (LAST_X, b), load(lane_ids, bodies, (X, b)))
    store(bodies, (LAST_Y, b), load(lane_ids, bodies, (Y, b)))
    store(bodies, (LAST_COS, b), load(lane_ids, bodies, (COS, b)))
    store(bodies, (LAST_SIN, b), load(lane_ids, bodies, (SIN, b)))


@device_function
def measure_moves(lane_ids: Vec, bodies: Array, b: int) -> tuple[Vec, Vec]:
    """Work out how one vector of bodies has moved since `remember_poses`.

    Returns whether each was there and moved without a jump, and the sine of its turn.
    """
    dx = load(lane_ids, bodies, (X, b)) - load(lane_ids, bodies, (LAST_X, b))
    dy = load(lane_ids, bodies, (Y, b)) - load(lane_ids, bodies, (LAST_Y, b))
    distance = sqrt(dx * dx + dy * dy)
    continuous = (distance < MAX_MOVE) & (load(lane_ids, bodies, (X, b)) < HALF * ABSENT)
    leftward = load(lane_ids, bodies, (SIN, b)) * load(lane_ids, bodies, (LAST_COS, b))
    rightward = load(lane_ids, bodies, (COS, b)) * load(lane_ids, bodies, (LAST_SIN, b))
    turn = where(continuous, leftward - rightward, ZERO)
    radius = load(lane_ids, bodies, (RADIUS, b))
    store(bodies, (MOVE_X, b), where(continuous, dx, ZERO))
    store(bodies, (MOVE_Y, b), where(continuous, dy, ZERO))
    store(bodies, (SWING, b), radius * abs(turn))
    store(bodies, (REACH, b), radius + where(continuous, distance, ZERO))
    return continuous, turn
