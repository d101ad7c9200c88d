"""Kernel pieces for the driving task: contacts, the goal, rewards and the end of an episode."""

import math

from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry.bodies import AGENT, VX, VY, X, Y
from milemark.geometry.contact import NOTHING, boxes_overlap, edge_touched
from milemark.geometry.grid import Grid
from milemark.geometry.jit import ONE, ZERO, f32, shared
from milemark.sim import tables
from milemark.sim.neighbours import candidates, is_other
from milemark.sim.tables import NEVER, Feedback, State, Traffic

AT_GOAL = f32(GOAL_RADIUS)
PROGRESS_REWARD = f32(0.1)  # for each unit that the root of the goal's distance falls


@shared
def to_logged(traffic: Traffic, n: int, tick: int) -> tuple[float, float]:
    """The world vector from row `n` to where its own log is at a tick."""
    point = traffic.rows[n, tables.FIRST_PATH] + tick
    return (
        traffic.path[point, tables.PATH_X] - traffic.bodies[n, X],
        traffic.path[point, tables.PATH_Y] - traffic.bodies[n, Y],
    )


@shared
def to_goal(traffic: Traffic, n: int) -> tuple[float, float]:
    return to_logged(traffic, n, traffic.rows[n, tables.LAST_LOGGED])


@shared
def length(x: float, y: float) -> float:
    return f32(math.sqrt(x * x + y * y))


@shared
def progress(traffic: Traffic, n: int) -> float:
    """A potential whose rise over a step is part of the reward."""
    dx, dy = to_goal(traffic, n)
    return -PROGRESS_REWARD * f32(math.sqrt(length(dx, dy)))


@shared
def agent_hit(traffic: Traffic, state: State, n: int) -> int:
    """The lowest index of an agent whose box overlaps row `n`'s, or NOTHING."""
    hit = NOTHING
    for logged in range(2):
        first, stop = candidates(traffic, state, n, logged)
        for body in range(first, stop):
            if boxes_overlap(traffic.bodies, n, body) and is_other(traffic, state, n, body):
                agent = int(traffic.bodies[body, AGENT])
                hit = agent if hit == NOTHING else min(hit, agent)
    return hit


@shared
def begin_step(traffic: Traffic, state: State, feedback: Feedback, n: int) -> None:
    state.colliding[n] = state.offroad[n] = False
    feedback.terminated[n] = feedback.truncated[n] = False
    feedback.reward[n] = -progress(traffic, n) if state.active[n] else ZERO


@shared
def find_contacts(traffic: Traffic, edges: Grid, state: State, n: int) -> None:
    """After every row of the world has moved, and before any has left."""
    agent = agent_hit(traffic, state, n)
    if agent != NOTHING:
        state.colliding[n] = True
        if state.collision_tick[n] == NEVER:
            state.collision_tick[n], state.hit_agent[n] = state.tick[n], agent
    edge = edge_touched(traffic.bodies, n, edges, traffic.rows[n, tables.SCENE])
    if edge != NOTHING:
        state.offroad[n] = True
        if state.offroad_tick[n] == NEVER:
            state.offroad_tick[n], state.hit_edge[n] = state.tick[n], edge


@shared
def add_log_error(traffic: Traffic, state: State, n: int) -> None:
    tick = state.tick[n]
    point = traffic.rows[n, tables.FIRST_PATH] + tick
    if (
        tick <= traffic.rows[n, tables.LAST_LOGGED]
        and traffic.path[point, tables.PATH_VALID] > ZERO
    ):
        dx, dy = to_logged(traffic, n, tick)
        state.error_sum[n] += length(dx, dy)
        state.error_ticks[n] += 1


@shared
def settle(
    traffic: Traffic, state: State, feedback: Feedback, n: int, on_contact: int, last: bool
) -> None:
    """End the episode if it is over, and finish the reward then or on the step's `last` tick."""
    add_log_error(traffic, state, n)
    dx, dy = to_goal(traffic, n)
    arrived = length(dx, dy) <= AT_GOAL
    touching = state.colliding[n] | state.offroad[n]
    terminated = arrived | (touching & (on_contact != tables.IGNORE))
    over = terminated | (state.tick[n] >= traffic.rows[n, tables.LAST_TICK])
    if arrived:
        state.goal_tick[n] = state.tick[n]
    if over or last:
        bonus = -ONE if touching else (ONE if arrived else ZERO)
        feedback.reward[n] += progress(traffic, n) + bonus
    if over:
        feedback.terminated[n], feedback.truncated[n] = terminated, not terminated
        state.active[n] = False
        state.present[n] = touching & (not arrived) & (on_contact == tables.STOP)
        traffic.bodies[n, VX] = traffic.bodies[n, VY] = ZERO
