"""What the steps of some traces hold."""

from dataclasses import dataclass
from typing import Any

Shape = tuple[str, int]  # int64 or float32, and values in a step


@dataclass(frozen=True)
class TraceSchema:
    inputs: dict[str, Shape]
    action: str
    action_shape: Shape
    reward: str  # empty if there is none
    mask: str  # one of the inputs, or empty
    classes: int  # of a discrete action

    @property
    def is_discrete(self) -> bool:
        return self.action_shape[0] == "int64"

    @property
    def outputs(self) -> int:
        """The number of a discrete action's classes, or of a continuous action's values."""
        return self.classes or self.action_shape[1]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "TraceSchema":
        inputs = {key: tuple(shape) for key, shape in sorted(fields["inputs"].items())}
        fields = fields | {"inputs": inputs, "action_shape": tuple(fields["action_shape"])}
        return cls(**fields)
