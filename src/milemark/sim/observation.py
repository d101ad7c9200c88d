"""What a driven agent sees: each group of the observation, declared once.

docs/simulator.md says what the columns mean. `observe/order.py` calls the kernels that fill them.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from milemark.sim.config import SimConfig

Values = TypeVar("Values")  # tensors for the caller, and arrays in kernels

# The quantities that read as 1.
SPEED = 40.0  # m/s
LENGTH, WIDTH = 25.0, 5.0  # metres
LOG_DISTANCE = 7.0  # of ln(1 + metres)
SECONDS = 20.0
SEGMENT = 10.0  # metres
RAY_GAP = 4.0  # metres: this gap reads as 0.5
NEAR_GAP = 10.0  # metres: likewise, along a route
ROUTE_REACH = 80.0  # metres
ASIDE = 10.0  # metres
ACCELERATION = 8.0  # m/s2
MARGIN = 6.0  # m/s under a speed that must not be exceeded
FORECAST = 5.0  # seconds
CURVATURE = 0.3  # 1/m

CONFLICT_ACCELERATIONS = (-4.0, -2.0, -0.8, 0.0, 0.8, 2.0)  # m/s2: the slots of two groups
ROUTE_STATIONS = (0.0, 3.0, 6.0, 10.0, 16.0, 25.0, 40.0, 64.0)  # metres ahead
HAZARD_SLOTS = ("lead", "follower", "left", "right", "crossing", "second_crossing")
PATH_SLOTS = ("priority", "next", "entered")
COURTESIES = ("giving_way", "keeping_clear")  # the ceilings that are for others' sake
CEILING_SLOTS = ("bend", "light", "lead", "contact", *COURTESIES)
STOP_SLOTS = ("light", "sign")


class Observation(NamedTuple, Generic[Values]):
    """One row per driven agent, in its own frame. All within +-1, and 0 where masked.

    A group is float32 [N, slots, columns], or [N, columns] for `ego`, and a mask is bool
    [N, slots]. A group that is switched off, or is not of the task, has no slots.
    """

    ego: Values
    partners: Values
    partner_mask: Values
    road: Values
    road_mask: Values
    lights: Values
    light_mask: Values
    rays: Values
    ray_mask: Values  # [N, rays, 2]: whether the ray met a road edge; an agent
    conflicts: Values
    route: Values
    route_mask: Values
    hazards: Values
    hazard_mask: Values
    stops: Values
    stop_mask: Values
    route_risks: Values
    paths: Values
    path_mask: Values
    ceilings: Values


class Column(NamedTuple):
    name: str
    scale: float = 1.0  # the quantity that its value is measured against
    mirror: str = ""  # what it holds once left and right are swapped: "-" for its own negative


class Group(NamedTuple):
    columns: tuple[Column, ...]
    slots: int | None = None  # None for a single row
    mask: str = ""  # the field that says which slots are filled
    mask_columns: tuple[int, ...] = ()  # of the mask, which of them covers each column
    is_set: bool = False  # the slots' order means nothing, and a network is given the mask
    mirror_slot: Callable[[int], int] = int  # the slot that each becomes in a mirror
    switch: str = ""  # the setting of `sim` that turns it off


def _frame(reach: float) -> tuple[Column, ...]:
    return Column("x", reach), Column("y", reach, "-"), Column("cos"), Column("sin", 1, "-")


_OWN = (Column("speed", SPEED), Column("length", LENGTH), Column("width", WIDTH))
GOAL_EGO = (
    *_OWN,
    Column("goal_cos"),
    Column("goal_sin", 1, "-"),
    Column("goal_distance", LOG_DISTANCE),
    Column("goal_steer", 1, "-"),
    Column("time_left", SECONDS),
    Column("goal_acceleration"),
)
ROUTE_EGO = (
    *_OWN,
    Column("offset", ASIDE, "-"),
    Column("heading_error", 1, "-"),
    Column("desired_speed", SPEED),
    Column("route_steer", 1, "-"),
    Column("bend_margin", MARGIN),
    Column("speed_margin", MARGIN),
    Column("has_speed_limit"),
    Column("acceleration", ACCELERATION),
    Column("last_steer", 1, "-"),
    Column("idm_acceleration"),
    Column("least_push"),
    Column("most_push"),
    Column("most_left", 1, "most_right"),
    Column("most_right", 1, "most_left"),
)
IDM_ACCELERATION = ROUTE_EGO.index(Column("idm_acceleration"))
LEAST_PUSH, MOST_PUSH, MOST_LEFT, MOST_RIGHT = range(IDM_ACCELERATION + 1, len(ROUTE_EGO))
STEER = 6  # in either: the column with the curvature action that pursues the goal or the route
_HAZARD = (
    Column("nearness", NEAR_GAP),
    Column("aside", ASIDE, "-"),
    Column("side_nearness"),
    Column("facing"),
    Column("slant", 1, "-"),
    Column("relative_speed", SPEED),
    Column("across_speed", SPEED, "-"),
    Column("acceleration", ACCELERATION),
    Column("yaw_rate", 1, "-"),
    Column("is_vehicle"),
    Column("enters", FORECAST),
    Column("leaves", FORECAST),
    Column("conflict_nearness", NEAR_GAP),
    Column("braking", ACCELERATION),
)
HAZARD_ACCELERATION = _HAZARD.index(Column("acceleration", ACCELERATION))
HAZARD_BRAKING = _HAZARD.index(Column("braking", ACCELERATION))
_PATH = (
    Column("nearness", NEAR_GAP),
    Column("braking", ACCELERATION),
    Column("clear_nearness", NEAR_GAP),
    Column("its_nearness", NEAR_GAP),
    Column("soon", FORECAST),
    Column("spare_time", FORECAST),
    Column("speed", SPEED),
    Column("acceleration", ACCELERATION),
    Column("facing"),
    Column("slant", 1, "-"),
    Column("curvature", CURVATURE, "-"),
    Column("recency"),
    Column("faces_red"),
    Column("faces_sign"),
)
_STOP = (
    Column("nearness", NEAR_GAP),
    Column("braking", ACCELERATION),
    Column("stop"),
    Column("caution"),
    Column("go"),
    Column("yield"),
    Column("remembered"),
)


def observation_groups(config: SimConfig) -> dict[str, Group]:
    """Every group, by its field of `Observation`."""
    on_route = config.task == "route"
    manoeuvres = len(CONFLICT_ACCELERATIONS)
    return {
        "ego": Group(ROUTE_EGO if on_route else GOAL_EGO),
        "partners": Group(
            columns=(
                *_frame(config.radius),
                Column("vx", SPEED),
                Column("vy", SPEED, "-"),
                *_OWN[1:],
                Column("is_vehicle"),
            ),
            slots=config.max_partners,
            mask="partner_mask",
            is_set=True,
            switch="max_partners",
        ),
        "road": Group(
            columns=(
                *_frame(config.radius + SEGMENT / 2),
                Column("length", SEGMENT),
                Column("is_edge"),
                Column("is_lane"),
                Column("speed_limit", SPEED),
            ),
            slots=config.max_segments,
            mask="road_mask",
            is_set=True,
            switch="max_segments",
        ),
        "lights": Group(
            columns=(*_frame(config.radius), Column("stop"), Column("caution"), Column("go")),
            slots=config.max_lights,
            mask="light_mask",
            is_set=True,
            switch="max_lights",
        ),
        "rays": Group(
            columns=(Column("edge", RAY_GAP), Column("agent", RAY_GAP), Column("closing", RAY_GAP)),
            slots=config.rays,
            mask="ray_mask",
            mask_columns=(0, 1, 1),
            mirror_slot=lambda ray: config.rays - 1 - ray,
            switch="rays",
        ),
        "conflicts": Group(
            columns=(Column("right", 1, "left"), Column("straight"), Column("left", 1, "right")),
            slots=manoeuvres * bool(config.conflicts and config.max_partners),
            switch="conflicts" if config.max_partners else "max_partners",
        ),
        "route": Group(
            columns=(
                Column("x", ROUTE_REACH),
                Column("y", ROUTE_REACH, "-"),
                Column("left_room", ASIDE, "right_room"),
                Column("right_room", ASIDE, "left_room"),
                Column("crossing_lane"),
                Column("oncoming_lane"),
            ),
            slots=len(ROUTE_STATIONS) * on_route,
            mask="route_mask",
            switch="task",
        ),
        "hazards": Group(
            columns=_HAZARD,
            slots=len(HAZARD_SLOTS) * on_route,
            mask="hazard_mask",
            mirror_slot=lambda slot: (0, 1, 3, 2, 4, 5)[slot],
            switch="task",
        ),
        "stops": Group(_STOP, len(STOP_SLOTS) * on_route, mask="stop_mask", switch="task"),
        "route_risks": Group(
            (Column("ahead"), Column("behind")), manoeuvres * on_route, switch="task"
        ),
        "paths": Group(_PATH, len(PATH_SLOTS) * on_route, mask="path_mask", switch="task"),
        "ceilings": Group((Column("action"),), len(CEILING_SLOTS) * on_route, switch="task"),
    }


def observation_shapes(config: SimConfig) -> dict[str, tuple[int, ...]]:
    """The shape of one row of each field, in the order of `Observation`."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, group in observation_groups(config).items():
        slots = () if group.slots is None else (group.slots,)
        shapes[name] = (*slots, len(group.columns))
        if group.mask:
            shapes[group.mask] = (
                (*slots, max(group.mask_columns) + 1) if group.mask_columns else slots
            )
    return {name: shapes[name] for name in Observation._fields}


def is_mask(field: str) -> bool:
    return field.endswith("_mask")
