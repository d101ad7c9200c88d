"""The driving task: starting, contacts, red lights, the goal, rewards and the end of an episode."""

import math

from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry.bodies import ABSENT, COS, MOVING, SIN, VX, VY, X, Y
from milemark.geometry.contact import NOTHING, body_hit, edge_touched
from milemark.geometry.grid import Grid
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, where
from milemark.sim import tables
from milemark.sim.kernels.frames import DT, length, place_of, to_goal, turn_back
from milemark.sim.tables import NEVER, Feedback, Layout, Library, State, Traffic

AT_GOAL = f32(GOAL_RADIUS)
PROGRESS_REWARD = f32(0.1)  # for each unit that the root of the goal's distance falls
HALF_LANE = f32(1.8)  # metres to either side of a stop point that its line reaches
SAME_LINE = f32(1.0)  # metres: stop points this close are one line with several lights


@device_function
def is_running(layout: Layout, state: State, w: int) -> bool:
    running = False
    for n in range(
        nonnegative(layout.worlds[w, tables.FIRST_ROW]), layout.worlds[w, tables.STOP_ROW]
    ):
        running |= state.active[n]
    return running


@device_function
def rewind(layout: Layout, traffic: Traffic, w: int) -> None:
    """The first part of a reset: everyone replays, from the start tick."""
    traffic.tick[w] = min(max(traffic.start_tick[w], 0), layout.worlds[w, tables.LAST_TICK])
    for agent in range(layout.worlds[w, tables.SLOTS]):
        traffic.replayed[layout.worlds[w, tables.FIRST_SLOT] + agent] = True


@device_function
def start_row(library: Library, layout: Layout, traffic: Traffic, state: State, n: int) -> None:
    """Take over from the log. An agent that is not there stays inactive, and replays."""
    (w, a), bodies = place_of(layout, n), traffic.bodies
    tick = traffic.tick[w]
    there = (bodies[X, a] != ABSENT) & (tick < layout.worlds[w, tables.LAST_TICK])
    end = layout.rows[n, tables.FIRST_PATH] + layout.rows[n, tables.LAST_LOGGED]
    state.goal_x[n], state.goal_y[n] = (
        library.paths[tables.PATH_X, end],
        library.paths[tables.PATH_Y, end],
    )
    dx, dy = to_goal(state, bodies, n, a)
    traffic.replayed[a], state.active[n] = not there, there
    state.waits[n], state.progress[n] = length(dx, dy) <= AT_GOAL, progress(length(dx, dy))
    state.x[n], state.last_tick[n] = bodies[X, a] if there else ZERO, tick
    state.speed[n] = bodies[VX, a] * bodies[COS, a] + bodies[VY, a] * bodies[SIN, a]
    state.goal_tick[n] = state.collision_tick[n] = state.offroad_tick[n] = NEVER
    state.red_light_tick[n] = state.hit_agent[n] = state.hit_edge[n] = NEVER
    state.error_sum[n], state.error_ticks[n] = ZERO, 0
    state.partner_reach[n] = state.road_reach[n] = f32(20)


@device_function
def progress(distance: float) -> float:
    """A potential of the goal's distance, whose rise over a step is part of the reward."""
    return -PROGRESS_REWARD * f32(math.sqrt(distance))


@device_function
def begin_step(state: State, feedback: Feedback, n: int) -> None:
    feedback.collision[n] = feedback.offroad[n] = feedback.red_light[n] = False
    feedback.terminated[n] = feedback.truncated[n] = False
    feedback.reward[n] = where(state.active[n], ZERO - state.progress[n], ZERO)


@device_function
def runs_red(library: Library, layout: Layout, traffic: Traffic, w: int, a: int) -> bool:
    """Whether the centre has just crossed a stop line at which every light is red."""
    bodies, lights = traffic.bodies, library.lights
    first, count = layout.worlds[w, tables.FIRST_LIGHT], layout.worlds[w, tables.LIGHTS]
    now = layout.worlds[w, tables.FIRST_PHASE] + traffic.tick[w] * count
    crossed = allowed = False
    for light in range(count):
        cos, sin = lights[tables.LIGHT_COS, first + light], lights[tables.LIGHT_SIN, first + light]
        dx, dy = (
            bodies[X, a] - lights[tables.LIGHT_X, first + light],
            bodies[Y, a] - lights[tables.LIGHT_Y, first + light],
        )
        beyond, aside = turn_back(dx, dy, cos, sin)
        if abs(aside) < HALF_LANE and bodies[COS, a] * cos + bodies[SIN, a] * sin > HALF:
            moved = (bodies[VX, a] * cos + bodies[VY, a] * sin) * DT
            crossed |= (
                (library.phases[now + light] == tables.RED)
                & (beyond >= ZERO)
                & (beyond < moved * f32(1.05))
            )
            allowed |= (
                (library.phases[now + light] != tables.RED)
                & (beyond > -SAME_LINE)
                & (beyond < moved + SAME_LINE)
            )
    return crossed and not allowed


@device_function
def find_faults(
    iota: Vec,
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    feedback: Feedback,
    n: int,
) -> None:
    """After everyone in the world has moved, and before anyone has left."""
    w, a = place_of(layout, n)
    first, tick = nonnegative(layout.worlds[w, tables.FIRST_SLOT]), traffic.tick[w]
    agent = body_hit(iota, traffic.bodies, a, first, layout.worlds[w, tables.SLOTS])
    if agent != NOTHING:
        feedback.collision[n] = True
        if state.collision_tick[n] == NEVER:
            state.collision_tick[n], state.hit_agent[n] = tick, agent
    edge = edge_touched(
        iota, traffic.bodies, a, grids, nonnegative(layout.worlds[w, tables.FIRST_GRID])
    )
    if edge != NOTHING:
        feedback.offroad[n] = True
        if state.offroad_tick[n] == NEVER:
            state.offroad_tick[n], state.hit_edge[n] = tick, edge
    if runs_red(library, layout, traffic, w, a):
        feedback.red_light[n] = True
        if state.red_light_tick[n] == NEVER:
            state.red_light_tick[n] = tick


@device_function
def settle(
    library: Library,
    layout: Layout,
    traffic: Traffic,
    state: State,
    feedback: Feedback,
    n: int,
    on_contact: int,
    last: bool,
) -> None:
    """End the episode if it is over, and finish the reward then or on the step's `last` tick."""
    (w, a), bodies = place_of(layout, n), traffic.bodies
    tick = traffic.tick[w]
    state.x[n], state.last_tick[n] = bodies[X, a], tick
    slots, agent = layout.worlds[w, tables.SLOTS], a - layout.worlds[w, tables.FIRST_SLOT]
    logged = layout.worlds[w, tables.FIRST_LOG] + tick * MOVING * slots + agent
    x, y = library.log[logged + X * slots], library.log[logged + Y * slots]
    state.error_sum[n] += where(x != ABSENT, length(x - bodies[X, a], y - bodies[Y, a]), ZERO)
    state.error_ticks[n] += x != ABSENT
    dx, dy = to_goal(state, bodies, n, a)
    out_of_time = tick >= layout.worlds[w, tables.LAST_TICK]
    arrived = (length(dx, dy) <= AT_GOAL) & (out_of_time | (not state.waits[n]))
    touching = feedback.collision[n] | feedback.offroad[n]
    terminated = arrived | (touching & (on_contact != tables.IGNORE))
    if terminated | out_of_time | last:
        bonus = -ONE if touching else (ONE if arrived else ZERO)
        state.progress[n] = progress(length(dx, dy))
        feedback.reward[n] += state.progress[n] + bonus
    if terminated | out_of_time:
        feedback.terminated[n], feedback.truncated[n] = terminated, not terminated
        state.active[n], state.goal_tick[n] = False, tick if arrived else NEVER
        bodies[VX, a] = bodies[VY, a] = ZERO
        if arrived or not touching or on_contact != tables.STOP:
            bodies[X, a] = ABSENT
