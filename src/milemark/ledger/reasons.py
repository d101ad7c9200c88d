"""The ledger's vocabulary: units, outcomes, and the closed list of reasons for a loss."""

from enum import StrEnum
from typing import Self


class Unit(StrEnum):
    FILE = "file"
    SCENE = "scene"
    FEATURE = "feature"
    MAP = "map"
    LANE = "lane"
    TRACK = "track"
    EPISODE = "episode"
    STEP = "step"
    ROLLOUT = "rollout"


class Outcome(StrEnum):
    KEPT = "kept"
    DROPPED = "dropped"  # a rule's decision
    FAILED = "failed"  # a fault in the input


class Reason(StrEnum):
    """Why an item was lost. docs/ledger.md explains each one."""

    outcome: Outcome

    def __new__(cls, value: str, outcome: Outcome = Outcome.DROPPED) -> Self:
        member = str.__new__(cls, value)
        member._value_ = value
        member.outcome = outcome
        return member

    # Files and scenes
    NOT_A_LOG = "not_a_log"
    ARCHIVE = "archive"
    DUPLICATE = "duplicate"
    UNREADABLE = "unreadable", Outcome.FAILED
    EMPTY_FILE = "empty_file", Outcome.FAILED
    TRUNCATED = "truncated", Outcome.FAILED
    BAD_CHECKSUM = "bad_checksum", Outcome.FAILED
    MALFORMED = "malformed", Outcome.FAILED
    TOO_LARGE = "too_large", Outcome.FAILED
    MISSING_MAP = "missing_map", Outcome.FAILED
    UNUSED_MAP = "unused_map"
    NO_WINDOW = "no_window"
    SHORT_WINDOW = "short_window"

    # Features
    NO_ANCHOR = "no_anchor"
    FEATURE_ERROR = "feature_error", Outcome.FAILED

    # Scenes that the filter does not select
    NO_FUTURE = "no_future"
    TAG_NOT_CHOSEN = "tag_not_chosen"
    LOCATION_NOT_CHOSEN = "location_not_chosen"
    ID_NOT_CHOSEN = "id_not_chosen"
    EGO_TOO_STILL = "ego_too_still"
    LIGHTS_NOT_CHOSEN = "lights_not_chosen"
    OVERLAPS_VALIDATION = "overlaps_validation"

    # Tracks that nobody can use
    NON_FINITE = "non_finite", Outcome.FAILED
    OUT_OF_RANGE = "out_of_range", Outcome.FAILED

    # Tracks that are not controlled
    NOT_A_VEHICLE = "not_a_vehicle"
    NOT_CHOSEN = "not_chosen"
    ABSENT_AT_START = "absent_at_start"
    GOAL_TOO_NEAR = "goal_too_near"
    LOG_COLLISION = "log_collision"
    LOG_OFFROAD = "log_offroad"
    OFF_MAP = "off_map"

    # Tracks that are controlled, but are no demonstration
    NO_LOG = "no_log"
    TOO_SHORT = "too_short"
    GAP_TOO_LONG = "gap_too_long"
    TOO_FAST = "too_fast"
    HARD_ACCELERATION = "hard_acceleration"
    HEADING_JUMP = "heading_jump"

    # Episodes of traces
    EMPTY_RECORD = "empty_record"
    RAGGED = "ragged"
    MISSING_KEY = "missing_key"
    NON_FINITE_REWARD = "non_finite_reward"
    BAD_ACTION = "bad_action"

    # Maps and lanes on which no traffic is generated
    NO_DRIVABLE_LANE = "no_drivable_lane"
    LANE_TOUCHES_EDGE = "lane_touches_edge"
    LANE_TOO_NARROW = "lane_too_narrow"
    LANE_TOO_TIGHT = "lane_too_tight"

    # What rollout and evaluate leave aside
    HELD_OUT = "held_out"
    TRAINING_SPLIT = "training_split"
    NOT_SAMPLED = "not_sampled"

    # Tracks and rollouts in which the search finds no counted failure
    FAILS_UNEDITED = "fails_unedited"
    NO_FAILURE_FOUND = "no_failure_found"
    NO_CRASH = "no_crash"
    OTHER_FAULT = "other_fault"
    SHIFT_TEST = "shift_test"
    IMPLAUSIBLE_EDIT = "implausible_edit"
    HITS_ANOTHER_FIRST = "hits_another_first"
    DRIVER_TOO_SLOW = "driver_too_slow"
    NOT_AT_FRONT = "not_at_front"
    ALARM_TOO_EARLY = "alarm_too_early"
    UNAVOIDABLE = "unavoidable"
    NOT_REPLAYED = "not_replayed"
    SAME_FAMILY = "same_family"
