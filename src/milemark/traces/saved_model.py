"""A trace policy's inputs and outputs in TensorFlow's operations, for export as a SavedModel."""

from collections.abc import Callable
from typing import Any

from milemark.traces.policy import BOUND, FORBIDDEN, TracePolicy


def input_specs(tf: Any, policy: TracePolicy) -> dict[str, Any]:
    """Return a `TensorSpec` for each input: [N] for one value a step, and otherwise [N, width]."""
    return {
        key: tf.TensorSpec([None, width] if width > 1 else [None], kind, key)
        for key, (kind, width) in policy.schema.inputs.items()
    }


def outputs(
    tf: Any, policy: TracePolicy, network: Callable[[Any], Any], flat: Any, features: dict[str, Any]
) -> dict[str, Any]:
    """Return what `TracePolicy.act` does as `action`, and a discrete action's `logits`.

    `flat` holds the `features` side by side as floats, and `network` is the policy's MLP.
    """
    bounded = tf.clip_by_value(tf.where(tf.math.is_nan(flat), 0.0, flat), -BOUND, BOUND)
    values = network(tf.sign(bounded) * tf.math.log1p(tf.abs(bounded)))
    if not policy.schema.is_discrete:
        return {"action": values * policy.action_scale.numpy() + policy.action_centre.numpy()}
    if policy.schema.mask:
        values = tf.where(features[policy.schema.mask] != 0, values, FORBIDDEN)
    return {"action": tf.argmax(values, axis=1), "logits": values}
