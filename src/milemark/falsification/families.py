"""The families of edits. Each turns points of the unit cube into edits aimed at a drive."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.falsification.proof import ARC, SPEED
from milemark.falsification.shapes import SPACING
from milemark.falsification.sites import ADDED, MOTORWAY, Site
from milemark.falsification.tracks import (
    AS_LOGGED,
    EDIT,
    LONG_AGO,
    NEVER,
    STRAIGHT,
)
from milemark.geometry.bodies import COS, SIN
from milemark.routes import points
from milemark.scene import TIME_STEP, AgentKind

# The axes of the cube. WHERE picks a moment of the unedited drive, and DELAY is how much later
# than the driver the other gets to that place.
WHERE, DELAY, PACE, AIM, CHANGE_LEAD, NEW_PACE, RATE, SIDE, SWERVE, SLANT, FIRST_RATE = range(11)
AXES = 11
CREEP = 0.5  # m/s
LEAST_ACROSS = 0.7  # the sine of the angle between a crossing and the drive
STEEPEST_SLANT = 0.6  # of a crossing: metres along the road for each across it


class Family(NamedTuple):
    words: str  # what the other does
    places: Callable[[Site], int]  # how many places WHERE chooses between
    edits: Callable[[Site, Array], Array]  # from [AXES, n]


def _span(share: Array, low: float | Array, high: float | Array) -> Array:
    return low + share * (high - low)


def _pick(options: Array, share: Array) -> Array:
    return options[np.minimum((share * len(options)).astype(int), len(options) - 1)]


def _new_speed(share: Array, speed: Array, top: float | Array) -> Array:
    """From a stop, by way of a creep and of no change, up to the top speed."""
    creep = np.minimum(np.interp(share, (0.05, 0.1, 0.45), (0, 0.15, CREEP)), speed)
    slower = _span(np.clip((share - 0.45) / 0.25, 0, 1), creep, speed)
    return slower + np.maximum(top - speed, 0) * np.clip((share - 0.85) / 0.15, 0, 1)


def _rideable(speed: Array) -> Array:
    """A cyclist who would go too slowly to balance stops."""
    return np.where(speed < 1.0, 0.0, speed)


def _overlap(share: Array) -> Array:
    """From 1, at the side that the other comes from, to -1. Small overlaps are drawn most often."""
    return np.interp(share, (0, 0.55, 0.85, 1), (1, 0.7, -0.7, -1))


def _arrival(step: Array, share: Array) -> Array:
    """When the other is at the place. Most are on time, and some allow for a driver who slows."""
    return step * TIME_STEP + _span(share, -0.6, 1.0) ** 3


def _from_kerb(site: Site, u: Array, kind: AgentKind, slowest: float, fastest: float) -> Array:
    """Someone waits behind the kerb, crosses in a straight line, and may change pace on the way."""
    step, agent = _pick(site.steps, u[WHERE]), site.ground.spare(kind)
    route, half_sizes = site.stage.route, site.stage.half_sizes
    half_length, half_width = half_sizes[site.stage.ego]
    point = np.rint((site.drive[step, ARC] + half_length) / SPACING).astype(int)
    point = point.clip(0, len(site.kerbs) - 1)
    arrives, front = _arrival(step, u[DELAY]), site.fronts[step]
    widths = np.linalg.norm(site.kerbs[point] - front[:, None], axis=2)
    in_time = widths < fastest * arrives[:, None]
    side = np.where(in_time.all(axis=1), u[SIDE] > 0.5, in_time[:, 1]).astype(int)
    across = np.fmax(widths[np.arange(len(side)), side], 0)
    slant = np.rint(_span(u[SLANT], -1, 1) * STEEPEST_SLANT * across / SPACING).astype(int)
    start = site.kerbs[(point + slant).clip(0, len(site.kerbs) - 1), side]
    has_kerb = ~np.isnan(start[:, 0])
    start[~has_kerb] = 0
    left = site.drive[step, SIN : COS - 1 : -1] * (-1, 1)
    aside = _overlap(u[AIM]) * (half_width + half_sizes[agent, 0]) * (1 - 2 * side)
    dx, dy = (front + left * aside[:, None] - start).T
    metres = np.hypot(dx, dy)
    has_kerb &= np.abs(dx * left[:, 0] + dy * left[:, 1]) > LEAST_ACROSS * metres

    speed = _span(u[PACE], (1.2 * metres / arrives).clip(slowest, fastest), fastest)
    first_rate, rate = _span(u[FIRST_RATE], 0.6, 2.0), _span(u[RATE], 0.5, 2.0)
    new_speed = _new_speed(u[NEW_PACE], speed, fastest)
    if kind == AgentKind.CYCLIST:
        new_speed = _rideable(new_speed)
    lead = np.sqrt(u[CHANGE_LEAD]) * np.minimum(
        0.7 * arrives, 5
    )  # seconds from the change to the arrival
    changing = np.minimum(np.abs(new_speed - speed) / rate, lead)
    change = np.sign(new_speed - speed) * rate * changing
    before = np.maximum(metres - speed * lead - change * (lead - changing / 2), 0.1)
    reached = np.minimum(speed, np.sqrt(2 * first_rate * before))
    sets_off = arrives - lead - before / reached - reached / (2 * first_rate)

    edits = np.zeros(len(step), EDIT)
    edits["agent"], edits["path"], edits["heading"] = agent, STRAIGHT, np.arctan2(dy, dx)
    edits["x"], edits["y"], edits["z"] = start[:, 0], start[:, 1], route[point, points.Z]
    edits["sets_off"], edits["first_rate"] = np.where(has_kerb, sets_off, LONG_AGO), first_rate
    edits["speed"], edits["new_speed"] = speed, new_speed
    edits["change_time"], edits["change_rate"] = arrives - lead, rate
    return edits


def _on_path(site: Site, u: Array, meeting: Array, kind: AgentKind, speed: Array) -> Array:
    """Someone who would be at a meeting at about the driver's time, or start as logged."""
    is_added = meeting["logged"] == ADDED
    arrives = _arrival(meeting["step"], u[DELAY])
    edits = np.zeros(len(meeting), EDIT)
    edits["agent"] = np.where(is_added, site.ground.spare(kind), meeting["logged"])
    edits["path"], edits["sets_off"], edits["first_rate"] = meeting["path"], LONG_AGO, 1.0
    edits["arc"] = np.where(is_added, meeting["arc"], meeting["first_arc"])
    edits["arc_time"] = np.where(is_added, arrives, 0)
    edits["speed"] = np.where(is_added, speed, AS_LOGGED)
    edits["change_time"] = arrives - _span(u[CHANGE_LEAD], 0.5, 5)
    edits["new_speed"] = _new_speed(u[NEW_PACE], speed, meeting["top_speed"])
    is_faster = edits["new_speed"] >= speed
    edits["change_rate"] = _span(u[RATE], 1.0, np.where(is_faster | ~is_added, 2.8, 5.5))
    edits["offset"] = edits["new_offset"] = meeting["first_offset"]
    edits["swerve_time"] = NEVER
    return edits


def _swerve(edits: Array, u: Array, meeting: Array, offset: Array) -> Array:
    edits["new_offset"], edits["swerve_seconds"] = offset, _span(u[SWERVE], 2.0, 5.0)
    share = _span(u[SLANT], 0.5, 1.5)  # of the swerve that is done when the driver gets there
    edits["swerve_time"] = meeting["step"] * TIME_STEP - share * edits["swerve_seconds"]
    return edits


def _pedestrian(site: Site, u: Array) -> Array:
    return _from_kerb(site, u, AgentKind.PEDESTRIAN, 0.7, 3.0)


def _cyclist(site: Site, u: Array) -> Array:
    """Half of them cross from the kerb. The others ride beside the lane, and move into it."""
    own = site.meetings.ahead[site.meetings.ahead["logged"] == ADDED]
    meeting, speed = _pick(own, u[WHERE]), _span(u[PACE], 2.5, 6.5)
    riding = _on_path(site, u, meeting, AgentKind.CYCLIST, speed)
    riding["arc"] += 1.0
    riding["new_speed"] = _rideable(np.minimum(riding["new_speed"], 6.5))
    riding["change_rate"] = _span(u[RATE], 0.8, 2.0)
    riding["offset"] = -_span(u[SIDE], 1.6, 2.4)
    _swerve(riding, u, meeting, meeting["offset"] + _span(u[AIM], -1.2, 0.5))
    there = site.stage.route[(meeting["arc"] / SPACING).astype(int)]
    is_street = there[:, points.LIMIT] <= MOTORWAY
    is_street &= there[:, points.RIGHT_ROOM] < points.MAX_ROOM  # it keeps to the kerb
    crossing = _from_kerb(site, u, AgentKind.CYCLIST, 2.0, 5.5)
    return np.where((u[SWERVE] > 0.5) & is_street, riding, crossing)


def _crossing(site: Site, u: Array) -> Array:
    meeting = _pick(site.meetings.crossing, u[WHERE])
    speed = np.maximum(_span(u[PACE], -0.2, 1), 0) * meeting["top_speed"]  # some wait, and pull out
    edits = _on_path(site, u, meeting, AgentKind.VEHICLE, speed)
    waits = (speed == 0) & (meeting["logged"] == ADDED)
    edits["arc"] -= 3.3 * _overlap(u[AIM]) * (meeting["logged"] == ADDED)
    edits["new_speed"][waits] = _new_speed(u[NEW_PACE], *[meeting["top_speed"]] * 2)[waits]
    edits["change_rate"][waits] = _span(u[RATE], 1.0, 2.8)[waits]
    return edits


def _cut_in(site: Site, u: Array) -> Array:
    meeting = _pick(site.meetings.beside, u[WHERE])
    own = np.minimum(site.drive[meeting["step"], SPEED], meeting["top_speed"])
    edits = _on_path(site, u, meeting, AgentKind.VEHICLE, _span(u[PACE], 0.2, 1) * own)
    edits["arc"] += 2.0 * (meeting["logged"] == ADDED)
    return _swerve(edits, u, meeting, meeting["offset"] * _span(u[AIM], 0.4, 1.0))


def _braking_lead(site: Site, u: Array) -> Array:
    meeting = _pick(site.meetings.ahead, u[WHERE])
    own = np.minimum(site.drive[meeting["step"], SPEED], meeting["top_speed"])
    speed = _span(u[PACE], 0.5, 1) * own
    edits = _on_path(site, u, meeting, AgentKind.VEHICLE, speed)
    is_added = meeting["logged"] == ADDED
    edits["arc"] += 2.3 * is_added
    edits["offset"] = edits["new_offset"] = edits["offset"] + _span(u[AIM], -0.7, 0.7) * is_added
    edits["new_speed"] = speed * np.maximum(_span(u[NEW_PACE], -0.5, 0.5), 0)
    edits["change_rate"] = _span(u[RATE], 2.0, 5.8)
    return edits


def _stopped_vehicle(site: Site, u: Array) -> Array:
    """It stands in the lane, or partly in it."""
    meeting = _pick(site.meetings.ahead[site.meetings.ahead["logged"] == ADDED], u[WHERE])
    edits = _on_path(site, u, meeting, AgentKind.VEHICLE, np.zeros(len(meeting)))
    edits["arc"] += 2.0
    edits["offset"] = edits["new_offset"] = meeting["offset"] + 2.0 * _overlap(u[AIM]) * np.sign(
        u[SIDE] - 0.5
    )
    edits["change_time"] = NEVER
    return edits


def _on_own_way(site: Site) -> int:
    return int(np.count_nonzero(site.meetings.ahead["logged"] == ADDED))


FAMILIES = {
    "pedestrian": Family("a pedestrian crosses", _on_own_way, _pedestrian),
    "cyclist": Family("a cyclist crosses or moves over", _on_own_way, _cyclist),
    "crossing": Family(
        "a vehicle crosses or merges", lambda site: len(site.meetings.crossing), _crossing
    ),
    "cut_in": Family("a vehicle cuts in", lambda site: len(site.meetings.beside), _cut_in),
    "braking_lead": Family(
        "the vehicle ahead brakes", lambda site: len(site.meetings.ahead), _braking_lead
    ),
    "stopped_vehicle": Family("a vehicle stands in the way", _on_own_way, _stopped_vehicle),
}
