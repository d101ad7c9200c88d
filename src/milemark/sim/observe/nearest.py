"""Choosing exactly the K nearest of some candidates, a vector at a time.

A thread keeps its candidates in `lists` [threads, 3, room], as keys and items. A key is a squared
distance as an integer. Of equal keys the earlier item wins.
"""

import math

from milemark.base.arrays import Array
from milemark.jit.compiler import HALF, TWO, device_function, f32, i32, nonnegative
from milemark.jit.simd import (
    WIDTH,
    Vec,
    broadcast,
    count_of,
    load,
    max_of,
    maximum,
    min_of,
    minimum,
    store,
    store_where,
    truncate,
    where,
    width,
)

KEYS, ITEMS, PLACES = range(3)
AT_RADIUS = f32(2**29)  # the key of something at the sensors' radius
BEYOND, NOUGHT = i32(2**30), i32(0)
SPARE_ROOM = 256  # in the lists, beyond K


@device_function
def key_of(squared: Vec, radius: float) -> Vec:
    return truncate(minimum(squared * (AT_RADIUS / (radius * radius)), TWO * AT_RADIUS))


@device_function
def distance_of(key: int, radius: float) -> float:
    return f32(math.sqrt(f32(key) / AT_RADIUS)) * radius


@device_function
def admit(lists: Array, t: int, count: int, keys: Vec, items: Vec, wanted: Vec) -> int:
    """Add the `wanted` ones of a vector of candidates. Returns the new count."""
    store_where(lists, (t, KEYS, count), keys, wanted)
    store_where(lists, (t, ITEMS, count), items, wanted)
    return count + count_of(wanted)


@device_function
def is_full(lists: Array, count: int) -> bool:
    return count + 2 * WIDTH > lists.shape[2]


@device_function
def _probe(lane_ids: Vec, lists: Array, t: int, count: int, probe: int) -> tuple[int, int, int]:
    """Return how many keys are up to `probe`, the largest of those, and the least of the rest."""
    under, largest, smallest = 0, broadcast(lane_ids, NOUGHT), broadcast(lane_ids, BEYOND)
    for i in range(0, count, width(lane_ids)):
        keys = load(lane_ids, lists, (t, KEYS, i))
        within = keys <= probe
        under += count_of(within)
        largest = maximum(largest, where(within, keys, NOUGHT))
        smallest = minimum(smallest, where(within, BEYOND, keys))
    return under, max_of(largest), min_of(smallest)


@device_function
def _tighten(lane_ids: Vec, lists: Array, t: int, count: int, wanted: int, limit: int) -> int:
    """Lower a limit that all keys are up to, until at most `wanted` are."""
    store(lists, (t, KEYS, count), broadcast(lane_ids, BEYOND))
    # Close in on the wanted-th key: `below` keys are under `low`, and `upto` are up to `limit`.
    low, below, upto = NOUGHT, 0, count
    while upto > wanted and low < limit:
        share = (f32(wanted - below) + HALF) / f32(upto - below + 1)
        probe = min(low + int(f32(limit - low) * share), limit - 1)
        under, largest, smallest = _probe(lane_ids, lists, t, count, probe)
        enough = under >= wanted
        limit, upto = where(enough, largest, limit), where(enough, under, upto)
        low, below = where(enough, low, smallest), where(enough, below, under)
    last = count
    while upto > wanted:  # a tie for the last place
        last -= 1
        if lists[t, KEYS, last] == limit:
            lists[t, KEYS, last] = BEYOND
            upto -= 1
    return limit


@device_function
def keep_nearest(
    lane_ids: Vec, lists: Array, t: int, count: int, wanted: int, limit: int
) -> tuple[int, int]:
    """Cut a list of keys up to `limit` down to `wanted`. Returns the new count and limit."""
    limit = _tighten(lane_ids, lists, t, count, wanted, limit)
    kept = 0
    for i in range(0, count, width(lane_ids)):
        keys = load(lane_ids, lists, (t, KEYS, i))
        kept = admit(lists, t, kept, keys, load(lane_ids, lists, (t, ITEMS, i)), keys <= limit)
    return kept, limit


@device_function
def take_nearest(
    lane_ids: Vec, lists: Array, t: int, count: int, wanted: int, limit: int, chosen: Array
) -> int:
    """Write the items that `keep_nearest` would keep into `chosen`. Returns the new limit."""
    limit = _tighten(lane_ids, lists, t, count, wanted, limit)
    kept = 0
    for i in range(0, count, width(lane_ids)):
        near = load(lane_ids, lists, (t, KEYS, i)) <= limit
        store_where(chosen, (kept,), load(lane_ids, lists, (t, ITEMS, i)), near)
        kept += count_of(near)
    return limit


@device_function
def in_order(lane_ids: Vec, lists: Array, t: int, count: int, chosen: Array) -> None:
    """Write the items into `chosen`, nearest first. Each one's place is the number before it."""
    for first in range(0, count, width(lane_ids)):
        keys, places = load(lane_ids, lists, (t, KEYS, first)), broadcast(lane_ids, NOUGHT)
        for other in range(count):
            bound = where(lane_ids + first > other, keys + 1, keys)
            before = lists[t, KEYS, nonnegative(other)] < bound
            places = where(before, places + 1, places)
        store(lists, (t, PLACES, first), places)
    for i in range(count):
        chosen[nonnegative(lists[t, PLACES, nonnegative(i)])] = lists[t, ITEMS, nonnegative(i)]
