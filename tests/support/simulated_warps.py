"""Importing this gives Numba's CUDA simulator the operations on a warp's lanes that teams use."""

import threading

from milemark.jit import teams
from milemark.sim.backends.warps import WARP

PATIENCE = 120  # seconds, after which a thread that never came fails the launch
_lock = threading.Lock()
_barriers, _offered = {}, {}  # blocks run one after another, so these serve them all


def sync_lanes(mask):
    """Wait for exactly the threads of this warp that the mask names."""
    warp, lane = divmod(threading.current_thread().threadIdx.x, WARP)
    assert mask >> lane & 1, "a thread must be in its own mask"
    assert mask >> WARP == 0, "a mask must lie within a warp"
    with _lock:
        barrier = _barriers.setdefault((warp, mask), threading.Barrier(int(mask).bit_count()))
    barrier.wait(PATIENCE)


def swap_with_lane(mask, value, distance):
    thread = threading.current_thread().threadIdx.x
    assert mask >> (thread % WARP ^ distance) & 1, "the other lane must be in the mask"
    _offered[thread] = value
    sync_lanes(mask)
    theirs = _offered[thread ^ distance]
    sync_lanes(mask)
    return theirs


teams.sync_lanes, teams.swap_with_lane = sync_lanes, swap_with_lane
