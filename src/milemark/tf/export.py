"""Episodes as SequenceExample TFRecords, and an MLP policy as a SavedModel."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from milemark.base.arrays import starts
from milemark.base.errors import MilemarkError
from milemark.learn.networks import Network
from milemark.learn.policy import Policy, load_policy
from milemark.readers.encoding import sequence_example
from milemark.readers.tfrecord import frame
from milemark.tf.stored import stored_episodes, tensorflow


def export_episodes(workspace: Path, split: str, folder: Path) -> int:
    """A file for each shard. Returns the number of episodes. TensorFlow is not needed."""
    store, count = stored_episodes(workspace, split), 0
    folder.mkdir()
    for number, shard in enumerate(store.shards()):
        start = starts(shard.steps)
        with (folder / f"{split}.tfrecord-{number:05d}-of-{len(store):05d}").open("wb") as file:
            for episode, name in enumerate(shard.ids):
                columns = {
                    key: column[start[episode] : start[episode + 1]]
                    for key, column in shard.columns.items()
                }
                file.write(frame(sequence_example(columns, name)))
        count += len(shard.ids)
    return count


def _constant(tensor: Tensor) -> Any:
    return tensorflow().constant(tensor.numpy())


def _mlp(network: Network, inputs: Any) -> Any:
    values = (inputs - _constant(network.centre)) / _constant(network.scale)
    for layer in network.body.children():
        values = (
            values @ _constant(layer.weight.T) + _constant(layer.bias)
            if isinstance(layer, nn.Linear)
            else tensorflow().nn.relu(values)
        )
    return values


def export_model(policy_file: Path, folder: Path) -> None:
    """Its `serving_default` takes the policy's inputs by name, and gives `action`, and
    `logits` if discrete.
    """
    policy = load_policy(policy_file)
    if not isinstance(policy.network.body, nn.Sequential):
        raise MilemarkError(
            "Only a policy whose train.network.kind is mlp can be exported as a SavedModel."
        )
    tf, shapes = tensorflow(), policy.network.shapes
    if not isinstance(policy, Policy):
        forms = {
            key: ([width] * (width > 1), kind)
            for key, (kind, width) in policy.schema.inputs.items()
        }
    else:
        forms = {
            key: (list(shape), "bool" if key.endswith("mask") else "float32")
            for key, shape in shapes.items()
        }

    def serve(features: dict[str, Any]) -> dict[str, Any]:
        rows = tf.shape(features[next(iter(shapes))])[0]
        flat = tf.concat(
            [tf.reshape(tf.cast(features[key], tf.float32), [rows, -1]) for key in shapes], axis=1
        )
        if isinstance(policy, Policy):
            return {"action": tf.clip_by_value(_mlp(policy.network, flat), -1.0, 1.0)}
        flat = tf.clip_by_value(
            tf.where(tf.math.is_nan(flat), 0.0, flat), -policy.BOUND, policy.BOUND
        )
        outputs = _mlp(policy.network, tf.sign(flat) * tf.math.log1p(tf.abs(flat)))
        if not policy.schema.is_discrete:
            return {
                "action": outputs * _constant(policy.action_scale) + _constant(policy.action_centre)
            }
        if policy.schema.mask:
            outputs = tf.where(features[policy.schema.mask] != 0, outputs, policy.FORBIDDEN)
        return {"action": tf.argmax(outputs, axis=1), "logits": outputs}

    module, spec = (
        tf.Module(),
        {key: tf.TensorSpec([None, *shape], kind, key) for key, (shape, kind) in forms.items()},
    )
    module.serve = tf.function(serve, input_signature=[spec], autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.serve)
