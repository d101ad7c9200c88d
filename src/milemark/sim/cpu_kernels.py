"""The CPU kernels. Worlds are independent, so one thread takes a world through a whole step."""

from milemark.arrays import Array
from milemark.geometry.jit import kernel, natural, shared
from milemark.geometry.simd import full_ramp
from milemark.sim import crew
from milemark.sim.backend import Arguments, Stepping
from milemark.sim.kernels import phases
from milemark.sim.kernels.conflicts import observe_conflicts
from milemark.sim.kernels.controllers import control
from milemark.sim.kernels.task import is_running, rewind
from milemark.sim.kernels.traffic import record, replay
from milemark.sim.tables import Feedback, Layout, Library, Seen, State, Traffic

ALL_SLOTS = 1 << 20


@shared
def _advance(arguments: Arguments, feedback: Feedback, stepping: Stepping, w: int) -> None:
    library, grids, layout, traffic, state, _ = arguments
    actions, resets, ticks, on_contact, restart = stepping
    ramp = full_ramp()
    phases.begin_all(layout, state, feedback, w, 0, 1)
    for tick in range(ticks):
        if is_running(layout, state, w):
            phases.pace_all(library, layout, traffic, w, 0, 1)
            traffic.tick[w] += 1
            replay(ramp, library, layout, traffic, w, 0, 1)
            phases.move_all(ramp, library, layout, traffic, state, actions, w, 0, 1)
            record(ramp, layout, traffic, w, 0, 1)
            phases.judge_all(ramp, library, grids, layout, traffic, state, feedback, w, 0, 1)
            last = tick == ticks - 1
            phases.settle_all(library, layout, traffic, state, feedback, on_contact, last, w, 0, 1)
    if resets[w] or (restart and not is_running(layout, state, w)):
        rewind(layout, traffic, w)
        replay(ramp, library, layout, traffic, w, 0, 1)
        phases.follow_all(library, layout, traffic, w, 0, 1)
        phases.start_all(library, layout, traffic, state, w, 0, 1)


@shared
def _observe(arguments: Arguments, seen: Seen, feedback: Feedback, w: int, t: int) -> None:
    library, grids, layout, traffic, state, sensors = arguments
    ramp = full_ramp()
    for row in phases.rows_of(layout, w, 0, 1):
        n = natural(row)
        feedback.active[n] = state.active[n]
        phases.look_around(ramp, library, grids, layout, traffic, state, sensors, seen, n, t)
        phases.fill_slots(
            ramp, library, grids, layout, traffic, state, sensors, seen, n, t, 0, ALL_SLOTS
        )
        for slot in range(seen.conflicts.shape[1]):
            observe_conflicts(ramp, sensors, seen, n, t, natural(slot))


@kernel
def step(
    t: int, job: crew.Job, arguments: Arguments, seen: Seen, feedback: Feedback, stepping: Stepping
) -> None:
    w, finished = crew.first_world(job, t), 0
    while w != crew.NO_WORLD:
        _advance(arguments, feedback, stepping, natural(w))
        _observe(arguments, seen, feedback, natural(w), natural(t))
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
