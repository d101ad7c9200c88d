"""What a step returns, and what is known of each row's episode."""

from typing import Generic, NamedTuple

from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim.observation import Observation, Values


class StepBuffers(NamedTuple, Generic[Values]):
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
    """What `Simulator.step` returns. Each field is [N], unless it says otherwise.

    A row whose episode ended in an earlier step is 0 or False.
    """

    obs: Observation[Tensor]  #: The observation after the step.
    reward: Tensor  #: The sum of `reward_terms`.
    terminated: Tensor  #: The episode ended: at the goal, by a contact or off the route.
    truncated: Tensor  #: The scene, log or route ran out, and nothing terminated the episode.
    active: Tensor  #: The row is still driven after this step.
    collision: Tensor  #: It touched another agent at some tick of this step.
    offroad: Tensor  #: It touched a road edge at some tick of this step.
    red_light: Tensor  #: It ran a red light at some tick of this step.
    reward_terms: Tensor  #: Weighted terms [N, terms], in the order of `config.reward_weights`.


class Events(NamedTuple):
    """What has happened to each row since its reset, as arrays [N].

    A field that ends in `_step` is the scene step of the first such event, or -1 for never.
    """

    last_step: Array  #: The last step at which it was driven.
    goal_step: Array  #: It reached its goal.
    collision_step: Array  #: It touched another agent.
    offroad_step: Array  #: It touched a road edge.
    red_light_step: Array  #: It ran a red light.
    hit_agent: Array  #: The index of the agent that it hit, in the scene's `agents`.
    hit_edge: Array  #: The index of the road edge that it hit, in the scene's `map`.
    #: Mean distance from its log in metres; NaN until they share a step after the first.
    ade: Array
    off_route_step: Array  #: It left its route.
    route_distance: Array  #: Metres of progress along its route.
    logged_distance: Array  #: Metres that its log covers along that route, from the same start.
    speeding_step: Array  #: It was speeding.
    wrong_way_step: Array  #: It drove against a lane.
    stop_sign_step: Array  #: It ran a stop sign.
    artefact_step: Array  #: It touched a logged agent that appeared too late to be avoided.


class Mileage(NamedTuple):
    """Each row's totals in generated traffic since its world's reset, as arrays [N].

    They are summed over the row's respawns.
    """

    metres: Array  #: Progress along its routes.
    seconds: Array  #: Time driven.
    incidents: Array  #: Collisions, road-edge contacts and departures from its route.
    lights_passed: Array  #: Traffic lights passed.
    red_lights_run: Array  #: Those of them that were red.
    was_stuck: Array  #: Whether it ever gained under 15 m in 20 s with no red light ahead.
    violations: Array  #: Speeding, driving against a lane, and stop signs run.
