"""The exam's reference driver: it keeps to its route until it may react, and then does as told.

It reads no observation and shares no rule with `idm` or `lattice`. It is told where the conflict
will be, so it is a witness that a case can be passed, and no planner.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.scene import TIME_STEP
from milemark.sim import dynamics
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator

BRAKING = 3.0  # m/s2 at which it plans to stop. It brakes as hard as the car can when it is late
BRISK = 2.0  # times the free-road acceleration of `blind`: 3.6 m/s2 from rest
FORESIGHT = (0, 10, 20, 40)  # ticks ahead at which it knows where the one that it follows will be
PULLING_OUT, PULLING_OUT_SECONDS = 15.0, 3.0  # metres before the conflict, and more per m/s
LOOKAHEAD, LOOKAHEAD_SECONDS = 3.5, 0.5  # of its pure pursuit


class Conflict(NamedTuple):
    """What the ego runs into if it never reacts. Arcs are metres along its route."""

    route: Array  # [n, 2]: x and y, a metre apart
    reacts: float  # seconds into the scene, from which a manoeuvre may begin
    arc: float  # of the ego's centre at that fault
    arcs: Array  # [T]: that place, carried along with the road user whom it hits
    length: float  # metres beyond there at which the ego is clear of it
    is_crossing: bool = False  # whether that road user moves across the route


class Manoeuvre(NamedTuple):
    """Hold back until `resumes`, and then drive on, `offset` metres to the left while passing."""

    short_by: float = 0.0  # metres before the conflict at which it holds; infinity brakes at once
    follows: bool = False  # whether that place moves on with the other road user
    resumes: float = 0.0  # seconds after it reacts
    offset: float = 0.0
    swerves: bool = False  # whether it moves aside while it still holds back


def _stacked(rows: Sequence[Array]) -> Array:
    """Stack arrays of different lengths, repeating the last entry of the shorter ones."""
    longest = np.arange(max(map(len, rows)))
    return np.stack([row[longest.clip(max=len(row) - 1)] for row in rows])


class ReferenceDriver:
    """Drives row i by `manoeuvres[i]`, against `conflicts[which[i]]`."""

    def __init__(
        self, conflicts: Sequence[Conflict], which: Array, manoeuvres: Sequence[Manoeuvre]
    ) -> None:
        self._which = which
        self._routes = _stacked([conflict.route for conflict in conflicts])
        self._lines = _stacked([conflict.arcs for conflict in conflicts])
        scalars = np.array([(c.reacts, c.arc, c.length) for c in conflicts])
        self._reacts, self._arc, self._length = scalars[which].T
        columns = np.array(manoeuvres, np.float64).T
        self._short_by, self._resumes, self._offset = columns[[0, 2, 3]]
        self._follows, self._swerves = columns[[1, 4]] > 0
        self._half_length = np.zeros(0)

    def reset(self, sim: Simulator) -> None:
        sizes = [spec.scene.agents.size[spec.agents[0], 0] for spec in sim.specs]
        self._half_length = np.array(sizes) / 2

    def _line(self, tick: Array) -> tuple[Array, Array]:
        """Return the conflict's arc at these ticks, and its speed along the route."""
        tick = tick.clip(max=self._lines.shape[1] - 2)
        here, then = self._lines[self._which, tick], self._lines[self._which, tick + 1]
        return here, (then - here) / TIME_STEP

    def _holding_speed(self, tick: Array, arc: Array) -> Array:
        """Return the most that it may go, to stop short of the conflict or stay behind it."""

        def arriving(room: Array) -> Array:
            return np.sqrt(2 * BRAKING * (room - self._short_by).clip(min=0))

        following = np.inf
        for ahead in FORESIGHT:
            line, pace = self._line(tick + ahead)
            pace = pace.clip(min=0)
            room = line - arc - pace * ahead * TIME_STEP
            following = np.minimum(following, pace + arriving(room))
        return np.where(self._follows, following, arriving(self._arc - arc))

    def _steering(self, pose: Array, arc: Array, offset: Array) -> Array:
        x, y, heading, speed = pose.T
        target = (arc + LOOKAHEAD + LOOKAHEAD_SECONDS * speed).clip(0, self._routes.shape[1] - 2)
        before = target.astype(int)
        first = self._routes[self._which, before]
        way = self._routes[self._which, before + 1] - first
        point = first + (target - before)[:, None] * way + offset[:, None] * way[:, ::-1] * (-1, 1)
        dx, dy, cos, sin = point[:, 0] - x, point[:, 1] - y, np.cos(heading), np.sin(heading)
        ahead = dx * cos + dy * sin + dynamics.REAR_AXLE * self._half_length
        left = dy * cos - dx * sin
        most = np.minimum(dynamics.MAX_CURVATURE, dynamics.MAX_LATERAL / np.maximum(speed**2, 1))
        return 2 * left / np.maximum(ahead**2 + left**2, 0.01) / most

    def __call__(self, sim: Simulator, _: Observation[Tensor]) -> Tensor:
        pose, arc, tick = sim.pose.numpy(), sim.route_arcs.numpy(), sim.steps.numpy()
        speed, seconds = pose[:, 3], sim.config.action_repeat * TIME_STEP
        since = tick * TIME_STEP - self._reacts
        holds = (since >= 0) & (since < self._resumes)

        cruising, keeping_on = sim.idm_actions(blind=True).numpy().T
        change = (self._holding_speed(tick, arc + speed * seconds) - speed) / seconds
        holding = change / np.where(change > 0, dynamics.MAX_ACCELERATION, dynamics.MAX_BRAKING)
        accel_action = np.where((since >= 0) & (cruising > 0), BRISK * cruising, cruising)
        accel_action = np.where(holds, np.minimum(accel_action, holding), accel_action)

        line, pace = self._line(tick)
        is_near = line - arc < PULLING_OUT + PULLING_OUT_SECONDS * np.abs(speed - pace)
        is_aside = (since >= 0) & (self._swerves | ~holds) & is_near & (arc < line + self._length)
        steering = self._steering(pose, arc, self._offset * is_aside)
        steering = np.where((since >= 0) & (self._offset != 0), steering, keeping_on)
        return torch.from_numpy(
            np.column_stack([accel_action, steering]).clip(-1, 1).astype(np.float32)
        )
