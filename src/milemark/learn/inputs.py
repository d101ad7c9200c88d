"""Observations as the flat vectors that the network reads, and their mirror images."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from milemark.learn.heads import Head
from milemark.sim.config import SimConfig
from milemark.sim.observation import observation_groups, observation_shapes
from milemark.store.episodes import EpisodeStore


def input_fields(names: Sequence[str], every_mask: bool = False) -> list[str]:
    """Return the observation fields of these groups, with every mask or only those of the sets."""
    groups = observation_groups(SimConfig())
    fields = []
    for name in names:
        has_mask = name in groups and groups[name].mask and (every_mask or groups[name].is_set)
        fields += [name, groups[name].mask] if has_mask else [name]
    return fields


def flatten(fields: Sequence[str], observation: Mapping[str, Tensor]) -> Tensor:
    """Join some fields into float32 [N, inputs]."""
    return torch.cat([observation[name].flatten(1).float() for name in fields], dim=1)


class Mirror:
    """Swaps left and right in flat inputs."""

    def __init__(
        self, fields: Sequence[str], config: SimConfig, device: torch.device | None = None
    ) -> None:
        shapes, groups = observation_shapes(config), observation_groups(config)
        masked = {group.mask: group for group in groups.values()}
        sources: list[int] = []
        signs: list[float] = []
        for name in fields:
            first = len(sources)
            if name in masked:
                slots, flags = shapes[name][0], math.prod(shapes[name][1:])
                for twin_slot in map(masked[name].mirror_slot, range(slots)):
                    sources += range(first + twin_slot * flags, first + (twin_slot + 1) * flags)
                signs += [1.0] * (slots * flags)
                continue
            group = groups[name]
            names = [column.name for column in group.columns]
            for slot in range(1 if group.slots is None else group.slots):
                for column in group.columns:
                    twin = column.name if column.mirror in ("", "-") else column.mirror
                    sources.append(first + group.mirror_slot(slot) * len(names) + names.index(twin))
                    signs.append(-1.0 if column.mirror == "-" else 1.0)
        self._source = torch.tensor(sources, device=device)
        self._sign = torch.tensor(signs, device=device)

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs.gather(1, self._source.expand_as(inputs)).mul_(self._sign)


def mirror_every_other(
    mirror: Mirror | None, head: Head, inputs: Tensor, labels: Tensor, first: int
) -> None:
    """Swap left and right in every other step, in place. Without a mirror it does nothing."""
    if mirror:
        inputs[first::2] = mirror(inputs[first::2])
        labels[first::2] = head.mirrored(labels[first::2])


def blank_groups(store: EpisodeStore, groups: Sequence[str]) -> list[str]:
    """Return the groups that are zero, or empty, in every stored step."""
    blank = list(groups)
    for number in range(len(store)):
        columns = store.shard(number, blank).columns
        blank = [group for group in blank if not columns[group].any()]
        if not blank:
            break
    return blank


def describe_blank(group: str, sim: SimConfig) -> str:
    declared = observation_groups(sim)[group]
    is_off = declared.slots == 0
    cause = (
        f"sim.{declared.switch} switches it off"
        if is_off
        else "it is zero in every training episode"
    )
    return f"train.network.inputs lists {group}, but {cause}. The policy ignores {group}."
