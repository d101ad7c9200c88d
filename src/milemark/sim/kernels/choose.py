"""Finding each row's nearest partners, road segments and lights, for thread `t`.

The search starts at the reach that sufficed in the last step, and widens until it has enough.
"""

from milemark.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry import segments as segment
from milemark.geometry.grid import Grid, row_segments, window
from milemark.geometry.jit import HALF, ONE, TWO, ZERO, f32, natural, shared
from milemark.geometry.simd import Pack, load, most, store, width
from milemark.sim import tables
from milemark.sim.kernels.frames import place_of, to_frame
from milemark.sim.kernels.nearest import (
    BEYOND,
    ITEMS,
    admit,
    distance_of,
    in_order,
    is_full,
    keep_nearest,
    key_of,
)
from milemark.sim.tables import Layout, Library, Sensors, State, Traffic

PARTNERS, ROAD, LIGHTS = range(3)  # groups of Sensors.chosen and Sensors.found
MARGIN = f32(0.02)  # metres, for rounding


@shared
def choose_partners(
    ramp: Pack,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    n: int,
    t: int,
    wanted: int,
) -> None:
    """By the distance between centres."""
    (w, a), bodies, lists, radius = (
        place_of(layout, n),
        traffic.bodies,
        sensors.lists,
        sensors.radius,
    )
    x, y, first = bodies[body.X, a], bodies[body.Y, a], layout.worlds[w, tables.FIRST_SLOT]
    reach, count, limit, searching = min(state.partner_reach[n], radius), 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        for b in range(first, first + layout.worlds[w, tables.SLOTS], width(ramp)):
            dx, dy = load(ramp, bodies, (body.X, b)) - x, load(ramp, bodies, (body.Y, b)) - y
            keys = key_of(dx * dx + dy * dy, radius)
            count = admit(lists, t, count, keys, ramp + b, (keys <= limit) & (ramp + b != a))
            if is_full(lists, count):
                count, limit = keep_nearest(ramp, lists, t, count, wanted, limit)
        searching, reach = count < wanted and reach < radius, radius
    count, limit = keep_nearest(ramp, lists, t, count, wanted, limit)
    state.partner_reach[n] = (
        distance_of(limit, radius) + (abs(state.speed[n]) + f32(10)) * sensors.step_seconds
    )
    in_order(ramp, lists, t, count, sensors.chosen, PARTNERS)
    sensors.found[t, PARTNERS] = count


@shared
def squared_distances(ramp: Pack, table: Array, s: int, x: float, y: float) -> Pack:
    """To the nearest point of each segment from `s` on."""
    dx, dy = load(ramp, table, (segment.MID_X, s)) - x, load(ramp, table, (segment.MID_Y, s)) - y
    ux, uy = load(ramp, table, (segment.DIR_X, s)), load(ramp, table, (segment.DIR_Y, s))
    beyond = most(abs(dx * ux + dy * uy) - load(ramp, table, (segment.HALF_SPAN, s)), ZERO)
    across = dy * ux - dx * uy
    return beyond * beyond + across * across


@shared
def choose_road(
    ramp: Pack,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    n: int,
    t: int,
    wanted: int,
) -> None:
    (w, a), lists, radius = place_of(layout, n), sensors.lists, sensors.radius
    x, y = traffic.bodies[body.X, a], traffic.bodies[body.Y, a]
    grid = natural(layout.worlds[w, tables.FIRST_GRID] + tables.ROAD)
    reach, count, limit, searching = min(state.road_reach[n], radius), 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        first_row, stop_row, first_column, stop_column = window(grids, grid, x, y, reach)
        for row in range(first_row, stop_row):
            first, stop = row_segments(grids, grid, row, first_column, stop_column)
            for s in range(first, stop, width(ramp)):
                keys = key_of(squared_distances(ramp, grids.segments, s, x, y), radius)
                count = admit(lists, t, count, keys, ramp + s, (keys <= limit) & (ramp + s < stop))
                if is_full(lists, count):
                    count, limit = keep_nearest(ramp, lists, t, count, wanted, limit)
        searching, reach = count < wanted and reach < radius, min(TWO * reach, radius)
    count, limit = keep_nearest(ramp, lists, t, count, wanted, limit)
    state.road_reach[n] = (
        distance_of(limit, radius) + (abs(state.speed[n]) + ONE) * sensors.step_seconds + MARGIN
    )
    for slot in range(0, count, width(ramp)):
        store(sensors.chosen, (t, ROAD, slot), load(ramp, lists, (t, ITEMS, slot)))
    sensors.found[t, ROAD] = count


@shared
def choose_lights(
    library: Library,
    layout: Layout,
    traffic: Traffic,
    sensors: Sensors,
    n: int,
    t: int,
    wanted: int,
) -> None:
    """Those that are lit, ahead, and for traffic going within 60 degrees of the agent's way."""
    (w, a), bodies, lights, radius = (
        place_of(layout, n),
        traffic.bodies,
        library.lights,
        sensors.radius,
    )
    first, total = layout.worlds[w, tables.FIRST_LIGHT], layout.worlds[w, tables.LIGHTS]
    now = layout.worlds[w, tables.FIRST_PHASE] + traffic.tick[w] * total
    count, limit = 0, key_of(radius * radius, radius)
    for light in range(total):
        i = natural(first + light)
        dx, dy = (
            lights[tables.LIGHT_X, i] - bodies[body.X, a],
            lights[tables.LIGHT_Y, i] - bodies[body.Y, a],
        )
        way, _ = to_frame(bodies, a, lights[tables.LIGHT_COS, i], lights[tables.LIGHT_SIN, i])
        if (
            way > HALF
            and to_frame(bodies, a, dx, dy)[0] > ZERO
            and library.phases[now + light] != tables.DARK
        ):
            key = key_of(dx * dx + dy * dy, radius)
            count = admit(sensors.lists, t, count, key, light, key <= limit)
            count, limit = keep_nearest(0, sensors.lists, t, count, wanted, limit)
    in_order(0, sensors.lists, t, count, sensors.chosen, LIGHTS)
    sensors.found[t, LIGHTS] = count
