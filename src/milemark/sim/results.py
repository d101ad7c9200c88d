"""What a step returns, and what is known of each row's episode."""

from typing import Generic, NamedTuple

from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim.observation import Observation, Values


class Feedback(NamedTuple, Generic[Values]):
    """The fields of a `StepResult` after `obs`, as kernels write them."""

    reward: Values
    terminated: Values
    truncated: Values
    active: Values
    collision: Values
    offroad: Values
    red_light: Values
    reward_terms: Values


class StepResult(NamedTuple):
    """Each [N], but for `obs`. A row whose episode ended in an earlier step is 0 and False."""

    obs: Observation[Tensor]
    reward: Tensor
    terminated: Tensor  # its episode ended in this step: at the goal, by a contact or off its route
    truncated: Tensor  # its scene, log or route ended in this step, and nothing terminated it
    active: Tensor  # it is being driven after this step
    collision: Tensor  # at some tick of this step
    offroad: Tensor
    red_light: Tensor
    reward_terms: Tensor  # [N, terms], weighted, as `config.reward_weights` names them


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
    off_route_step: Array
    route_distance: Array  # metres along its route
    logged_distance: Array  # likewise, that its log goes from the same start
    speeding_step: Array
    wrong_way_step: Array
    stop_sign_step: Array
    artefact_step: Array  # of a contact with a logged agent that appeared too late to avoid


class Mileage(NamedTuple):
    """What each row has driven in generated traffic since its world's reset, over all lives."""

    metres: Array  # of progress along its routes
    seconds: Array
    incidents: Array  # collisions, off-road contacts, and times that it left its route
    lights_passed: Array
    red_lights_run: Array
    was_stuck: Array
    violations: Array  # speeding, driving against a lane, and stop signs run
