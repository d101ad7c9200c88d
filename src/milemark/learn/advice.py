"""The losses by which rules guide a learner on the route task, beside its rewards."""

import torch
from torch import Tensor

from milemark.learn.config import PpoConfig
from milemark.learn.objectives import action_loss
from milemark.sim.observation import CEILING_SLOTS, IDM_ACCELERATION, Observation

ADVICE_COLUMNS = 1 + len(CEILING_SLOTS)
GIVING_WAY, LEAD = map(CEILING_SLOTS.index, ("giving_way", "lead"))  # the last two
LEAD_SLOPE = 0.27  # a square alone would leave a small excess nearly free


def advice_on(obs: Observation[Tensor]) -> Tensor:
    """Return [N, ADVICE_COLUMNS]: IDM's acceleration action, and the ceilings."""
    return torch.cat([obs.ego[:, IDM_ACCELERATION, None], obs.ceilings[..., 0]], dim=1)


def advice_loss(outputs: Tensor, advice: Tensor, config: PpoConfig, done: float) -> Tensor:
    """The cost of exceeding a ceiling and, until half the budget is `done`, of being unlike IDM."""
    idm_push, ceilings = advice[:, 0], advice[:, 1:]
    excess = (outputs[:, :1] - ceilings).relu()
    of_rules = excess[:, :GIVING_WAY].amax(dim=1).square()
    of_contacts = excess[:, GIVING_WAY:].amax(dim=1).square() + LEAD_SLOPE * excess[:, LEAD]
    loss = (config.braking_weight * of_rules + config.caution_weight * of_contacts).mean()
    if idm_weight := config.idm_weight * max(1 - 2 * done, 0):
        lawful = idm_push.minimum(ceilings[:, GIVING_WAY])
        like_idm = torch.stack([lawful, torch.zeros_like(lawful)], dim=1)  # pure pursuit
        loss = loss + idm_weight * action_loss(outputs, like_idm)
    return loss
