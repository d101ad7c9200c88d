"""Choosing exactly the K nearest of some candidates, a pack at a time.

A thread keeps its candidates in `lists` [threads, 3, room], as keys and items. A key is a squared
distance as an integer. Of equal keys the earlier item wins.
"""

import math

from milemark.arrays import Array
from milemark.geometry.jit import HALF, TWO, f32, i32, natural, shared
from milemark.geometry.simd import (
    WIDTH,
    Pack,
    count_of,
    least,
    least_of,
    load,
    most,
    most_of,
    pick,
    spread,
    store,
    store_where,
    truncate,
    width,
)

KEYS, ITEMS, PLACES = range(3)
AT_RADIUS = f32(2**29)  # the key of something at the sensors' radius
BEYOND, NOUGHT = i32(2**30), i32(0)
SPARE_ROOM = 256  # in the lists, beyond K


@shared
def key_of(squared: Pack, radius: float) -> Pack:
    return truncate(least(squared * (AT_RADIUS / (radius * radius)), TWO * AT_RADIUS))


@shared
def distance_of(key: int, radius: float) -> float:
    return f32(math.sqrt(f32(key) / AT_RADIUS)) * radius


@shared
def admit(lists: Array, t: int, count: int, keys: Pack, items: Pack, wanted: Pack) -> int:
    """Add the `wanted` ones of a pack of candidates. Returns the new count."""
    store_where(lists, (t, KEYS, count), keys, wanted)
    store_where(lists, (t, ITEMS, count), items, wanted)
    return count + count_of(wanted)


@shared
def is_full(lists: Array, count: int) -> bool:
    return count + 2 * WIDTH > lists.shape[2]


@shared
def _probe(ramp: Pack, lists: Array, t: int, count: int, probe: int) -> tuple[int, int, int]:
    """How many keys are up to `probe`, the largest of those, and the smallest of the others."""
    under, largest, smallest = 0, spread(ramp, NOUGHT), spread(ramp, BEYOND)
    for i in range(0, count, width(ramp)):
        keys = load(ramp, lists, (t, KEYS, i))
        within = keys <= probe
        under += count_of(within)
        largest, smallest = (
            most(largest, pick(within, keys, NOUGHT)),
            least(smallest, pick(within, BEYOND, keys)),
        )
    return under, most_of(largest), least_of(smallest)


@shared
def _tighten(ramp: Pack, lists: Array, t: int, count: int, wanted: int, limit: int) -> int:
    """Lower a limit that all keys are up to, until at most `wanted` are."""
    store(lists, (t, KEYS, count), spread(ramp, BEYOND))
    # Close in on the wanted-th key: `below` keys are under `low`, and `upto` are up to `limit`.
    low, below, upto = NOUGHT, 0, count
    while upto > wanted and low < limit:
        share = (f32(wanted - below) + HALF) / f32(upto - below + 1)
        under, largest, smallest = _probe(
            ramp, lists, t, count, min(low + int(f32(limit - low) * share), limit - 1)
        )
        enough = under >= wanted
        limit, upto = pick(enough, largest, limit), pick(enough, under, upto)
        low, below = pick(enough, low, smallest), pick(enough, below, under)
    last = count
    while upto > wanted:  # a tie for the last place
        last -= 1
        if lists[t, KEYS, last] == limit:
            lists[t, KEYS, last], upto = BEYOND, upto - 1
    return limit


@shared
def keep_nearest(
    ramp: Pack, lists: Array, t: int, count: int, wanted: int, limit: int
) -> tuple[int, int]:
    """Cut a list of keys up to `limit` down to `wanted`. Returns the new count and limit."""
    limit, kept = _tighten(ramp, lists, t, count, wanted, limit), 0
    for i in range(0, count, width(ramp)):
        keys = load(ramp, lists, (t, KEYS, i))
        kept = admit(lists, t, kept, keys, load(ramp, lists, (t, ITEMS, i)), keys <= limit)
    return kept, limit


@shared
def take_nearest(
    ramp: Pack, lists: Array, t: int, count: int, wanted: int, limit: int, chosen: Array
) -> int:
    """Write the items that `keep_nearest` would keep into `chosen`. Returns the new limit."""
    limit, kept = _tighten(ramp, lists, t, count, wanted, limit), 0
    for i in range(0, count, width(ramp)):
        near = load(ramp, lists, (t, KEYS, i)) <= limit
        store_where(chosen, (kept,), load(ramp, lists, (t, ITEMS, i)), near)
        kept += count_of(near)
    return limit


@shared
def in_order(ramp: Pack, lists: Array, t: int, count: int, chosen: Array) -> None:
    """Write the items into `chosen`, nearest first. Each one's place is the number before it."""
    for first in range(0, count, width(ramp)):
        keys, places = load(ramp, lists, (t, KEYS, first)), spread(ramp, NOUGHT)
        for other in range(count):
            before = lists[t, KEYS, natural(other)] < pick(ramp + first > other, keys + 1, keys)
            places = pick(before, places + 1, places)
        store(lists, (t, PLACES, first), places)
    for i in range(count):
        chosen[natural(lists[t, PLACES, natural(i)])] = lists[t, ITEMS, natural(i)]
