"""A planner's trajectories as paths for the tracker."""

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import TIME_STEP, wrap_angle
from milemark.sim.memory import tables

CREEP = 0.5  # m/s: slower than this, the direction of travel says nothing of the heading


def _filled(plan: Array) -> Array:
    """Return a plan as [H, 4], with its absent points, which are all zeros, filled in."""
    present = np.flatnonzero(plan.any(axis=1))
    if not len(present):
        return np.zeros((len(plan), 4))
    columns, ticks = list(plan[present].T.astype(np.float64)), np.arange(len(plan))
    if len(columns) < 4:
        x, y = (
            np.gradient(c, present * TIME_STEP)
            if len(present) > 1
            else c / (TIME_STEP * (present + 1))
            for c in columns[:2]
        )
        if len(columns) < 3:
            course = np.arctan2(y, x) - np.pi * (x[0] < -CREEP)  # it starts in reverse
            latest = np.maximum.accumulate(np.where(np.hypot(x, y) > CREEP, np.arange(len(x)), -1))
            columns.append(np.where(latest < 0, 0, wrap_angle(course)[latest]))
        columns.append(x * np.cos(columns[2]) + y * np.sin(columns[2]))
    columns[2] = np.unwrap(columns[2])
    filled = np.stack([np.interp(ticks, present, column) for column in columns], axis=1)
    # Before its first point, the plan is taken to have come straight on at that point's speed.
    early = (present[0] - ticks[: present[0]])[:, None] * TIME_STEP * filled[0, 3]
    filled[: present[0], :2] -= early * (np.cos(filled[0, 2]), np.sin(filled[0, 2]))
    return filled


def plans_as_paths(plans: Array, poses: Array) -> Array:
    """Return paths [PATH_FIELDS, N x (H + 1)] from now on. `plans` begin a tick after now."""
    now = np.zeros((len(plans), 1, plans.shape[2]), plans.dtype)
    finite = np.nan_to_num(plans, posinf=0, neginf=0)  # inactive rows may hold anything
    padded = np.concatenate([now, finite], axis=1)
    filled = np.array([_filled(plan) for plan in padded]).reshape(*padded.shape[:2], 4)
    ahead, left, turn, speed = filled.transpose(2, 0, 1)
    x, y, heading, _ = poses.T[..., None]
    paths = np.zeros((tables.PATH_FIELDS, *ahead.shape), np.float32)
    paths[tables.PATH_X] = x + ahead * np.cos(heading) - left * np.sin(heading)
    paths[tables.PATH_Y] = y + ahead * np.sin(heading) + left * np.cos(heading)
    paths[tables.PATH_COS], paths[tables.PATH_SIN] = np.cos(heading + turn), np.sin(heading + turn)
    paths[tables.PATH_SPEED] = speed
    return paths.reshape(tables.PATH_FIELDS, -1)
