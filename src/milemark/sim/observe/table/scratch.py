"""The room in which the manoeuvre table of one actor is worked out.

A vector holds the table's offsets. On CUDA each offset has a team of threads, and so a vector of
one. Its members share out the stations and the accelerations.
"""

from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.geometry.bodies import BODY_FIELDS
from milemark.jit.compiler import device_function
from milemark.jit.simd import WIDTH, padded
from milemark.sim.backends.pass_spec import Sizes
from milemark.sim.memory.buffers import Buffer
from milemark.sim.observation import MANOEUVRE, TABLE_ACCELERATIONS, TABLE_OFFSETS

STATIONS = 30  # along each offset's path, at most
MOMENTS = (0.0, 0.25, 0.5, 0.8, 1.1, 1.45, 1.8, 2.2, 2.65, 3.15, 3.7, 4.3, 5.0)  # seconds
MOMENT_COUNT, RATES = len(MOMENTS), len(TABLE_ACCELERATIONS)
X, Y, COS, SIN = range(4)  # the fields of a pose
ARCS, CURVATURE = 5, 4  # of a course; the field of each that follows its first pose
COURSE_FIELDS = CURVATURE + 1
# The fields of a place on the route. They begin with X and Y.
Z, METRES, SPEED = 2, 3, 4  # METRES are from the start; SPEED is the most, or that of a manoeuvre
PLACE_FIELDS = 5
STATION_ROOM, MOMENT_ROOM = padded(STATIONS) + 1, padded(MOMENT_COUNT + 1)  # whole vectors


class TableScratch(NamedTuple):
    """Constants, and one thread's room. As made, each array of room has a first axis besides."""

    offsets: Array  # metres left of the route, for each slot but the last
    accelerations: Array
    moments: Array
    forecasts: Array  # [bodies, pose, moments and the stopping place]; as made, for each view
    course: Array  # [ARCS, fields]: of one other road user
    own: Array  # [BODY_FIELDS, 1]: the actor's body, once its delayed actions have had effect
    stations: Array  # [PLACE_FIELDS, stations]
    paths: Array  # [STATIONS, pose, offsets]: the actor's pose abreast of each station
    places: Array  # [RATES, PLACE_FIELDS, moments]: how far each acceleration has got
    poses: Array  # [this member's accelerations, moments, pose, offsets]
    found: Array  # [columns, offsets]: the table, with its distances still in metres


def make_scratch(sizes: Sizes, device: torch.device) -> TableScratch:
    """Make the constants and the room. A CUDA kernel has room of its own, but for the forecasts."""

    def room(*shape: int, count: int = sizes.actors * (device.type == "cpu")) -> Array:
        return Buffer((count, *shape), np.dtype(np.float32), device).view

    def constants(values: tuple[float, ...]) -> Array:
        return Buffer.of(np.pad(np.array(values, np.float32), (0, WIDTH), "edge"), device).view

    return TableScratch(
        offsets=constants(TABLE_OFFSETS),
        accelerations=constants(TABLE_ACCELERATIONS),
        moments=constants(MOMENTS),
        forecasts=room(sizes.slots, 4, MOMENT_ROOM, count=sizes.views),
        course=room(ARCS, COURSE_FIELDS),
        own=room(padded(BODY_FIELDS), 1),
        stations=room(PLACE_FIELDS, STATION_ROOM),
        paths=room(STATIONS, 4, WIDTH),
        places=room(RATES, PLACE_FIELDS, MOMENT_ROOM),
        poses=room(RATES, MOMENT_COUNT, 4, WIDTH),
        found=room(len(MANOEUVRE), WIDTH),
    )


@device_function
def scratch_of(made: TableScratch, t: int) -> TableScratch:
    """Return the room of the CPU's thread `t`."""
    return TableScratch(
        made.offsets,
        made.accelerations,
        made.moments,
        made.forecasts[t],
        made.course[t],
        made.own[t],
        made.stations[t],
        made.paths[t],
        made.places[t],
        made.poses[t],
        made.found[t],
    )
