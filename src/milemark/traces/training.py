"""Train: clone the actions of the training episodes."""

from dataclasses import dataclass
from pathlib import Path

import torch

from milemark.base.hashing import seed_of
from milemark.filters.splits import Split
from milemark.learn.batches import Batch, StepBatches
from milemark.learn.checkpoints import TrainState
from milemark.learn.cloning import clone, loss_curve, planned_updates
from milemark.learn.networks import Network
from milemark.learn.policy import POLICY_FILE, save_policy
from milemark.learn.policy_file import TrainingGroups
from milemark.ledger.reasons import Reason
from milemark.pipeline.learned import account_episodes, expect_episodes
from milemark.pipeline.output import Output
from milemark.store.traces import SelectedEpisodes, read_selection
from milemark.traces.config import TraceTrainConfig
from milemark.traces.policy import TracePolicy
from milemark.traces.rows import leave_aside
from milemark.traces.schema import TraceSchema


def _training_groups(selection: Path) -> TrainingGroups | None:
    groups = read_selection(selection, Split.TRAIN)["group"]
    return None if groups.null_count else TrainingGroups.of([groups.to_numpy()])


@dataclass(frozen=True)
class _FewInputs:
    """A policy's objective, plus a group lasso: the norms of the weights that leave each input.

    A heuristic reads few of a compiler's features. Unchecked, a network also fits the others.
    """

    policy: TracePolicy
    penalty: float

    def prepare(self, network: Network, sample: Batch) -> None:
        self.policy.prepare(network, sample)

    def loss(self, network: Network, batch: Batch, update: int) -> torch.Tensor:
        first_layer = network.body.get_parameter("0.weight")
        lasso = torch.linalg.vector_norm(first_layer, dim=0).sum()
        return self.policy.loss(network, batch, update) + self.penalty * lasso


def train(
    episodes_folder: Path,
    selection: Path,
    filter_ledger: Path,
    schema: TraceSchema,
    config: TraceTrainConfig,
    seed: int,
    out: Output,
) -> None:
    expect_episodes(filter_ledger, out)
    leave_aside(selection, Split.VALIDATION, Reason.HELD_OUT, out)
    torch.set_num_threads(1)
    random = torch.manual_seed(seed_of("train", seed))
    cloning = config.cloning
    policy = TracePolicy(schema, config.network)
    policy.training_groups = _training_groups(selection)
    store = SelectedEpisodes(episodes_folder, selection, Split.TRAIN)
    batches = StepBatches(store, [*schema.inputs, schema.action], policy.steps, cloning.batch_size)
    objective = _FewInputs(policy, config.input_penalty)
    curve: list[dict[str, float]] = []
    with loss_curve("train", planned_updates(batches, cloning), curve) as on_loss:
        served = clone(policy.network, objective, batches, cloning, random, batches.ids, on_loss)
    standing = TrainState(served=served.tolist(), curves={"cloning": curve})
    save_policy(policy, out.folder / POLICY_FILE)
    account_episodes(batches, standing, policy, out)
