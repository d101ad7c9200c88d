"""What a gated policy observes besides the simulator's own groups, and its kernels' tables."""

from milemark.jit.records import Flag, Float, Int
from milemark.sim.observation import (
    ACCELERATION,
    FORECAST,
    NEAR_GAP,
    ROUTE_EGO,
    SPEED,
    Column,
    Group,
)

CURVATURE = 0.3  # 1/m that reads as 1
PATH_SLOTS = ("priority", "next", "entered")
COURTESIES = ("giving_way", "keeping_clear")  # the ceilings that are for others' sake
CEILING_SLOTS = ("bend", "light", "lead", "contact", *COURTESIES)
_ADVICE = ("idm_acceleration", "least_push", "most_push", "most_left", "most_right")
EGO = (*ROUTE_EGO, *map(Column, _ADVICE))
IDM_ACCELERATION, LEAST_PUSH, MOST_PUSH, MOST_LEFT, MOST_RIGHT = range(len(ROUTE_EGO), len(EGO))
PATH = (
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

GROUPS = {
    "ego": Group(EGO),
    "paths": Group(PATH, len(PATH_SLOTS), slot_names=PATH_SLOTS),
    "ceilings": Group((Column("action"),), len(CEILING_SLOTS), slot_names=CEILING_SLOTS),
}
# Where each of those groups begins in `obs.extra`.
FIRST_PATH = len(EGO)
FIRST_CEILING = FIRST_PATH + len(PATH_SLOTS) * len(PATH)
VALUES = FIRST_CEILING + len(CEILING_SLOTS)


class Rooms:
    """Metres along an actor's route."""

    safe_room: Float  # to where the first of those in its way could stop
    open_room: Float  # to the first of those who will block its way for a while
    waiting_room: Float  # to where it should wait for that, so as to block nobody


class ConflictZone:
    """Where another vehicle's path cuts an actor's route."""

    urgency: Float  # 0 if there is none. Of those that could fill a slot, the most urgent does
    slot: Int
    gap: Float  # metres that the actor can drive before it is in that path; negative once it is
    clear_gap: Float  # and until it has left it
    its_gap: Float  # metres that the other can drive before it is on the route
    arrives: Float  # seconds that this takes it
    faces_red: Flag  # it has yet to cross the line of a red light, on its way here
    faces_sign: Flag  # or of a stop sign
    spare_seconds: Float  # that would be left of those, if the actor drove on and cleared the path
