"""What a driven agent sees: each group of the observation, declared once.

docs/simulator.md says what the columns mean. `observe/order.py` calls the kernels that fill them.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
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

CONFLICT_ACCELERATIONS = (-4.0, -2.0, -0.8, 0.0, 0.8, 2.0)  # m/s2: the slots of two groups
ROUTE_STATIONS = (0.0, 3.0, 6.0, 10.0, 16.0, 25.0, 40.0, 64.0)  # metres ahead
HAZARD_SLOTS = ("lead", "follower", "left", "right", "crossing", "second_crossing")
STOP_SLOTS = ("light", "sign")
# The manoeuvre table has a slot for each of these metres left of the route, and a last one that
# holds the present offset. Each slot has a risk for each of these m/s2.
TABLE_OFFSETS = (-3.2, -1.8, -0.7, 0.0, 0.7, 1.8, 3.2)
TABLE_SLOTS, ON_ROUTE = len(TABLE_OFFSETS) + 1, TABLE_OFFSETS.index(0.0)
TABLE_ACCELERATIONS = (-6.0, -3.5, -2.0, -1.0, -0.4, 0.0, 0.8, 1.8)
OFFSET = 5.0  # metres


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
    manoeuvres: Values
    extra: Values  # what `SimConfig.extension` writes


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
    slot_names: tuple[str, ...] = ()  # where each slot has a meaning of its own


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
)
DESIRED_SPEED = ROUTE_EGO.index(Column("desired_speed", SPEED))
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
_STOP = (
    Column("nearness", NEAR_GAP),
    Column("braking", ACCELERATION),
    Column("stop"),
    Column("caution"),
    Column("go"),
    Column("yield"),
    Column("remembered"),
)


# A distance of d metres along the route reads as NEAR_GAP / (2 (d + NEAR_GAP)), and none as 0.
MANOEUVRE = (
    Column("offset", OFFSET, "-"),
    Column("shift", OFFSET),
    Column("steer", 1, "-"),
    Column("speed", SPEED),
    Column("limit_margin", MARGIN),
    Column("bend_margin", MARGIN),
    Column("line", NEAR_GAP),
    Column("edge", NEAR_GAP),
    Column("standing", NEAR_GAP),
    Column("stopping", NEAR_GAP),
    Column("stall", NEAR_GAP),
    Column("stall_end", NEAR_GAP),
    Column("oncoming", NEAR_GAP),
    Column("line_braking", ACCELERATION),
    Column("braking", ACCELERATION),
    Column("squeeze"),
    Column("wrong_way"),
    Column("junction"),
    Column("across"),
    Column("waited", SECONDS),
    Column("temper"),
    *(Column(f"risk at {rate:g}") for rate in TABLE_ACCELERATIONS),
    *(Column(f"rear risk at {rate:g}") for rate in TABLE_ACCELERATIONS),
)
TABLE_COLUMN = {column.name: number for number, column in enumerate(MANOEUVRE)}
FIRST_RISK = len(MANOEUVRE) - 2 * len(TABLE_ACCELERATIONS)
FIRST_REAR_RISK = FIRST_RISK + len(TABLE_ACCELERATIONS)
MIRRORED_SLOTS = (*reversed(range(len(TABLE_OFFSETS))), len(TABLE_OFFSETS))


def _names(values: tuple[float, ...]) -> tuple[str, ...]:
    return tuple(f"{value:g}" for value in values)


def observation_groups(config: SimConfig) -> dict[str, Group]:
    """Every group, by its field of `Observation`."""
    on_route = config.task == "route"
    has_hazards, rates = on_route and config.hazards, _names(CONFLICT_ACCELERATIONS)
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
            slot_names=rates,
            slots=len(rates) * bool(config.conflicts and config.max_partners),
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
            slot_names=_names(ROUTE_STATIONS),
            mask="route_mask",
            switch="task",
        ),
        "hazards": Group(
            columns=_HAZARD,
            slots=len(HAZARD_SLOTS) * has_hazards,
            slot_names=HAZARD_SLOTS,
            mask="hazard_mask",
            mirror_slot=lambda slot: (0, 1, 3, 2, 4, 5)[slot],
            switch="hazards" if on_route else "task",
        ),
        "stops": Group(
            columns=_STOP,
            slots=len(STOP_SLOTS) * on_route,
            slot_names=STOP_SLOTS,
            mask="stop_mask",
            switch="task",
        ),
        "route_risks": Group(
            columns=(Column("ahead"), Column("behind")),
            slots=len(rates) * has_hazards,
            slot_names=rates,
            switch="hazards" if on_route else "task",
        ),
        "manoeuvres": Group(
            columns=MANOEUVRE,
            slots=TABLE_SLOTS * (on_route and config.manoeuvres),
            slot_names=(*_names(TABLE_OFFSETS), "present"),
            mirror_slot=MIRRORED_SLOTS.__getitem__,
            switch="manoeuvres" if on_route else "task",
        ),
        "extra": Group((Column("value"),), config.extension.values if config.extension else 0),
    }


def shapes_of(groups: dict[str, Group]) -> dict[str, tuple[int, ...]]:
    """Return the shape of one row of each group and of each mask."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, group in groups.items():
        slots = () if group.slots is None else (group.slots,)
        shapes[name] = (*slots, len(group.columns))
        if group.mask:
            shapes[group.mask] = (
                (*slots, max(group.mask_columns) + 1) if group.mask_columns else slots
            )
    return shapes


def observation_shapes(config: SimConfig) -> dict[str, tuple[int, ...]]:
    """Return the shape of one row of each field, in the order of `Observation`."""
    shapes = shapes_of(observation_groups(config))
    return {name: shapes[name] for name in Observation._fields}


def only_read(config: SimConfig, fields: Collection[str]) -> SimConfig:
    """Switch off the groups that are not among these fields, nor needed for one."""
    conflicts = config.conflicts and "conflicts" in fields
    return replace(
        config,
        max_partners=config.max_partners * ("partners" in fields or conflicts),
        max_segments=config.max_segments * ("road" in fields),
        max_lights=config.max_lights * ("lights" in fields),
        rays=config.rays * ("rays" in fields),
        conflicts=conflicts,
        hazards=config.hazards and ("hazards" in fields or "route_risks" in fields),
        manoeuvres=config.manoeuvres and "manoeuvres" in fields,
    )


def is_mask(field: str) -> bool:
    return field.endswith("_mask")
