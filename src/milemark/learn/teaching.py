"""Learning from a teacher: a driver that says what it would do at each slot of the table."""

from typing import Protocol

import torch
from torch import Tensor

from milemark.learn.config import PpoConfig
from milemark.learn.heads import huber
from milemark.sim.table_reading import Table

# The rows of a teacher's advice [N, 3, slots]: its probability of taking a slot, its acceleration
# action there, and the greatest that it would allow.
CHOICE, PUSH, CEILING = range(3)
ADVICE_ROWS = 3
EXCESS_SLOPE = 0.3  # a square alone would leave a small excess nearly free
EVERY_SLOT = 0.03  # the weight of each slot's acceleration, besides the teacher's choice of it


class Teacher(Protocol):
    def advise(self, table: Table) -> Tensor:
        """Return the advice [N, ADVICE_ROWS, slots]."""


def teaching_loss(outputs: Tensor, advice: Tensor, has_no_log: Tensor, config: PpoConfig) -> Tensor:
    """Return the cost of choosing unlike the teacher, and of exceeding its ceilings.

    Its acceleration is imitated only by the rows [N] that have no human's to imitate.
    """
    accel_actions, logits = outputs.chunk(2, dim=1)
    choice, log_probs = advice[:, CHOICE], logits.log_softmax(dim=1)
    weights = choice + log_probs.detach().exp() + EVERY_SLOT
    of_choice = -(choice * log_probs).sum(dim=1)
    of_accel_action = (weights * huber(accel_actions, advice[:, PUSH])).sum(dim=1) * has_no_log
    excess = torch.relu(accel_actions - advice[:, CEILING])
    of_excess = (weights * excess * (excess + EXCESS_SLOPE)).sum(dim=1)
    imitation = config.choice_weight * of_choice + config.teacher_weight * of_accel_action
    return (imitation + config.ceiling_weight * of_excess).mean()
