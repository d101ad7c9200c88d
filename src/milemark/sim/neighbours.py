"""Kernel pieces for going through the other bodies of a row's world, and keeping the nearest."""

from milemark.arrays import Array
from milemark.geometry.bodies import AGENT, COS, SIN
from milemark.geometry.jit import shared
from milemark.sim.tables import FIRST_PEER, FIRST_SLOT, FIRST_TICK, STOP_PEER, State, Traffic


@shared
def candidates(traffic: Traffic, state: State, n: int, logged: int) -> tuple[int, int]:
    """The first and stop body of the world's driven agents (`logged` 0) or of its log now (1)."""
    tick = traffic.rows[n, FIRST_TICK] + state.tick[n]
    first = traffic.tick_start[tick] if logged else traffic.rows[n, FIRST_PEER]
    stop = traffic.tick_start[tick + 1] if logged else traffic.rows[n, STOP_PEER]
    return first, stop


@shared
def is_other(traffic: Traffic, state: State, n: int, body: int) -> bool:
    """Whether a candidate is really there: not the row itself, gone, or a driven agent's log."""
    if body < len(traffic.rows):
        there = (body != n) & state.present[body]
    else:
        there = not traffic.driven[traffic.rows[n, FIRST_SLOT] + int(traffic.bodies[body, AGENT])]
    return there


@shared
def to_frame(bodies: Array, n: int, x: float, y: float) -> tuple[float, float]:
    """A world vector as forward and left of body `n`."""
    cos, sin = bodies[n, COS], bodies[n, SIN]
    return x * cos + y * sin, y * cos - x * sin


@shared
def keep_nearest(
    items: Array, distances: Array, n: int, count: int, room: int, item: int, distance: float
) -> int:
    """Insert into row `n` of a sorted list that holds `count` of `room`. Returns the new count."""
    if count < room or distance < distances[n, room - 1]:
        count = min(count + 1, room)
        slot = count - 1
        while slot > 0 and distances[n, slot - 1] > distance:
            items[n, slot], distances[n, slot] = items[n, slot - 1], distances[n, slot - 1]
            slot -= 1
        items[n, slot], distances[n, slot] = item, distance
    return count
