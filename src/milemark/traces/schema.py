"""What the steps of some traces hold."""

from dataclasses import dataclass
from typing import Any, Self

Shape = tuple[str, int]  # a type such as int64 or float32, and the number of values in a step
Shapes = dict[str, Shape]  # by key


@dataclass(frozen=True)
class TraceSchema:
    inputs: Shapes  # in order of key
    action: str
    action_shape: Shape
    reward: str  # empty if there is none
    mask: str  # one of the inputs, or empty
    classes: int  # of a discrete action; 0 for a continuous one

    @property
    def is_discrete(self) -> bool:
        return self.action_shape[0] == "int64"

    @property
    def outputs(self) -> int:
        """The number of a discrete action's classes, or of a continuous action's values."""
        return self.classes or self.action_shape[1]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        inputs = {key: tuple(shape) for key, shape in sorted(fields["inputs"].items())}
        fields = fields | {"inputs": inputs, "action_shape": tuple(fields["action_shape"])}
        return cls(**fields)
