"""A planner's trajectories as paths for the tracker."""

from collections import defaultdict

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import TIME_STEP, wrap_angle
from milemark.sim.memory import tables

CREEP = 0.5  # m/s: slower than this, the direction of travel says nothing of the heading


def _headings(vx: Array, vy: Array) -> Array:
    """Return the headings [N, P] that go with velocities. A car that creeps keeps its last."""
    starts_in_reverse = vx[:, :1] < -CREEP
    course = wrap_angle(np.arctan2(vy, vx) - np.pi * starts_in_reverse)
    moving = np.where(np.hypot(vx, vy) > CREEP, np.arange(vx.shape[1]), -1)
    latest = np.maximum.accumulate(moving, axis=1)
    return np.where(latest < 0, 0, np.take_along_axis(course, latest, axis=1))


def _filled(plans: Array, present: Array) -> Array:
    """Return plans that all have points at the ticks `present` as [N, H, 4], with no gaps."""
    columns = list(plans[:, present].astype(np.float64).transpose(2, 0, 1))
    if len(columns) < 4:
        vx, vy = (
            np.gradient(column, present * TIME_STEP, axis=1)
            if len(present) > 1
            else column / (TIME_STEP * (present + 1))
            for column in columns[:2]
        )
        if len(columns) < 3:
            columns.append(_headings(vx, vy))
        columns.append(vx * np.cos(columns[2]) + vy * np.sin(columns[2]))
    columns[2] = np.unwrap(columns[2], axis=1)
    points, ticks = np.stack(columns, axis=2), np.arange(plans.shape[1])
    place = np.interp(ticks, present, np.arange(len(present)))
    before, after = (points[:, rounded(place).astype(int)] for rounded in (np.floor, np.ceil))
    filled = before + (place % 1)[:, None] * (after - before)
    # Before its first point, a plan is taken to have come straight on at that point's speed.
    heading, speed = filled[:, :1, 2], filled[:, :1, 3]
    early = (present[0] - ticks[: present[0]]) * TIME_STEP * speed
    filled[:, : present[0], 0] -= early * np.cos(heading)
    filled[:, : present[0], 1] -= early * np.sin(heading)
    return filled


def _completed(plans: Array) -> Array:
    """Return plans as [N, H, 4], with their absent points, which are all zeros, filled in."""
    is_present = np.count_nonzero(plans, axis=2) > 0
    alike = defaultdict(list)
    for row, pattern in enumerate(is_present):
        alike[pattern.tobytes()].append(row)
    completed = np.zeros((*is_present.shape, 4))
    for rows in alike.values():
        if len(present := np.flatnonzero(is_present[rows[0]])):
            completed[rows] = _filled(plans[rows], present)
    return completed


def plans_as_paths(plans: Array, poses: Array) -> Array:
    """Return paths [PATH_FIELDS, N x (H + 1)] from now on. `plans` begin a tick after now."""
    now = np.zeros((len(plans), 1, plans.shape[2]), plans.dtype)
    finite = np.nan_to_num(plans, posinf=0, neginf=0)  # inactive rows may hold anything
    padded = np.concatenate([now, finite], axis=1)
    ahead, left, turn, speed = _completed(padded).transpose(2, 0, 1)
    x, y, heading, _ = poses.T[..., None]
    paths = np.zeros((tables.PATH_FIELDS, *ahead.shape), np.float32)
    paths[tables.PATH_X] = x + ahead * np.cos(heading) - left * np.sin(heading)
    paths[tables.PATH_Y] = y + ahead * np.sin(heading) + left * np.cos(heading)
    paths[tables.PATH_COS], paths[tables.PATH_SIN] = np.cos(heading + turn), np.sin(heading + turn)
    paths[tables.PATH_SPEED] = speed
    return paths.reshape(tables.PATH_FIELDS, -1)
