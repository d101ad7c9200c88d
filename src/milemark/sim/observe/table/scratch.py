"""The room in which a thread works out the manoeuvre table of one actor.

A vector holds the table's offsets. On CUDA each offset has a thread, and so a vector of one.
"""

from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.geometry.bodies import BODY_FIELDS
from milemark.jit.simd import WIDTH, padded
from milemark.sim.memory.buffers import Buffer
from milemark.sim.observation import MANOEUVRE, TABLE_ACCELERATIONS, TABLE_OFFSETS

STATIONS = 30  # along each offset's path, at most
MOMENTS = (0.0, 0.25, 0.5, 0.8, 1.1, 1.45, 1.8, 2.2, 2.65, 3.15, 3.7, 4.3, 5.0)  # seconds
MOMENT_COUNT, RATES = len(MOMENTS), len(TABLE_ACCELERATIONS)
X, Y, COS, SIN = range(4)  # the fields of a pose
ARCS, CURVATURE = 5, 4  # of a course; the field of each that follows its first pose
# The fields of a place on the route. They begin with X and Y.
Z, METRES, SPEED = 2, 3, 4  # METRES are from the start; SPEED is the most, or that of a manoeuvre
PLACE_FIELDS = 5
KEPT_FORECASTS = 128  # a power of two. On the CPU one thread serves all the actors of a world


class TableScratch(NamedTuple):
    """Constants, and room for L threads."""

    offsets: Array  # metres left of the route, for each slot but the last
    accelerations: Array
    moments: Array
    own: Array  # [L, BODY_FIELDS, 1]: the actor's body, once its delayed actions have had effect
    stations: Array  # [L, STATIONS, PLACE_FIELDS]
    paths: Array  # [L, STATIONS, pose, offsets]: the actor's pose abreast of each station
    places: Array  # [L, RATES, moments, PLACE_FIELDS]: how far each acceleration has got
    poses: Array  # [L, RATES, moments, pose, offsets]
    course: Array  # [L, ARCS, fields]: of one other road user
    forecasts: Array  # [L, K, pose, moments and the stopping place]: the latest for slots modulo K
    origins: Array  # [L, K, BODY_FIELDS + 2]: the body, grid and delay that each was made from
    found: Array  # [L, columns, offsets]: the table, with its distances still in metres


def make_scratch(threads: int, device: torch.device) -> TableScratch:
    def room(*shape: int) -> Array:
        return Buffer((threads, *shape), np.dtype(np.float32), device).view

    def constants(values: tuple[float, ...]) -> Array:
        return Buffer.of(np.pad(np.array(values, np.float32), (0, WIDTH), "edge"), device).view

    offsets, kept = (WIDTH, KEPT_FORECASTS) if device.type == "cpu" else (1, 1)
    return TableScratch(
        offsets=constants(TABLE_OFFSETS),
        accelerations=constants(TABLE_ACCELERATIONS),
        moments=constants(MOMENTS),
        own=room(padded(BODY_FIELDS), 1),
        stations=room(STATIONS, PLACE_FIELDS),
        paths=room(STATIONS, 4, offsets),
        places=room(RATES, MOMENT_COUNT, PLACE_FIELDS),
        poses=room(RATES, MOMENT_COUNT, 4, offsets),
        course=room(ARCS, CURVATURE + 1),
        forecasts=room(kept, 4, padded(MOMENT_COUNT + 1)),
        origins=room(kept, BODY_FIELDS + 2),
        found=room(len(MANOEUVRE), offsets),
    )
