"""Networks from named inputs [N, ...] to outputs [N, outputs]."""

import math
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn

from milemark.base.errors import SettingError
from milemark.base.plugins import load_plugin
from milemark.base.stateless import repeats_itself
from milemark.learn.config import NetworkConfig
from milemark.sim.config import SimConfig
from milemark.sim.observation import ON_ROUTE, is_mask, observation_groups

Shapes = Mapping[str, tuple[int, ...]]
# The groups that are sets, with their masks.
MASK_OF = {
    name: group.mask for name, group in observation_groups(SimConfig()).items() if group.is_set
}


def mlp(inputs: int, width: int, depth: int, outputs: int) -> nn.Sequential:
    widths = [inputs, *[width] * depth]
    hidden = [
        layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))
    ]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


def _precision_of(inputs: Tensor) -> AbstractContextManager[object]:
    if inputs.dtype == torch.bfloat16:
        return torch.autocast(inputs.device.type, torch.bfloat16)
    return nullcontext()


def _through(layers: nn.Module, inputs: Tensor) -> Tensor:
    """Return an MLP's float32 outputs. Its hidden layers work in bf16 if the inputs are so."""
    *hidden, last = layers.children()
    with _precision_of(inputs):
        for layer in hidden:
            inputs = layer(inputs)
    return last(inputs.float())  # bf16's three digits would drown small advantages


class SetEncoder(nn.Module):
    """Encodes each filled slot of each list alone, and keeps the largest values.

    Order is no matter.
    """

    def __init__(self, shapes: Shapes, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        lists = [name for name in shapes if name in MASK_OF and shapes[name][0]]
        self._plain = [name for name in shapes if name not in (*MASK_OF, *MASK_OF.values())]
        code = max(width // 2, 1)
        self.encoders = nn.ModuleDict(
            {name: mlp(shapes[name][-1], code, 1, code) for name in lists}
        )
        self.head = mlp(
            sum(math.prod(shapes[name]) for name in self._plain) + code * len(lists),
            width,
            depth,
            outputs,
        )

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        parts = [inputs[name].flatten(1) for name in self._plain]
        for name, encoder in self.encoders.items():
            with _precision_of(inputs[name]):
                codes = encoder(inputs[name]).relu()
            parts.append(codes.masked_fill(~inputs[MASK_OF[name]][..., None], 0).max(dim=1).values)
        return _through(self.head, torch.cat(parts, dim=1))


class TableNetwork(nn.Module):
    """Scores each slot of the manoeuvre table with the same weights, in the context of the rest.

    The context is all other inputs, and the slot that follows the route. The outputs are a first
    value for each slot, and then a second.
    """

    def __init__(self, shapes: Shapes, width: int, depth: int) -> None:
        super().__init__()
        self.others = [name for name in shapes if name != "manoeuvres"]
        columns, narrow = shapes["manoeuvres"][-1], max(width // 2, 1)
        context = sum(math.prod(shapes[name]) for name in self.others) + columns
        self.context = mlp(context, width, 1, narrow)
        self.slot = nn.Linear(columns, narrow, bias=False)
        self.head = mlp(narrow, narrow, depth - 1, 2)

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        table = inputs["manoeuvres"]
        context = [*(inputs[name].flatten(1) for name in self.others), table[:, ON_ROUTE]]
        with _precision_of(table):
            codes = self.slot(table.flatten(0, 1)).unflatten(0, table.shape[:2])
            codes = (codes + self.context(torch.cat(context, dim=1))[:, None]).relu_()
        return _through(self.head, codes).transpose(1, 2).flatten(1)


class Network(nn.Module):
    """Any of the networks, behind flat inputs that it normalises."""

    centre: Tensor
    scale: Tensor

    def __init__(self, shapes: Shapes, outputs: int, config: NetworkConfig) -> None:
        super().__init__()
        self.shapes, self._sizes = dict(shapes), [math.prod(shape) for shape in shapes.values()]
        self.register_buffer("centre", torch.zeros(sum(self._sizes)))
        self.register_buffer("scale", torch.ones(sum(self._sizes)))
        self.outputs = outputs
        self._flat = config.kind == "mlp"
        self.body: nn.Module
        if self._flat:
            self.body = mlp(sum(self._sizes), config.width, config.depth, outputs)
        elif config.kind == "sets":
            self.body = SetEncoder(shapes, outputs, config.width, config.depth)
        elif config.kind == "table":
            self.body = TableNetwork(shapes, config.width, config.depth)
        else:
            theirs = load_plugin(config.kind, "train.network.kind")
            if not (isinstance(theirs, type) and issubclass(theirs, nn.Module)):
                raise SettingError(
                    f"train.network.kind names {config.kind}, which is no torch.nn.Module class."
                )
            self.body = theirs(self.shapes, outputs)
            self._refuse_state(config.kind)

    def _refuse_state(self, name: str) -> None:
        """Training shuffles its rows, so a network's memory would be of other agents' steps."""
        trial = deepcopy(self).eval()
        inputs = torch.rand(4, len(self.centre), generator=torch.Generator().manual_seed(0))
        if not repeats_itself(lambda: trial.on_normalised(inputs)):
            raise SettingError(
                f"train.network.kind names {name}, which answers the same input differently. A "
                "network here cannot keep state, since a row is another agent in each call. A "
                "planner can: see `reset` and `reset_rows` in docs/planners.md."
            )

    def fit_scales(self, sample: Tensor, least: float) -> None:
        """Sets and masks are left as they are for networks that read them by slot, so that 0 stays
        'empty'.
        """
        lists = (*MASK_OF, *filter(is_mask, self.shapes))
        plain = torch.cat(
            [
                torch.full((n,), self._flat or name not in lists)
                for name, n in zip(self.shapes, self._sizes, strict=True)
            ]
        )
        sample = sample.cpu().double()
        self.centre.copy_(torch.where(plain, sample.mean(dim=0), 0))
        self.scale.copy_(torch.where(plain, sample.std(dim=0, correction=0).clamp(min=least), 1))
        if math.prod(shape := self.shapes.get("manoeuvres", (0,))):  # its slots share their scales
            table = self.columns_of("manoeuvres")
            slots = sample[:, table].reshape(-1, shape[1])
            self.centre[table] = slots.mean(dim=0).repeat(shape[0])
            self.scale[table] = slots.std(dim=0, correction=0).clamp(min=least).repeat(shape[0])

    def ignore(self, fields: Collection[str]) -> None:
        """Make these fields read as zero, whatever they hold."""
        for name, scale in zip(self.shapes, self.scale.split(self._sizes), strict=True):  # type: ignore[no-untyped-call]
            if name in fields:
                scale.fill_(math.inf)

    def columns_of(self, field: str) -> slice:
        """Where a field is in the flat inputs."""
        number = list(self.shapes).index(field)
        return slice(sum(self._sizes[:number]), sum(self._sizes[: number + 1]))

    def normalise(self, inputs: Tensor) -> Tensor:
        return (inputs - self.centre).div_(self.scale)

    def on_normalised(self, inputs: Tensor) -> Tensor:
        """Return float32 outputs. The built-in networks also take inputs in bf16."""
        if self._flat:
            return _through(self.body, inputs)
        parts = zip(self.shapes.items(), inputs.split(self._sizes, dim=1), strict=True)  # type: ignore[no-untyped-call]
        named = {name: part.reshape(len(part), *shape) for (name, shape), part in parts}
        return self.body(
            {name: part > 0 if is_mask(name) else part for name, part in named.items()}
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.on_normalised(self.normalise(inputs))
