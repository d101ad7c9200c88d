"""A nuPlan log's clock, and the windows that it is cut into."""

import sqlite3
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.reasons import Reason
from milemark.readers.config import NuplanConfig
from milemark.readers.problems import MAX_LOG_ROWS, BadInput, check_limit
from milemark.scene import TIME_STEP

CLOCK_SLACK = 0.03  # seconds: a step with no frame this near is invalid
NO_FRAME = -1


class Clock(NamedTuple):
    """A log's F frames, in order of time."""

    tokens: list[bytes]
    seconds: Array  # [F], from the first
    tags: list[tuple[int, str]]  # frame and type, in order


def read_clock(database: sqlite3.Connection) -> Clock:
    (count,) = database.execute("select count(*) from lidar_pc").fetchone()
    if not count:
        raise BadInput(Reason.EMPTY_FILE, "the log has no frames")
    check_limit(count, MAX_LOG_ROWS, "frames")
    frames = database.execute("select token, timestamp from lidar_pc order by timestamp, token")
    tokens, times = zip(*frames, strict=True)
    frame_of = {token: frame for frame, token in enumerate(tokens)}
    tagged = database.execute(
        "select lidar_pc_token, type || '' from scenario_tag where type is not null"
    )
    tags = {(frame_of[token], tag) for token, tag in tagged if token in frame_of}
    if not all(isinstance(token, bytes) for token in tokens):
        raise ValueError("a frame's token is not a blob")
    return Clock(list(tokens), (np.array(times, np.int64) - times[0]) / 1e6, sorted(tags))


def _by_tags(clock: Clock, stride: float) -> list[int]:
    """Tags repeat on adjacent frames, so each rests for a stride."""
    anchors = set()
    rested: dict[str, float] = {}
    for frame, tag in clock.tags:
        if clock.seconds[frame] >= rested.get(tag, 0):
            anchors.add(frame)
            rested[tag] = clock.seconds[frame] + stride - CLOCK_SLACK
    return sorted(anchors)


def anchors(clock: Clock, config: NuplanConfig) -> list[int]:
    """Return the frames that name the windows."""
    if config.tokens:
        wanted = {token.lower() for token in config.tokens}
        found = [frame for frame, token in enumerate(clock.tokens) if token.hex() in wanted]
        if not found:
            raise BadInput(Reason.NO_WINDOW, "it has no frame in cache.nuplan.tokens")
        return found
    if config.windows == "tags":
        if not clock.tags:
            detail = "it has no tagged frame, and cache.nuplan.windows is tags"
            raise BadInput(Reason.NO_WINDOW, detail)
        return _by_tags(clock, config.stride)
    turn = np.floor((clock.seconds + CLOCK_SLACK) / config.stride)
    first = np.unique(turn, return_index=True)[1]
    return first[(first == 0) | (clock.seconds[first] + TIME_STEP < clock.seconds[-1])].tolist()


def window_frames(seconds: Array, anchor: int, config: NuplanConfig) -> tuple[Array, int]:
    """Return the frame or NO_FRAME at each 0.1 s step of a window, and the anchor's step.

    A window is cut to its log. One that follows others and is cut short is a stub, and is dropped.
    """
    steps = round(config.seconds / TIME_STEP) + 1
    before = round(config.lead / TIME_STEP) if config.is_anchored else 0
    offsets = np.arange(steps) - before
    times = seconds[anchor] + offsets * TIME_STEP
    is_logged = (times > -CLOCK_SLACK) & (times < seconds[-1] + CLOCK_SLACK)
    times = times[is_logged]
    if anchor and not config.is_anchored and len(times) < steps:
        raise BadInput(
            Reason.SHORT_WINDOW,
            f"the log ends {times[-1] - times[0]:.1f} s into it, "
            f"and cache.nuplan.seconds is {config.seconds:g}",
        )
    nearest = np.rint(np.interp(times, seconds, np.arange(len(seconds)))).astype(int)
    frames = np.where(np.abs(seconds[nearest] - times) <= CLOCK_SLACK, nearest, NO_FRAME)
    return frames, int((offsets[is_logged] < 0).sum())
