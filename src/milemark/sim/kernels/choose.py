"""Finding each row's nearest partners, road segments and lights, for thread `t`.

The search starts at the reach that sufficed in the last step, and widens until it has enough.
"""

from milemark.geometry import bodies as body
from milemark.geometry.grid import FIELDS, Grid, row_segments, segments_from, window
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, load, maximum, spot, where, width
from milemark.sim import tables
from milemark.sim.kernels.frames import length, place_of, to_frame
from milemark.sim.kernels.nearest import (
    BEYOND,
    admit,
    distance_of,
    in_order,
    is_full,
    keep_nearest,
    key_of,
    take_nearest,
)
from milemark.sim.tables import Layout, Library, Sensors, State, Traffic

PARTNERS, ROAD, LIGHTS = range(3)  # groups of Sensors.chosen and Sensors.found
MARGIN = f32(0.02)  # metres, for rounding


@device_function
def choose_partners(
    iota: Vec,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    n: int,
    t: int,
    wanted: int,
) -> None:
    """By the distance between centres."""
    w, a = place_of(layout, n)
    bodies, lists, radius = traffic.bodies, sensors.lists, sensors.radius
    x, y, first = bodies[body.X, a], bodies[body.Y, a], layout.worlds[w, tables.FIRST_SLOT]
    reach, count, limit, searching = min(state.partner_reach[n], radius), 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        for b in range(first, first + layout.worlds[w, tables.SLOTS], width(iota)):
            dx, dy = load(iota, bodies, (body.X, b)) - x, load(iota, bodies, (body.Y, b)) - y
            keys = key_of(dx * dx + dy * dy, radius)
            count = admit(lists, t, count, keys, iota + b, (keys <= limit) & (iota + b != a))
            if is_full(lists, count):
                count, limit = keep_nearest(iota, lists, t, count, wanted, limit)
        searching, reach = count < wanted and reach < radius, radius
    if count > wanted + width(iota):  # a few too many are quicker to rank than to cut
        count, limit = keep_nearest(iota, lists, t, count, wanted, limit)
    in_order(iota, lists, t, count, sensors.chosen[t, PARTNERS])
    sensors.found[t, PARTNERS] = min(count, wanted)
    last = nonnegative(where(count >= wanted, sensors.chosen[t, PARTNERS, wanted - 1], a))
    furthest = length(bodies[body.X, last] - x, bodies[body.Y, last] - y)
    closing = (abs(state.speed[n]) + f32(10)) * sensors.step_seconds
    state.partner_reach[n] = where(count >= wanted, furthest + closing, radius)


@device_function
def squared_distances(iota: Vec, grids: Grid, s: int, x: float, y: float) -> Vec:
    """To the nearest point of each segment from `s` on."""
    dx, dy, ux, uy, half = segments_from(iota, grids, s, x, y)
    beyond, across = maximum(abs(dx * ux + dy * uy) - half, ZERO), dy * ux - dx * uy
    return beyond * beyond + across * across


@device_function
def choose_road(
    iota: Vec,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    n: int,
    t: int,
    wanted: int,
) -> None:
    w, a = place_of(layout, n)
    lists, radius = sensors.lists, sensors.radius
    x, y = traffic.bodies[body.X, a], traffic.bodies[body.Y, a]
    grid = nonnegative(layout.worlds[w, tables.FIRST_GRID] + tables.ROAD)
    reach, count, limit, searching = min(state.road_reach[n], radius), 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        first_row, stop_row, first_column, stop_column = window(grids, grid, x, y, reach)
        for row in range(first_row, stop_row):
            for s in row_segments(iota, grids, grid, row, first_column, stop_column):
                keys = key_of(squared_distances(iota, grids, s, x, y), radius)
                count = admit(lists, t, count, keys, iota + spot(iota, s, FIELDS), keys <= limit)
                if is_full(lists, count):
                    count, limit = keep_nearest(iota, lists, t, count, wanted, limit)
        searching, reach = count < wanted and reach < radius, min(TWO * reach, radius)
    limit = take_nearest(iota, lists, t, count, wanted, limit, sensors.chosen[t, ROAD])
    state.road_reach[n] = (
        distance_of(limit, radius) + (abs(state.speed[n]) + ONE) * sensors.step_seconds + MARGIN
    )
    sensors.found[t, ROAD] = min(count, wanted)


@device_function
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
    w, a = place_of(layout, n)
    bodies, lights, radius = traffic.bodies, library.lights, sensors.radius
    first, total = layout.worlds[w, tables.FIRST_LIGHT], layout.worlds[w, tables.LIGHTS]
    now = layout.worlds[w, tables.FIRST_PHASE] + traffic.tick[w] * total
    count, limit = 0, key_of(radius * radius, radius)
    for light in range(total):
        i = nonnegative(first + light)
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
            if count > wanted:
                count, limit = keep_nearest(0, sensors.lists, t, count, wanted, limit)
    in_order(0, sensors.lists, t, count, sensors.chosen[t, LIGHTS])
    sensors.found[t, LIGHTS] = count
