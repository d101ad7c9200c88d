"""Observations as the flat vectors that the network reads, and their mirror images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from milemark.sim.config import SimConfig
from milemark.sim.observation import (
    EGO,
    LATERAL,
    LIGHT,
    MASK_OF,
    PARTNER,
    RAY,
    ROAD,
    observation_shapes,
)

_COLUMNS = {"ego": EGO, "partners": PARTNER, "road": ROAD, "lights": LIGHT, "rays": RAY}
_RIGHT_TO_LEFT = {"rays": (1,), "conflicts": (2,)}  # the axis that a mirror reverses


def input_fields(groups: Sequence[str]) -> list[str]:
    """The observation fields of these groups. A ray needs no mask: 0 already means 'clear'."""
    return [name for group in groups for name in (group, MASK_OF.get(group)) if name]


def only_read(config: SimConfig, fields: Sequence[str]) -> SimConfig:
    """With the groups switched off that are not among these fields, nor behind one."""
    conflicts = config.conflicts and "conflicts" in fields
    return replace(
        config,
        max_partners=config.max_partners * ("partners" in fields or conflicts),
        max_segments=config.max_segments * ("road" in fields),
        max_lights=config.max_lights * ("lights" in fields),
        rays=config.rays * ("rays" in fields),
        conflicts=conflicts,
    )


def flatten(fields: Sequence[str], observation: Mapping[str, Tensor]) -> Tensor:
    """float32 [N, inputs]."""
    return torch.cat([observation[name].flatten(1).float() for name in fields], dim=1)


class Mirror:
    """Swaps left and right in flat inputs."""

    def __init__(self, fields: Sequence[str], config: SimConfig) -> None:
        shapes = observation_shapes(config)
        signs, places, size = {}, {}, 0
        for name in fields:
            signs[name] = torch.ones(1, *shapes[name])
            for column, label in enumerate(_COLUMNS.get(name, ())):
                signs[name][..., column] = -1 if label in LATERAL else 1
            place = size + torch.arange(signs[name].numel()).view_as(signs[name])
            places[name] = place.flip(_RIGHT_TO_LEFT.get(name, ()))
            size += place.numel()
        self._sign, self._source = flatten(fields, signs)[0], flatten(fields, places)[0].long()

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs.gather(1, self._source.to(inputs.device).expand_as(inputs)).mul_(
            self._sign.to(inputs.device)
        )
