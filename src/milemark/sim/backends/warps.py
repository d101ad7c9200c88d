"""How the work of a CUDA step is spread over warps.

A world is stepped by a team of threads, which lies within one warp. Most worlds of a training have
one actor, and would leave a warp of their own nearly idle, so several small ones share one.
"""

from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, nonnegative
from milemark.jit.teams import WarpTeam
from milemark.sim.memory.buffers import CUDA_IS_SIMULATED, Buffer

WARP, SMALL_TEAM = (16, 2) if CUDA_IS_SIMULATED else (32, 8)  # threads; each a power of two
BLOCK_WARPS = 1 if CUDA_IS_SIMULATED else 2
BLOCK_THREADS = BLOCK_WARPS * WARP


class Teams(NamedTuple):
    worlds: Array  # int32: in the order of their threads
    large: int  # the first so many have a warp each, and the others a small team


def teams_of(first_actor: Array, device: torch.device) -> Teams:
    """Give a small team to each world whose actors can all have a thread of it.

    `first_actor` [W + 1] says where each world's actors begin.
    """
    is_small = np.diff(first_actor) <= SMALL_TEAM
    worlds = np.argsort(is_small, kind="stable").astype(np.int32)
    return Teams(Buffer.of(worlds, device).view, int((~is_small).sum()))


def thread_count(teams: Teams) -> int:
    return teams.large * WARP + (len(teams.worlds) - teams.large) * SMALL_TEAM


@device_function
def team_of(thread: int, size: int) -> tuple[int, WarpTeam]:
    """Return a thread's team and its number, where each so many threads in a row make one."""
    place = thread & (size - 1)
    first_lane = (thread & (WARP - 1)) - place
    return nonnegative(thread) // size, WarpTeam(place, size, 1, ((1 << size) - 1) << first_lane)


@device_function
def world_team_of(teams: Teams, thread: int) -> tuple[int, WarpTeam]:
    """Return the place of a thread's world in `teams.worlds`, and the team that steps it."""
    beyond_large = thread - teams.large * WARP
    if beyond_large < 0:
        return team_of(thread, WARP)
    number, team = team_of(beyond_large, SMALL_TEAM)
    return nonnegative(teams.large + number), team
