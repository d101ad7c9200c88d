"""The words for scores, outcomes and the ledger's reasons, on pages and in the terminal."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from milemark.metrics.rows import UNSHIELDED

SCORES_FILE = "scores.json"
SEARCH_FOLDER, SEARCH_FILE = "search", "search.json"  # a run keeps its search in its evaluation
STAMP_PLACE = "<!-- run -->"  # in a report: where a copy of it names its run
SHIELD_PARTS = {"logs": "on logs", "endurance": "in endurance"}


class Figure(NamedTuple):
    label: str
    form: str

    def show(self, value: float | None) -> str:
        return "unavailable" if value is None else format(value, self.form)


MODES = {
    "self_play": "Self-play",
    "log_replay": "Log replay",
    "idm": "Among IDM traffic",
    "learned_traffic": "Among learned traffic",
}
OUTCOME_WORDS = {
    "success": "success",
    "collision": "collision",
    "offroad": "left the road",
    "red_light": "ran a red light",
    "off_route": "left its route",
    "speeding": "speeding",
    "wrong_way": "drove against a lane",
    "stop_sign": "ran a stop sign",
    "too_slow": "too slow",
    "too_rough": "too rough",
    "timeout": "missed its goal",
}
FIGURES = {
    "success": Figure("success", ".1%"),
    "success_turning": Figure("success of turning", ".1%"),
    "success_hard": Figure("success of hard", ".1%"),
    "goal": Figure("goal", ".1%"),
    "collision": Figure("collision", ".1%"),
    "at_fault_collision": Figure("at fault", ".1%"),
    "offroad": Figure("off-road", ".1%"),
    "red_light": Figure("ran a red light", ".1%"),
    "speeding": Figure("speeding", ".1%"),
    "wrong_way": Figure("drove against a lane", ".1%"),
    "stop_sign": Figure("ran a stop sign", ".1%"),
    "log_artefact": Figure("excused contact with a late arrival", ".1%"),
    "ade": Figure("ADE m", ".2f"),
    "ade_successful": Figure("ADE of successes m", ".2f"),
    "arrival": Figure("mean arrival delay (s)", "+.2f"),
    "acceleration": Figure("mean |acc.| m/s2", ".2f"),
    "speed_distance": Figure("speed distribution's distance m/s", ".2f"),
    "acceleration_distance": Figure("acceleration distribution's distance m/s2", ".2f"),
    "score": Figure("score", ".3f"),
    "no_at_fault_collision": Figure("x no at-fault collision", ".3f"),
    "drivable_area": Figure("x drivable area", ".3f"),
    "making_progress": Figure("x making progress", ".3f"),
    "driving_direction": Figure("x driving direction", ".3f"),
    "progress": Figure("+ progress", ".3f"),
    "time_to_collision": Figure("+ time to collision", ".3f"),
    "speed_limit": Figure("+ speed limit", ".3f"),
    "comfort": Figure("+ comfort", ".3f"),
}
TERM_FAULTS = {  # what lowers each term of the score
    "no_at_fault_collision": "a collision at fault",
    "drivable_area": "a corner beyond a road edge",
    "making_progress": "hardly any progress",
    "driving_direction": "driving against a lane",
    "progress": "less distance than the human",
    "time_to_collision": "a time to collision under 0.95 s",
    "speed_limit": "driving over the speed limit",
    "comfort": "discomfort",
}
TRIAL_FIGURES = {  # of a comparison
    "braking.hits": Figure("pairs that fail at 3 m/s2", ".1%"),
    "braking.hits_at_6": Figure("pairs that fail at 6 m/s2", ".1%"),
    "endurance.incidents_per_100_km": Figure("incidents per 100 km", ",.1f"),
    "endurance.stuck": Figure("stuck", ".1%"),
    "endurance.violations_per_100_km": Figure("violations per 100 km", ",.1f"),
}
_KEY_FIGURES = {
    "goal": ("success", "score", "collision", "offroad", "ade", "acceleration"),
    "route": (
        "success",
        "score",
        "success_turning",
        "success_hard",
        "at_fault_collision",
        "progress",
        "ade",
    ),
}
TRIAL_COLUMNS = (
    "fails at 3 m/s2",
    "at 6 m/s2",
    "km",
    "incidents",
    "km per incident",
    "95% interval",
    "m/s",
    "reds run",
    "stuck",
    "violations",
)
REASON_WORDS = {
    "not_a_log": "not a driving log",
    "archive": "an archive that was not unpacked",
    "duplicate": "a copy of another",
    "unreadable": "could not be opened",
    "empty_file": "an empty file",
    "truncated": "cut off",
    "bad_checksum": "damaged",
    "malformed": "breaks its format's rules",
    "too_large": "too large to read",
    "missing_map": "its map was not found",
    "unused_map": "a map that no log uses",
    "no_window": "has no part to cut out",
    "short_window": "the stub at a log's end",
    "no_anchor": "too short for features",
    "feature_error": "a feature builder failed",
    "no_future": "has no logged future",
    "tag_not_chosen": "has none of the chosen tags",
    "location_not_chosen": "not from a chosen place",
    "id_not_chosen": "not among the chosen scenes",
    "ego_too_still": "its ego hardly moves",
    "lights_not_chosen": "its traffic lights are not as chosen",
    "overlaps_validation": "overlaps the validation data",
    "non_finite": "holds NaN or infinity",
    "out_of_range": "holds impossible values",
    "not_a_vehicle": "not a vehicle",
    "not_chosen": "its scene tests another agent",
    "absent_at_start": "not there at the start",
    "goal_too_near": "parked, or hardly moves",
    "log_collision": "its log overlaps another agent",
    "log_offroad": "its log touches a road edge",
    "off_map": "wholly off the road",
    "no_log": "has a mission, and no log",
    "too_short": "too short to learn from",
    "gap_too_long": "out of sight for too long",
    "too_fast": "implausibly fast",
    "hard_acceleration": "accelerates implausibly",
    "heading_jump": "its heading jumps",
    "empty_record": "has no steps",
    "ragged": "its fields differ in length",
    "missing_key": "lacks a field",
    "non_finite_reward": "its reward is NaN or infinite",
    "bad_action": "has an invalid action",
    "no_drivable_lane": "has too little drivable lane",
    "lane_touches_edge": "too near a road edge to drive",
    "lane_too_narrow": "too near an oncoming lane",
    "lane_too_tight": "bends too tightly",
    "held_out": "kept aside for scoring",
    "training_split": "used for training",
    "not_sampled": "beyond the budget",
    "fails_unedited": "fails without any edit",
    "no_failure_found": "no failure was found",
    "no_crash": "no crash",
    "other_fault": "another fault came first",
    "shift_test": "a crash tried 0.1 s earlier or later",
    "implausible_edit": "an implausible edit",
    "hits_another_first": "the other hits someone else first",
    "driver_too_slow": "the driver hardly moved",
    "not_at_front": "not hit with the front",
    "alarm_too_early": "in danger from the start",
    "unavoidable": "could not be avoided",
    "not_replayed": "does not replay",
    "same_family": "like one that was kept",
}


def reason_in_words(reason: str) -> str:
    return REASON_WORDS.get(reason, reason.replace("_", " "))


def drivers_of(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return each driver's scores: the subject's, its own without the shield, the baselines'."""
    alone = {UNSHIELDED: scores[UNSHIELDED]} if scores.get(UNSHIELDED) else {}
    return {scores["driver"]: scores, **alone, **scores["baselines"]}


def shield_words(scores: Mapping[str, Any]) -> str:
    """Say how often the shield acted, or nothing for a driver that has none."""
    shares = [
        f"{own['share']:.2%} of {own['decisions']:,} decisions {SHIELD_PARTS[part]}"
        for part, own in (scores.get("shield") or {}).items()
        if own
    ]
    if not shares:
        return ""
    return f"The shield overruled {', and '.join(shares)}."


def key_figures(task: str) -> tuple[str, ...]:
    """The figures of a mode that the terminal shows, and that baselines log."""
    return _KEY_FIGURES[task]


def seen_roads(roads: Mapping[str, Any] | None) -> str:
    """Say what endurance left out, or could not, because the driver was trained on its roads."""
    if not roads:
        return ""
    left_out = (
        f"Endurance leaves out {roads['left_out']:,.0f} of {roads['maps']:,.0f} maps "
        f"({roads['share_left_out']:.0%}), which share a road with the training scenes."
    )
    if roads["left_out"] == roads["maps"]:
        return f"{left_out} To score it, add maps or logs of other roads."
    if roads.get("held_out") is None:
        return f"{left_out} The policy file does not record its roads, so others may too."
    return (
        left_out if roads["held_out"] else "Endurance is on roads that the policy was trained on."
    )


def km_per_incident(endurance: Mapping[str, Any]) -> str:
    """Return the figure, or its lower bound where it rests on too little."""
    if endurance.get("creeps"):
        return "none: creeps"
    if endurance.get("lawless"):
        return "none: lawless"
    if endurance["km_per_incident"] is None:
        return f"over {math.floor(10 * endurance['km_per_incident_interval'][0]) / 10:,.1f}"
    return f"{endurance['km_per_incident']:,.1f}"


def trial_cells(scores: Mapping[str, Any]) -> list[str]:
    """One driver's braking test and endurance, under TRIAL_COLUMNS. "-" is unavailable."""
    braking, endurance = scores["braking"], scores["endurance"]
    cells = [f"{braking[name]} of {braking['pairs']}" for name in ("hits", "hits_at_6")]
    cells = cells if braking["pairs"] else ["-", "-"]
    if endurance is None:
        return cells + ["-"] * (len(TRIAL_COLUMNS) - len(cells))
    low, high = endurance["km_per_incident_interval"]
    return [
        *cells,
        f"{endurance['km']:,.0f}",
        f"{endurance['incidents']:,}",
        km_per_incident(endurance),
        "-" if high is None else f"{low:,.1f} to {high:,.1f}",
        f"{endurance['mean_speed']:.1f}",
        "-" if endurance["red_light"] is None else f"{endurance['red_light']:.2%}",
        f"{endurance['stuck']:.1%}",
        f"{endurance['violations']:,}" if "violations" in endurance else "-",
    ]
