"""The phases of a reset, a tick and an observation, over a share of one world or one row.

A launcher calls them in order. Thread `t` of `threads` takes its share of the items: the CPU gives
a world one thread, and CUDA a block of them with a barrier between phases.
"""

from milemark.base.arrays import Array
from milemark.geometry.grid import Grid
from milemark.jit.compiler import device_function, nonnegative
from milemark.jit.simd import Vec, load, width, zero_rows
from milemark.sim import tables
from milemark.sim.kernels import choose, observe
from milemark.sim.kernels.choose import LIGHTS, PARTNERS, ROAD
from milemark.sim.kernels.dynamics import move
from milemark.sim.kernels.frames import place_of
from milemark.sim.kernels.rays import observe_rays
from milemark.sim.kernels.task import begin_step, find_faults, settle, start_row
from milemark.sim.kernels.traffic import choose_pace, follow
from milemark.sim.tables import Feedback, Layout, Library, Seen, Sensors, State, Traffic


@device_function
def rows_of(layout: Layout, w: int, t: int, threads: int) -> range:
    return range(
        nonnegative(layout.worlds[w, tables.FIRST_ROW] + t),
        layout.worlds[w, tables.STOP_ROW],
        threads,
    )


@device_function
def followers_of(layout: Layout, w: int, t: int, threads: int) -> range:
    return range(
        layout.worlds[w, tables.FIRST_FOLLOWER] + t,
        layout.worlds[w, tables.STOP_FOLLOWER],
        threads,
    )


@device_function
def start_all(
    library: Library, layout: Layout, traffic: Traffic, state: State, w: int, t: int, threads: int
) -> None:
    for n in rows_of(layout, w, t, threads):
        start_row(library, layout, traffic, state, n)


@device_function
def begin_all(
    layout: Layout, state: State, feedback: Feedback, w: int, t: int, threads: int
) -> None:
    for n in rows_of(layout, w, t, threads):
        begin_step(state, feedback, n)


@device_function
def pace_all(
    library: Library, layout: Layout, traffic: Traffic, w: int, t: int, threads: int
) -> None:
    for f in followers_of(layout, w, t, threads):
        choose_pace(library, layout, traffic, f)


@device_function
def follow_all(
    library: Library, layout: Layout, traffic: Traffic, w: int, t: int, threads: int
) -> None:
    for f in followers_of(layout, w, t, threads):
        follow(library, layout, traffic, f)


@device_function
def move_all(
    iota: Vec,
    library: Library,
    layout: Layout,
    traffic: Traffic,
    state: State,
    actions: Array,
    w: int,
    t: int,
    threads: int,
) -> None:
    follow_all(library, layout, traffic, w, t, threads)
    for n in rows_of(layout, w, t, threads):
        if state.active[n]:
            move(iota, library, layout, traffic, state, actions, n)


@device_function
def judge_all(
    iota: Vec,
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    feedback: Feedback,
    w: int,
    t: int,
    threads: int,
) -> None:
    for n in rows_of(layout, w, t, threads):
        if state.active[n]:
            find_faults(iota, library, grids, layout, traffic, state, feedback, n)


@device_function
def settle_all(
    library: Library,
    layout: Layout,
    traffic: Traffic,
    state: State,
    feedback: Feedback,
    on_contact: int,
    last: bool,
    w: int,
    t: int,
    threads: int,
) -> None:
    for n in rows_of(layout, w, t, threads):
        if state.active[n]:
            settle(library, layout, traffic, state, feedback, n, on_contact, last)


@device_function
def look_around(
    iota: Vec,
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    seen: Seen,
    n: int,
    t: int,
) -> None:
    """The part of an observation that is done once for a row: the ego, and choosing the nearest."""
    for group in range(3):
        sensors.found[t, group] = 0
    if state.active[n]:
        observe.observe_ego(layout, traffic, state, seen, n)
        if seen.partners.shape[1]:
            choose.choose_partners(
                iota, layout, traffic, state, sensors, n, t, seen.partners.shape[1]
            )
        if seen.road.shape[1]:
            choose.choose_road(
                iota, grids, layout, traffic, state, sensors, n, t, seen.road.shape[1]
            )
        if seen.lights.shape[1]:
            choose.choose_lights(library, layout, traffic, sensors, n, t, seen.lights.shape[1])
    else:
        for column in range(seen.ego.shape[1]):
            seen.ego[n, column] = 0


@device_function
def fill_slots(
    iota: Vec,
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    seen: Seen,
    n: int,
    t: int,
    first: int,
    stop: int,
) -> None:
    """Slots `first` to `stop` of each list that has them."""
    w, a = place_of(layout, n)
    chosen, found, radius = sensors.chosen[t], sensors.found[t], sensors.radius
    bodies, tick = traffic.bodies, traffic.tick[w]
    me = observe.pose_of(bodies, a)

    out, mask = seen.partners, seen.partner_mask
    for slot in observe.filled_slots(iota, out, mask, n, found[PARTNERS], first, stop):
        other = nonnegative(chosen[PARTNERS, nonnegative(slot)])
        observe.write_partner(out, n, nonnegative(slot), me, bodies, other, radius)

    out, mask = seen.road, seen.road_mask
    road = observe.filled_slots(iota, out, mask, n, found[ROAD], first, stop)
    in_packs = road.stop - len(road) % width(iota)
    for slot in range(first, in_packs, width(iota)):
        spots = load(iota, chosen, (ROAD, slot))
        observe.write_segments(out, n, slot, me, grids.blocks, spots, radius)
    for slot in range(in_packs, road.stop):
        observe.write_segments(out, n, slot, me, grids.blocks, chosen[ROAD, slot], radius)

    out, mask = seen.lights, seen.light_mask
    for slot in observe.filled_slots(iota, out, mask, n, found[LIGHTS], first, stop):
        observe.write_light(
            out, n, slot, me, library, layout, w, tick, chosen[LIGHTS, slot], radius
        )

    stop = min(stop, seen.rays.shape[1])
    if state.active[n] and first < stop:
        observe_rays(iota, grids, layout, traffic, sensors, seen, n, t, first, stop)
    elif first < stop:
        zero_rows(iota, seen.rays, (n, first, stop))
        zero_rows(iota, seen.ray_mask, (n, first, stop))
