"""The losses by which rules guide a learner on the route task, beside its rewards."""

import torch
from torch import Tensor

from milemark.learn.config import PpoConfig
from milemark.learn.objectives import action_loss
from milemark.sim.observation import CEILING_SLOTS, COURTESIES, IDM_ACCELERATION, SPEED, Observation

ADVICE_COLUMNS = 2 + len(CEILING_SLOTS)
FIRST_COURTESY = len(CEILING_SLOTS) - len(COURTESIES)  # they come last
BEND, GIVING_WAY = CEILING_SLOTS.index("bend"), CEILING_SLOTS.index("giving_way")
BEND_SHARE = 0.4  # of the weight. Past a log's end a route turns where the human did not slow down
SLOPE = 0.27  # a square alone would leave a small excess nearly free
STEERING_COST = 0.05  # of the squared correction to pure pursuit
CRAWLING = 1.5  # m/s, under which a car must pull away if it can
FLOOR_SHARE = 0.7  # of the acceleration that IDM and all ceilings allow


def advice_on(obs: Observation[Tensor], is_generated: Tensor) -> Tensor:
    """Return [N, ADVICE_COLUMNS]: IDM's acceleration action, a floor for the action, and ceilings.

    The floor and the courtesies count only in generated traffic. On a log, the human may well have
    waited, or gone first.
    """
    duties, courtesies = obs.ceilings[:, :FIRST_COURTESY, 0], obs.ceilings[:, FIRST_COURTESY:, 0]
    courtesies = torch.where(is_generated[:, None], courtesies, 1)
    idm_push = obs.ego[:, IDM_ACCELERATION]
    allowed = idm_push.minimum(obs.ceilings.amin(dim=(1, 2)))
    # At rest all braking is alike, so no reward can lead a policy that brakes there to drive on.
    must_go = is_generated & (obs.ego[:, 0] < CRAWLING / SPEED) & (allowed > 0)
    floor = torch.where(must_go, FLOOR_SHARE * allowed, -torch.inf)
    return torch.cat([idm_push[:, None], floor[:, None], duties, courtesies], dim=1)


def _costs(excess: Tensor) -> Tensor:
    """Each bound's mean cost, for going so far beyond it: [N, bounds]."""
    excess = excess.relu()
    return (excess * (excess + SLOPE)).mean(dim=0)


def idm_weight(config: PpoConfig, done: float) -> float:
    """Return the weight of imitating IDM, which is gone once half the budget is `done`."""
    return config.idm_weight * max(1 - 2 * done, 0)


def advice_loss(outputs: Tensor, advice: Tensor, config: PpoConfig, like_idm: Tensor) -> Tensor:
    """The cost of leaving the bounds and, with the weight `like_idm`, of being unlike IDM."""
    idm_push, floor, ceilings = advice[:, 0], advice[:, 1:2], advice[:, 2:]
    push = outputs[:, :1]
    costs = _costs(push - ceilings)
    of_duties = BEND_SHARE * costs[BEND] + costs[BEND + 1 : FIRST_COURTESY].sum()
    loss = config.braking_weight * of_duties + config.caution_weight * costs[FIRST_COURTESY:].sum()
    loss = loss + config.pulling_away_weight * _costs(floor - push)[0]
    loss = loss + STEERING_COST * outputs[:, 1].square().mean()
    lawful = idm_push.minimum(ceilings[:, GIVING_WAY])
    idm_outputs = torch.stack([lawful, torch.zeros_like(lawful)], dim=1)  # pure pursuit
    return loss + like_idm * action_loss(outputs, idm_outputs)
