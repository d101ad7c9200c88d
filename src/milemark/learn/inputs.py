"""Observations as the flat vectors that the network reads, and their mirror images."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from milemark.learn.heads import Head
from milemark.sim.config import SimConfig
from milemark.sim.observation import observation_groups, observation_shapes


def input_fields(names: Sequence[str]) -> list[str]:
    """The observation fields of these groups. Only a set needs its mask: elsewhere 0 says it."""
    groups = observation_groups(SimConfig())
    fields = []
    for name in names:
        fields += [name, groups[name].mask] if name in groups and groups[name].is_set else [name]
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
        sources: list[int] = []
        signs: list[float] = []
        for name in fields:
            first = len(sources)
            if name not in groups:  # a set's mask
                sources += range(first, first + shapes[name][0])
                signs += [1.0] * shapes[name][0]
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
