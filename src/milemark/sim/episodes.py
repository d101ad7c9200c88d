"""Reading the episodes of the caller's rows on the host, and changing their poses and goals."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.scene import TIME_STEP
from milemark.sim.memory.pool import WorldPool
from milemark.sim.results import Events, Mileage
from milemark.sim.spec import SimulatorError

MAX_METRES = 1e5  # from the scene's origin, as for a log


def _rows(pool: WorldPool) -> Array:
    return pool.actors.read()[pool.layout.row_actor]


def take_bad_action(pool: WorldPool) -> tuple[int, int] | None:
    """Return the first row that was given a NaN action and the step, if any, and forget all."""
    ticks = _rows(pool)["bad_action_tick"]
    if not ticks.any():
        return None
    pool.actors.field("bad_action_tick").zero_()
    row = int(np.flatnonzero(ticks)[0])
    return row, int(ticks[row])


def events_of(pool: WorldPool) -> Events:
    rows = _rows(pool)
    mean_error = rows["error_sum"] / np.maximum(rows["error_ticks"], 1)
    return Events(
        last_step=rows["last_tick"],
        goal_step=rows["goal_tick"],
        collision_step=rows["collision_tick"],
        offroad_step=rows["offroad_tick"],
        red_light_step=rows["red_light_tick"],
        hit_agent=rows["hit_agent"],
        hit_edge=rows["hit_edge"],
        ade=np.where(rows["error_ticks"], mean_error, np.nan),
        off_route_step=rows["off_route_tick"],
        route_distance=rows["arc"] - rows["first_arc"],
        logged_distance=rows["last_arc"] - rows["first_arc"],
        speeding_step=rows["speeding_tick"],
        wrong_way_step=rows["wrong_way_tick"],
        stop_sign_step=rows["stop_sign_tick"],
        artefact_step=rows["artefact_tick"],
    )


def mileage_of(pool: WorldPool) -> Mileage:
    rows = _rows(pool)
    return Mileage(
        metres=rows["distance"],
        seconds=rows["driven_ticks"] * TIME_STEP,
        incidents=rows["incidents"],
        lights_passed=rows["lights_passed"],
        red_lights_run=rows["red_lights_run"],
        was_stuck=rows["was_stuck"],
        violations=rows["violations"],
    )


def _columns(values: Tensor | ArrayLike, rows: int, width: int, what: str) -> Array:
    """Return a caller's values for some rows, checked, as [width, rows]."""
    on_host = values.numpy(force=True) if isinstance(values, Tensor) else values
    array = np.array(on_host, np.float32)
    if array.shape != (rows, width) and (array.shape, rows) != ((width,), 1):
        raise SimulatorError(f"The {what} must have the shape {(rows, width)}, not {array.shape}.")
    if not (np.abs(array) <= MAX_METRES).all():
        raise SimulatorError(f"The {what} must be finite, and within {MAX_METRES:,.0f}.")
    return array.reshape(rows, width).T


def set_pose(pool: WorldPool, rows: Array, agents: Array, pose: Tensor | ArrayLike) -> None:
    x, y, heading, speed = _columns(pose, len(rows), 4, "pose")
    cos, sin = np.cos(heading), np.sin(heading)
    fields = {
        body.X: x,
        body.Y: y,
        body.COS: cos,
        body.SIN: sin,
        body.VX: speed * cos,
        body.VY: speed * sin,
        body.SPEED: np.abs(speed),
    }
    worlds, slots = torch.from_numpy(pool.layout.row_world[rows]), torch.from_numpy(agents[rows])
    for field, values in fields.items():
        pool.bodies.tensor[worlds, field, slots] = torch.tensor(values, device=pool.bank.device)
    pool.actors.assign("was_moved", pool.layout.row_actor[rows], True)


def set_goal(pool: WorldPool, rows: Array, goal: Tensor | ArrayLike) -> None:
    x, y = _columns(goal, len(rows), 2, "goal")
    actors = pool.layout.row_actor[rows]
    pool.actors.assign("goal_x", actors, x)
    pool.actors.assign("goal_y", actors, y)
    pool.actors.assign("was_moved", actors, True)
