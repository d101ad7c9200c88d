"""How the worlds of a CUDA step are spread over warps.

A world is stepped by a *team* of threads, which lies within one warp. Most worlds of a training
have one actor, and would leave a warp of their own nearly idle, so several small ones share one.
"""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, nonnegative
from milemark.sim.memory.buffers import CUDA_IS_SIMULATED, Buffer
from milemark.sim.memory.pool import Layout
from milemark.sim.tick import Share

WARP, SMALL_TEAM = (4, 2) if CUDA_IS_SIMULATED else (32, 8)  # threads; each a power of two


class Teams(NamedTuple):
    worlds: Array  # int32: in the order of their threads
    large: int  # the first so many have a warp each, and the others a small team


def teams_of(layout: Layout) -> Teams:
    """Give a small team to each world whose actors can all have a thread of it."""
    is_small = np.diff(layout.first_actor) <= SMALL_TEAM
    worlds = np.argsort(is_small, kind="stable").astype(np.int32)
    return Teams(Buffer.of(worlds, layout.device).view, int((~is_small).sum()))


def thread_count(teams: Teams) -> int:
    return teams.large * WARP + (len(teams.worlds) - teams.large) * SMALL_TEAM


@device_function
def team_of(teams: Teams, thread: int) -> tuple[int, Share]:
    """Return the place of a thread's world in `teams.worlds`, and the thread's share of it."""
    beyond_large = thread - teams.large * WARP
    if beyond_large < 0:
        return nonnegative(thread) // WARP, (thread & (WARP - 1), WARP)
    place = teams.large + nonnegative(beyond_large) // SMALL_TEAM
    return nonnegative(place), (thread & (SMALL_TEAM - 1), SMALL_TEAM)


@device_function
def team_mask(thread: int, share: Share) -> int:
    """Return the bits of the lanes of a warp that make up a thread's team."""
    own_place, threads = share
    first_lane = (thread & (WARP - 1)) - own_place
    return ((1 << threads) - 1) << first_lane
