"""What a step returns, and what is known of each row's episode."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim.observation import Observation
from milemark.sim.tables import State


class StepResult(NamedTuple):
    """Each [N], but for `obs`. A row whose episode ended in an earlier step is 0 and False."""

    obs: Observation
    reward: Tensor
    terminated: Tensor  # its episode ended in this step, at the goal or by a contact
    truncated: Tensor  # its scene ended in this step, and nothing terminated it
    active: Tensor  # it is being driven after this step
    collision: Tensor  # at some tick of this step
    offroad: Tensor
    red_light: Tensor


class Events(NamedTuple):
    """What has happened to each row since its reset, [N]. A step is the scene's; -1 is never."""

    last_step: Array
    goal_step: Array
    collision_step: Array
    offroad_step: Array
    red_light_step: Array
    hit_agent: Array  # an index into the scene's agents
    hit_edge: Array  # an index into the scene's map
    ade: Array  # metres; NaN while it has shared no step with its log, the first aside


def events_of(state: State) -> Events:
    mean_error = state.error_sum / np.maximum(state.error_ticks, 1)
    return Events(
        last_step=state.last_tick,
        goal_step=state.goal_tick,
        collision_step=state.collision_tick,
        offroad_step=state.offroad_tick,
        red_light_step=state.red_light_tick,
        hit_agent=state.hit_agent,
        hit_edge=state.hit_edge,
        ade=np.where(state.error_ticks, mean_error, np.nan),
    )
