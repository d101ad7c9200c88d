"""The CPU kernels. Worlds are independent, so one thread takes a world through a whole step."""

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, kernel, nonnegative
from milemark.jit.simd import full_iota
from milemark.sim import crew
from milemark.sim.backend import Arguments, Stepping
from milemark.sim.kernels import phases
from milemark.sim.kernels.conflicts import observe_conflicts
from milemark.sim.kernels.controllers import control
from milemark.sim.kernels.task import is_running, rewind
from milemark.sim.kernels.traffic import record, replay
from milemark.sim.tables import Feedback, Layout, Library, Seen, State, Traffic

ALL_SLOTS = 1 << 20


@device_function
def _advance(arguments: Arguments, feedback: Feedback, stepping: Stepping, w: int) -> None:
    library, grids, layout, traffic, state, _ = arguments
    actions, resets, ticks, on_contact, restart = stepping
    iota = full_iota()
    phases.begin_all(layout, state, feedback, w, 0, 1)
    for tick in range(ticks):
        if is_running(layout, state, w):
            phases.pace_all(library, layout, traffic, w, 0, 1)
            traffic.tick[w] += 1
            replay(iota, library, layout, traffic, w, 0, 1)
            phases.move_all(iota, library, layout, traffic, state, actions, w, 0, 1)
            record(iota, layout, traffic, w, 0, 1)
            phases.judge_all(iota, library, grids, layout, traffic, state, feedback, w, 0, 1)
            last = tick == ticks - 1
            phases.settle_all(library, layout, traffic, state, feedback, on_contact, last, w, 0, 1)
    if resets[w] or (restart and not is_running(layout, state, w)):
        rewind(layout, traffic, w)
        replay(iota, library, layout, traffic, w, 0, 1)
        phases.follow_all(library, layout, traffic, w, 0, 1)
        phases.start_all(library, layout, traffic, state, w, 0, 1)


@device_function
def _observe(arguments: Arguments, seen: Seen, feedback: Feedback, w: int, t: int) -> None:
    library, grids, layout, traffic, state, sensors = arguments
    iota = full_iota()
    for row in phases.rows_of(layout, w, 0, 1):
        n = nonnegative(row)
        feedback.active[n] = state.active[n]
        phases.look_around(iota, library, grids, layout, traffic, state, sensors, seen, n, t)
        phases.fill_slots(
            iota, library, grids, layout, traffic, state, sensors, seen, n, t, 0, ALL_SLOTS
        )
        for slot in range(seen.conflicts.shape[1]):
            observe_conflicts(iota, sensors, seen, n, t, nonnegative(slot))


@kernel
def step(
    t: int, job: crew.Job, arguments: Arguments, seen: Seen, feedback: Feedback, stepping: Stepping
) -> None:
    w, finished = crew.first_world(job, t), 0
    while w != crew.NO_WORLD:
        _advance(arguments, feedback, stepping, nonnegative(w))
        _observe(arguments, seen, feedback, nonnegative(w), nonnegative(t))
        w, finished = crew.next_world(job, t), finished + 1
    crew.hand_in(job, t, finished)


@kernel
def steer(
    library: Library,
    layout: Layout,
    traffic: Traffic,
    state: State,
    plans: Array,
    actions: Array,
    kind: int,
    repeat: int,
) -> None:
    for n in range(len(actions)):
        control(library, layout, traffic, state, plans, actions, kind, repeat, n)
