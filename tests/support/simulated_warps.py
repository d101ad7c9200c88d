"""Importing this gives Numba's CUDA simulator the `syncwarp` that it lacks."""

import threading

from numba.cuda.simulator.kernelapi import FakeCUDAModule

from milemark.sim.backends.warps import WARP

PATIENCE = 120  # seconds, after which a thread that never came fails the launch
_lock = threading.Lock()


def syncwarp(cuda, mask):
    """Wait for exactly the threads of this warp that the mask names."""
    warp, lane = divmod(cuda.threadIdx.x, WARP)
    assert mask >> lane & 1, "a thread must be in its own mask"
    assert mask >> WARP == 0, "a mask must lie within a warp"
    with _lock:
        barriers = vars(cuda).setdefault("barriers", {})
        key = (cuda.blockIdx.x, warp, mask)
        barrier = barriers.setdefault(key, threading.Barrier(int(mask).bit_count()))
    barrier.wait(PATIENCE)


FakeCUDAModule.syncwarp = syncwarp
