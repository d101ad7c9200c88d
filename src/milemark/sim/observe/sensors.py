"""The observation settings as kernels take them, with room for each thread to work in."""

from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.jit.compiler import f32
from milemark.jit.simd import WIDTH
from milemark.scene import TIME_STEP
from milemark.sim.backends.warps import SMALL_TEAM
from milemark.sim.config import SimConfig
from milemark.sim.memory.buffers import Buffer
from milemark.sim.memory.tables import DRIVEN
from milemark.sim.observation import CONFLICT_ACCELERATIONS, FORECAST, ROUTE_STATIONS
from milemark.sim.observe.nearest import SPARE_ROOM

# Seconds ahead. Each has a whole vector of them, and the route's forecast begins with now.
CONFLICT_MOMENTS = (0.3, 0.6, 1.0, 1.4, 1.8, 2.3, 2.8, 3.4)
FORECAST_MOMENTS = (0.0, 0.4, 0.8, 1.3, 1.9, 2.6, 3.3, 4.1, FORECAST)
PARTNERS, ROAD, LIGHTS = range(3)  # groups of SensorBuffers.chosen and .found
WALL_ROOM, BOX_ROOM = 136, 40  # on each side; few agents see more
_MARGIN = 4 * WIDTH  # takes a vector's overrun, and keeps threads out of each other's cache lines


class RayScratch(NamedTuple):
    """One thread's room for casting a row's rays."""

    hits: Array  # float32 [3, R]: on an edge, on an agent, and its closing speed
    walls: Array  # float32 [side, 4, room]: the road edges that the rays can meet
    boxes: Array  # float32 [side, 8, room]: likewise the bodies


class HazardScratch(NamedTuple):
    """One thread's room for finding an actor's hazards."""

    hazards: Array  # Hazard [HAZARD_SLOTS and a candidate]: among this thread's share of the bodies
    placed: Array  # float32 [4, vector]: some bodies' present places along a route
    travel: Array  # float32 [accelerations, moments]: how far the actor gets
    closest: Array  # float32 [2, accelerations, moments]: how near those ahead and behind come


class SensorBuffers(NamedTuple):
    """Settings, and scratch for L threads. Scratch holds nothing from one row to the next."""

    role: int  # of the actors that observe
    radius: float
    ray_range: float
    step_seconds: float
    delay: int  # ticks
    noise: float
    occlusion: bool
    rays: int
    accelerations: Array  # float32: of the manoeuvres whose risks are observed
    conflict_moments: Array
    forecast_moments: Array
    stations: Array  # float32: metres ahead on the route
    ray_direction: Array  # float32 [2, R]: cosine and sine in the agent's frame
    ray_hits: Array  # [L, ...]: these three are as in RayScratch
    walls: Array
    boxes: Array
    lists: Array  # int32 [L, 3, room]: the candidates for the nearest
    chosen: Array  # int32 [L, 3, K]: for partners, road and lights, each filled slot's item
    found: Array  # int32 [L, 3]: how many those are
    partner_courses: Array  # float32 [L, K, 6]: what the conflicts need of each partner
    placed: Array  # [L, ...]: these three are as in HazardScratch
    travel: Array
    closest: Array


def ray_directions(count: int) -> Array:
    """Return unit vectors [2, count], from behind on the right round to the left, denser ahead."""
    spread = (2 * np.arange(count) + 1) / max(count, 1) - 1
    angle = np.pi * spread * (0.2 + 0.8 * spread**2)
    return np.stack([np.cos(angle), np.sin(angle)], dtype=np.float32)


def make_sensors(config: SimConfig, role: int, threads: int, device: torch.device) -> SensorBuffers:
    def scratch(dtype: type, *shape: int, needed: object = True) -> Array:
        return Buffer((threads if needed else 0, *shape), np.dtype(dtype), device).view

    def table(values: object) -> Array:
        return Buffer.of(np.array(values, np.float32), device).view

    slots = max(config.max_partners, config.max_segments, config.max_lights)
    moments = len(FORECAST_MOMENTS)
    on_cpu = device.type == "cpu"
    apart = _MARGIN * on_cpu  # a GPU's threads gain by sharing lines
    return SensorBuffers(
        role=role,
        radius=f32(config.radius),
        ray_range=f32(config.ray_range),
        step_seconds=f32(config.action_repeat * TIME_STEP),
        delay=config.action_delay * (role == DRIVEN),
        noise=f32(config.perception_noise),
        occlusion=config.occlusion,
        rays=config.rays,
        accelerations=table(CONFLICT_ACCELERATIONS),
        conflict_moments=table(CONFLICT_MOMENTS),
        forecast_moments=table(FORECAST_MOMENTS),
        stations=table(ROUTE_STATIONS),
        ray_direction=table(np.pad(ray_directions(config.rays), ((0, 0), (0, WIDTH)))),
        # On CUDA the hits of a row's team lie side by side, and each thread has its own lists.
        ray_hits=scratch(np.float32, 3, config.rays * SMALL_TEAM + _MARGIN),
        walls=scratch(np.float32, 2, 4, WALL_ROOM, needed=on_cpu),
        boxes=scratch(np.float32, 2, 8, BOX_ROOM, needed=on_cpu),
        lists=scratch(np.int32, 3, slots + SPARE_ROOM, needed=slots),
        chosen=scratch(np.int32, 3, slots + _MARGIN),
        found=scratch(np.int32, _MARGIN),
        partner_courses=scratch(np.float32, config.max_partners + apart, 6),
        placed=scratch(np.float32, 4, WIDTH + apart),
        travel=scratch(np.float32, len(CONFLICT_ACCELERATIONS), moments + apart),
        closest=scratch(np.float32, 2, len(CONFLICT_ACCELERATIONS), moments - 1 + apart),
    )
