"""Inferring the schema of traces from the keys that most of them have."""

import difflib
from collections import Counter, defaultdict

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.traces.config import TraceKeys
from milemark.traces.schema import Shape, Shapes, TraceSchema

USUAL_KEYS = {  # what `auto` looks for, in this order
    "action": ("inlining_decision", "index_to_evict", "action", "priority"),
    "reward": ("reward",),
    "mask": ("mask",),
}


def usual_shapes(signatures: list[Shapes], episodes: Array) -> Shapes:
    """Return the keys that half of the episodes or more have, each in its most common form.

    `episodes` counts those that have each of the `signatures`.
    """
    forms: dict[str, Counter[Shape]] = defaultdict(Counter)
    for signature, count in zip(signatures, episodes.tolist(), strict=True):
        for key, (kind, width) in signature.items():
            forms[key][kind, width] += count
    return {
        key: seen.most_common(1)[0][0]
        for key, seen in sorted(forms.items())
        if 2 * seen.total() >= episodes.sum()
    }


def _find_key(role: str, keys: TraceKeys, shapes: Shapes) -> str:
    """Return the key of the action, the reward or the mask. Only the action cannot be absent."""
    name = getattr(keys, role)
    for key in USUAL_KEYS[role] if name == "auto" else [name]:
        if key in shapes:
            return key
    if role != "action" and name in ("auto", ""):
        return ""
    near = "".join(f" Did you mean {key}?" for key in difflib.get_close_matches(name, shapes, 1))
    raise MilemarkError(
        f"traces.{role} is {name!r}, but most traces have no such numeric key.{near} They have: "
        f"{', '.join(shapes)}. Name one with: milemark run --set traces.{role}=KEY"
    )


def infer_schema(shapes: Shapes, keys: TraceKeys) -> TraceSchema:
    """Return the schema of traces with these keys. Its `classes` is 0 unless there is a mask."""
    numeric = {
        key: (kind, width)
        for key, (kind, width) in shapes.items()
        if kind in ("int64", "float32") and width > 0
    }
    action = _find_key("action", keys, numeric)
    reward = _find_key("reward", keys, numeric)
    mask = _find_key("mask", keys, numeric)
    action_type, action_width = numeric[action]
    is_discrete = action_type == "int64"
    if is_discrete and action_width != 1:
        raise MilemarkError(
            f"The action {action} has {action_width} integers a step. A discrete one must have one."
        )
    if not (is_discrete and mask and numeric[mask][1] > 1):
        mask = ""
    excluded = {action, reward, *keys.ignore, *keys.hindsight}
    inputs = {key: shape for key, shape in numeric.items() if key == mask or key not in excluded}
    if not inputs:
        raise MilemarkError(
            "The traces have nothing to learn from but the action and the reward. Check "
            "traces.ignore and traces.hindsight."
        )
    return TraceSchema(
        inputs=inputs,
        action=action,
        action_shape=numeric[action],
        reward=reward,
        mask=mask,
        classes=numeric[mask][1] if mask else 0,
    )


def describe_schema(schema: TraceSchema, shapes: Shapes) -> str:
    """Say what is read, and which of the keys in `shapes` are not."""
    space = "discrete" if schema.is_discrete else "continuous"
    roles = [f"The action is {schema.action} ({space})", f"the reward {schema.reward or 'absent'}"]
    if schema.mask:
        roles.append(f"the action mask {schema.mask}")
    forms = Counter(
        f"{kind}[{width}]" if width > 1 else kind for kind, width in schema.inputs.values()
    )
    inputs = ", ".join(f"{count} {form}" for form, count in forms.items())
    text = f"{', '.join(roles)}. Inputs: {inputs}."
    unread = [key for key in shapes if key not in (*schema.inputs, schema.action, schema.reward)]
    return f"{text} Not read: {', '.join(unread)}." if unread else text
