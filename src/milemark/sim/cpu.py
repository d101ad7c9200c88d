"""The CPU launcher. Worlds are independent, so each thread takes a run of them through a step."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from milemark.arrays import Array
from milemark.geometry.grid import Grid
from milemark.geometry.jit import kernel
from milemark.sim.controllers import expert_action, pursuit_action
from milemark.sim.dynamics import move
from milemark.sim.observe import observe_ego, observe_partners, observe_road
from milemark.sim.rays import observe_rays
from milemark.sim.tables import STOP_PEER, Feedback, Seen, Sensors, State, Traffic
from milemark.sim.task import begin_step, find_contacts, settle

MIN_ROWS_PER_THREAD = 64  # below this, waking a thread costs more than it saves


@kernel
def advance(
    first: int,
    stop: int,
    traffic: Traffic,
    edges: Grid,
    state: State,
    feedback: Feedback,
    actions: Array,
    repeat: int,
    on_contact: int,
) -> None:
    while first < stop:
        world = range(first, traffic.rows[first, STOP_PEER])
        for n in world:
            begin_step(traffic, state, feedback, n)
        for tick in range(repeat):
            for n in world:
                if state.active[n]:
                    move(traffic, state, n, actions[n, 0], actions[n, 1])
            for n in world:
                if state.active[n]:
                    find_contacts(traffic, edges, state, n)
            for n in world:
                if state.active[n]:
                    settle(traffic, state, feedback, n, on_contact, tick == repeat - 1)
        first = world.stop


@kernel
def observe(
    first: int,
    stop: int,
    traffic: Traffic,
    road: Grid,
    walls: Grid,
    state: State,
    sensors: Sensors,
    seen: Seen,
) -> None:
    """`seen` comes in zeroed."""
    for n in range(first, stop):
        if state.active[n]:
            observe_ego(traffic, state, seen, n)
            if seen.partners.shape[1]:
                observe_partners(traffic, state, sensors, seen, n)
            if seen.road.shape[1]:
                observe_road(traffic, road, sensors, seen, n)
            if seen.rays.shape[1]:
                observe_rays(traffic, walls, state, sensors, seen, n)


@kernel
def expert(
    first: int, stop: int, traffic: Traffic, state: State, actions: Array, repeat: int
) -> None:
    for n in range(first, stop):
        if state.active[n]:
            actions[n, 0], actions[n, 1] = expert_action(traffic, state, n, repeat)


@kernel
def pursuit(first: int, stop: int, traffic: Traffic, state: State, actions: Array) -> None:
    for n in range(first, stop):
        if state.active[n]:
            actions[n, 0], actions[n, 1] = pursuit_action(traffic, state, n)


class Launcher:
    """Runs a kernel over all rows, cut at the borders of worlds into a run per thread."""

    def __init__(self, first_row: Array, threads: int) -> None:
        rows = int(first_row[-1])
        threads = max(1, min(threads, rows // MIN_ROWS_PER_THREAD))
        cuts = first_row[np.searchsorted(first_row, np.linspace(0, rows, threads + 1))]
        self._runs = list(pairwise(cuts.tolist()))
        self._pool = ThreadPoolExecutor(max(1, threads - 1))

    def __call__(self, function: Callable[..., None], *arguments: object) -> None:
        others = [self._pool.submit(function, *run, *arguments) for run in self._runs[1:]]
        function(*self._runs[0], *arguments)
        for other in others:
            other.result()
