"""What a driven agent sees. docs/simulator.md gives each column's scale."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim.config import SimConfig

EGO = (
    "speed",
    "length",
    "width",
    "goal_cos",
    "goal_sin",
    "goal_distance",
    "goal_steer",
    "time_left",
    "goal_acceleration",
)
PARTNER = ("x", "y", "cos", "sin", "vx", "vy", "length", "width", "is_vehicle")
ROAD = ("x", "y", "cos", "sin", "length", "is_edge", "is_lane", "speed_limit")
LIGHT = ("x", "y", "cos", "sin", "stop", "caution", "go")
RAY = ("edge", "agent", "closing")
CONFLICT = ("right", "straight", "left")
ACCELERATIONS = (-4.0, -2.0, -0.8, 0.0, 0.8, 2.0)  # m/s2: of the manoeuvres in `conflicts`
MOMENTS = (
    0.3,
    0.6,
    1.0,
    1.4,
    1.8,
    2.3,
    2.8,
    3.4,
)  # seconds ahead that they are judged at
# The columns that change sign when left and right are swapped.
LATERAL = frozenset({"goal_sin", "goal_steer", "y", "sin", "vy"})
MASK_OF = {"partners": "partner_mask", "road": "road_mask", "lights": "light_mask"}


class Observation(NamedTuple):
    """One row per controlled agent, in its own frame. All within +-1, and 0 where masked."""

    ego: Tensor  # float32 [N, EGO]
    partners: Tensor  # float32 [N, max_partners, PARTNER], nearest first
    partner_mask: Tensor  # bool [N, max_partners]
    road: Tensor  # float32 [N, max_segments, ROAD], the nearest segments
    road_mask: Tensor  # bool [N, max_segments]
    lights: Tensor  # float32 [N, max_lights, LIGHT], nearest first
    light_mask: Tensor  # bool [N, max_lights]
    rays: Tensor  # float32 [N, rays, RAY], from right to left
    ray_mask: Tensor  # bool [N, rays, 2]: whether the ray met a road edge; an agent
    conflicts: Tensor  # float32 [N, ACCELERATIONS, CONFLICT]: each manoeuvre's risk of a collision


def observation_shapes(config: SimConfig) -> dict[str, tuple[int, ...]]:
    """The shape of one row of each field."""
    return {
        "ego": (len(EGO),),
        "partners": (config.max_partners, len(PARTNER)),
        "partner_mask": (config.max_partners,),
        "road": (config.max_segments, len(ROAD)),
        "road_mask": (config.max_segments,),
        "lights": (config.max_lights, len(LIGHT)),
        "light_mask": (config.max_lights,),
        "rays": (config.rays, len(RAY)),
        "ray_mask": (config.rays, 2),
        "conflicts": (
            len(ACCELERATIONS) * bool(config.conflicts and config.max_partners),
            len(CONFLICT),
        ),
    }


def ray_directions(count: int) -> Array:
    """float32 [2, count], from behind on the right to behind on the left, and denser ahead."""
    spread = (2 * np.arange(count) + 1) / max(count, 1) - 1
    angle = np.pi * spread * (0.2 + 0.8 * spread**2)
    return np.stack([np.cos(angle), np.sin(angle)], dtype=np.float32)
