"""What rules can tell a learner on the route task, beside its rewards: when to brake."""

import math

import torch
from torch import Tensor, nn

from milemark.learn.config import PpoConfig
from milemark.learn.objectives import HUBER_WIDTH
from milemark.sim.observation import BEND_MARGIN, IDM_ACCELERATION, Observation

# As acceleration actions, in which -1 is 6 m/s2. So is a speed margin: it takes 1 s to make up.
HARD_BRAKING = -2.5 / 6
TOO_FAST = -1 / 6
HOLDING = -0.3
AT_THE_LINE = 0.75  # the nearness of a stop line that the bumper has reached


def advice_on(obs: Observation[Tensor]) -> Tensor:
    """Return [N, 2]: IDM's acceleration action, and the greatest that is safe, or infinity.

    There is a greatest where IDM brakes hard, where the car is too fast for a bend ahead, and
    where it has reached the line of a red light.
    """
    idm_push, bend_margin = obs.ego[:, IDM_ACCELERATION], obs.ego[:, BEND_MARGIN]
    nearness, _, is_red, _, _, may_go_on, _ = obs.stops[:, 0].T
    must_hold = nearness * (is_red - may_go_on) > AT_THE_LINE
    ceiling = torch.where(idm_push < HARD_BRAKING, idm_push, math.inf)
    ceiling = ceiling.minimum(torch.where(bend_margin < TOO_FAST, bend_margin - TOO_FAST, math.inf))
    ceiling = ceiling.minimum(torch.where(must_hold, HOLDING, math.inf))
    return torch.stack([idm_push, ceiling], dim=1)


def advice_loss(outputs: Tensor, advice: Tensor, config: PpoConfig, done: float) -> Tensor:
    """The cost of braking too little and, until half the budget is `done`, of being unlike IDM."""
    idm_push, ceiling = advice.T
    loss = config.braking_weight * (outputs[:, 0] - ceiling).relu().square().mean()
    if idm_weight := config.idm_weight * max(1 - 2 * done, 0):
        like_idm = torch.stack([idm_push, torch.zeros_like(idm_push)], dim=1)  # pure pursuit
        loss = loss + idm_weight * nn.functional.smooth_l1_loss(outputs, like_idm, beta=HUBER_WIDTH)
    return loss
