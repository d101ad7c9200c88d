"""What a driven agent sees: each group of the observation, declared once.

`observe/order.py` calls the kernels that fill the groups. `make docs-tables` writes their columns
into docs/observations.md.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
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
    """What each of N driven agents observes, in its own frame.

    A group is a float32 tensor [N, slots, columns], or [N, columns] for `ego`. Its values lie in
    [-1, 1], and are 0 where its mask is False. A group that is switched off, or that belongs to
    the other task, has no slots.
    """

    ego: Values  #: The agent's own state, and its relation to its route or goal.
    partners: Values  #: The nearest other agents.
    partner_mask: Values  #: bool [N, slots]: which slots of `partners` are filled.
    road: Values  #: The nearest segments of lanes, painted lines and road edges.
    road_mask: Values  #: bool [N, slots]: which slots of `road` are filled.
    lights: Values  #: The nearest traffic lights ahead.
    light_mask: Values  #: bool [N, slots]: which slots of `lights` are filled.
    rays: Values  #: Range-finder readings.
    ray_mask: Values  #: bool [N, rays, 2]: whether each ray hit a road edge, and an agent.
    conflicts: Values  #: The collision risk of 18 simple manoeuvres.
    route: Values  #: Points of the route ahead.
    route_mask: Values  #: bool [N, slots]: which slots of `route` are filled.
    hazards: Values  #: The six agents that matter most along the route.
    hazard_mask: Values  #: bool [N, slots]: which slots of `hazards` are filled.
    stops: Values  #: The next traffic light and the next stop sign.
    stop_mask: Values  #: bool [N, slots]: which slots of `stops` are filled.
    route_risks: Values  #: The collision risk of six accelerations along the route.
    manoeuvres: Values  #: The manoeuvre table.
    extra: Values  #: Inputs that only the route policies of version 0.2.0 read.


@dataclass(frozen=True)
class Column:
    """One column of a group. It stores a quantity q, by default as q / scale."""

    name: str
    scale: float = 1.0  # the quantity that its value is measured against
    mirror: str = ""  # what it holds once left and right are swapped: "-" for its own negative
    meaning: str = field(default="", compare=False)  # what q is
    unit: str = field(default="", compare=False)
    formula: str = field(default="", compare=False)  # of the stored value, if it is not q / scale

    def means(self, meaning: str, unit: str = "", formula: str = "") -> "Column":
        """Return this column with its description for the docs."""
        return replace(self, meaning=meaning, unit=unit, formula=formula)


class Group(NamedTuple):
    columns: tuple[Column, ...]
    slots: int | None = None  # None for a single row
    mask: str = ""  # the field that says which slots are filled
    mask_columns: tuple[int, ...] = ()  # of the mask, which of them covers each column
    is_set: bool = False  # the slots' order means nothing, and a network is given the mask
    mirror_slot: Callable[[int], int] = int  # the slot that each becomes in a mirror
    switch: str = ""  # the setting of `sim` that turns it off
    slot_names: tuple[str, ...] = ()  # where each slot has a meaning of its own


def _frame(point: str, direction: str, reach: float, formula: str) -> tuple[Column, ...]:
    return (
        Column("x", reach).means(f"Position of {point}, forward", "m", formula),
        Column("y", reach, "-").means(f"Position of {point}, to the left", "m", formula),
        Column("cos").means(f"Cosine of {direction}, relative to the ego's heading"),
        Column("sin", 1, "-").means(f"Sine of {direction}, relative to the ego's heading"),
    )


def _gap(name: str, meaning: str) -> Column:
    return Column(name, NEAR_GAP).means(meaning, "m", f"{0.75 * NEAR_GAP:g} / (q + {NEAR_GAP:g})")


def _distance(name: str, meaning: str) -> Column:
    return Column(name, NEAR_GAP).means(meaning, "m", f"{NEAR_GAP / 2:g} / (q + {NEAR_GAP:g})")


def _acceleration(name: str, meaning: str) -> Column:
    return Column(name, ACCELERATION).means(meaning, "m/s²")


def _margin(name: str, meaning: str) -> Column:
    return Column(name, MARGIN).means(meaning, "m/s")


def _flag(name: str, condition: str) -> Column:
    return Column(name).means(f"1 if {condition}")


_SIZE = (
    Column("length", LENGTH).means("Length of the box", "m"),
    Column("width", WIDTH).means("Width of the box", "m"),
)
_OWN = (Column("speed", SPEED).means("Speed, negative in reverse", "m/s"), *_SIZE)
_COLOURS = (
    _flag("stop", "the light is red"),
    _flag("caution", "the light is amber"),
    _flag("go", "the light is green"),
)
GOAL_EGO = (
    *_OWN,
    Column("goal_cos").means("Cosine of the goal's bearing"),
    Column("goal_sin", 1, "-").means("Sine of the goal's bearing"),
    Column("goal_distance", LOG_DISTANCE).means(
        "Distance to the goal", "m", f"ln(1 + q) / {LOG_DISTANCE:g}"
    ),
    Column("goal_steer", 1, "-").means("The curvature action whose arc passes through the goal"),
    Column("time_left", SECONDS).means("Time until the scene ends", "s"),
    Column("goal_acceleration").means("The constant acceleration action that arrives just then"),
)
ROUTE_EGO = (
    *_OWN,
    Column("offset", ASIDE, "-").means("Lateral offset to the left of the route", "m"),
    Column("heading_error", 1, "-").means("Sine of the heading, relative to the route"),
    Column("desired_speed", SPEED).means("Desired speed, negative on a reversed route", "m/s"),
    Column("route_steer", 1, "-").means("The curvature action that follows the route"),
    _margin("bend_margin", "Comfortable speed for the bends ahead, minus the speed"),
    _margin("speed_margin", "Allowed speed, minus the speed"),
    _flag("has_speed_limit", "the speed limit is known"),
    _acceleration("acceleration", "Current acceleration"),
    Column("last_steer", 1, "-").means("The previous curvature action"),
)
DESIRED_SPEED = ROUTE_EGO.index(Column("desired_speed", SPEED))
STEER = 6  # in either: the column with the curvature action that pursues the goal or the route
_PARTNER = (
    Column("vx", SPEED).means("Its velocity, forward", "m/s"),
    Column("vy", SPEED, "-").means("Its velocity, to the left", "m/s"),
    *_SIZE,
    _flag("is_vehicle", "it is a vehicle"),
)
_SEGMENT = (
    Column("length", SEGMENT).means("Length of the segment", "m"),
    _flag("is_edge", "it is a road edge"),
    _flag("is_lane", "it is a lane's centre line. A painted line has neither flag"),
    Column("speed_limit", SPEED).means("The lane's speed limit, or 0 if unknown", "m/s"),
)
_RAY_NEARNESS = f"{RAY_GAP:g} / (q + {RAY_GAP:g})"
_RAY = (
    Column("edge", RAY_GAP).means("Gap to the first road edge", "m", _RAY_NEARNESS),
    Column("agent", RAY_GAP).means("Gap to the first agent", "m", _RAY_NEARNESS),
    Column("closing", RAY_GAP).means(
        "Closing speed on that agent", "m/s", f"q / (gap + {RAY_GAP:g})"
    ),
)
_CONFLICT = (
    Column("right", 1, "left").means("Risk of the acceleration, with a swerve to the right"),
    Column("straight").means("Risk of the acceleration, holding the course"),
    Column("left", 1, "right").means("Risk of the acceleration, with a swerve to the left"),
)
_LANE_NEARNESS = "max(0, 1 - q / 4)"
_ROUTE_POINT = (
    Column("x", ROUTE_REACH).means("Position of the point, forward", "m"),
    Column("y", ROUTE_REACH, "-").means("Position of the point, to the left", "m"),
    Column("left_room", ASIDE, "right_room").means("Room to the left road edge, up to 5 m", "m"),
    Column("right_room", ASIDE, "left_room").means("Room to the right road edge, up to 5 m", "m"),
    Column("crossing_lane").means("Distance to a crossing or joining lane", "m", _LANE_NEARNESS),
    Column("oncoming_lane").means("Distance to an oncoming lane", "m", _LANE_NEARNESS),
)
_HAZARD = (
    _gap("nearness", "Gap between bumpers along the route. The value is negated if it is behind"),
    Column("aside", ASIDE, "-").means("Its lateral offset to the left of the ego", "m"),
    Column("side_nearness").means("Lateral gap between the boxes", "m", "1 / (1 + q)"),
    Column("facing").means("Cosine of its heading, relative to the route"),
    Column("slant", 1, "-").means("Sine of its heading, relative to the route"),
    Column("relative_speed", SPEED).means("Its speed along the route, minus the ego's", "m/s"),
    Column("across_speed", SPEED, "-").means("Its speed across the route, to the left", "m/s"),
    _acceleration("acceleration", "Its acceleration"),
    Column("yaw_rate", 1, "-").means("Its yaw rate", "rad/s"),
    _flag("is_vehicle", "it is a vehicle"),
    Column("enters", FORECAST).means(
        "Time until it enters the ego's path", "s", f"max(0, 1 - q / {FORECAST:g})"
    ),
    Column("leaves", FORECAST).means("Time until it leaves that path", "s"),
    _gap("conflict_nearness", "Distance that the ego can drive before the conflict point"),
    _acceleration("braking", "Deceleration needed to avoid it. For the follower, the follower's"),
)
_STOP = (
    _gap("nearness", "Distance to where the ego must stop for the line"),
    _acceleration("braking", "Deceleration needed to stop there"),
    _flag("stop", "the light is red, or the ego has yet to stop for the sign"),
    _flag("caution", "the light is amber"),
    _flag("go", "the light is green, or the ego has stopped for the sign"),
    _flag("yield", "the ego may go on after giving way, as at a sign or in a right turn on red"),
    _flag("remembered", "the light has gone out of sight, and this is its last colour"),
)
_ROUTE_RISK = (
    Column("ahead").means("Risk of the acceleration, from agents ahead"),
    Column("behind").means("Risk of the acceleration, from agents behind"),
)
MANOEUVRE = (
    Column("offset", OFFSET, "-").means("The path's target offset, to the left of the route", "m"),
    Column("shift", OFFSET).means("Absolute difference from the ego's current offset", "m"),
    Column("steer", 1, "-").means("The curvature action that begins the path"),
    Column("speed", SPEED).means("Speed at the start of the path", "m/s"),
    _margin("limit_margin", "Speed limit, minus that speed"),
    _margin("bend_margin", "Comfortable speed for the bends ahead, minus that speed"),
    _distance("line", "Distance to where a light or a sign obliges the ego to stop"),
    _distance("edge", "Distance along the path to a road edge"),
    _distance("standing", "Distance along the path to a stationary box"),
    _distance("stopping", "Distance to where a moving agent would stop, braking at 5 m/s²"),
    _distance("stall", "Distance to the first stall: an obstacle that will not move with traffic"),
    _distance("stall_end", "Distance to the far end of the last stall"),
    _distance("oncoming", "Distance at which the ego, speeding up to pass, meets oncoming traffic"),
    _acceleration("line_braking", "Deceleration needed to stop for `line`"),
    _acceleration("braking", "Deceleration needed for `edge`, `standing` and `stopping`"),
    Column("squeeze").means("How closely the path passes edges and stationary boxes, from 0 to 1"),
    Column("wrong_way").means("Share of the ego's width that would be in an oncoming lane"),
    Column("junction").means("The greatest `crossing_lane` of the route in the next 20 m"),
    Column("across").means("How far the nearest box is turned across the route, from 0 to 1"),
    Column("waited", SECONDS).means("Time at walking pace or less, with no red light ahead", "s"),
    Column("temper").means("The driver's fixed boldness, from -1 to 1, which breaks ties"),
    *(
        Column(f"{name} at {rate:g}").means(f"Risk of holding {rate:g} m/s², from {others}")
        for name, others in (("risk", "agents ahead and beside"), ("rear risk", "followers"))
        for rate in TABLE_ACCELERATIONS
    ),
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
    reach = config.radius + SEGMENT / 2
    per_radius, per_reach = "q / radius", f"q / (radius + {SEGMENT / 2:g})"
    return {
        "ego": Group(ROUTE_EGO if on_route else GOAL_EGO),
        "partners": Group(
            columns=(*_frame("its centre", "its heading", config.radius, per_radius), *_PARTNER),
            slots=config.max_partners,
            mask="partner_mask",
            is_set=True,
            switch="max_partners",
        ),
        "road": Group(
            columns=(*_frame("the midpoint", "its direction", reach, per_reach), *_SEGMENT),
            slots=config.max_segments,
            mask="road_mask",
            is_set=True,
            switch="max_segments",
        ),
        "lights": Group(
            columns=(*_frame("the stop point", "its lane", config.radius, per_radius), *_COLOURS),
            slots=config.max_lights,
            mask="light_mask",
            is_set=True,
            switch="max_lights",
        ),
        "rays": Group(
            columns=_RAY,
            slots=config.rays,
            mask="ray_mask",
            mask_columns=(0, 1, 1),
            mirror_slot=lambda ray: config.rays - 1 - ray,
            switch="rays",
        ),
        "conflicts": Group(
            columns=_CONFLICT,
            slot_names=rates,
            slots=len(rates) * bool(config.conflicts and config.max_partners),
            switch="conflicts" if config.max_partners else "max_partners",
        ),
        "route": Group(
            columns=_ROUTE_POINT,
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
            columns=_ROUTE_RISK,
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


def is_mask(name: str) -> bool:
    return name.endswith("_mask")
