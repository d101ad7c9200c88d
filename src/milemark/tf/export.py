"""A policy's network as a SavedModel, and as the files that LLVM loads. The shield is left out."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from milemark.base.errors import MilemarkError
from milemark.base.files import write_json
from milemark.base.progress import say
from milemark.learn.networks import Network, TableNetwork
from milemark.learn.policy import load_policy
from milemark.sim.observation import ON_ROUTE
from milemark.tf.episodes import tensorflow

# What LLVM's development mode loads from a model's folder: `model.tflite` and `output_spec.json`.
# LLVM feeds one decision at a time to the tensors named `action_<feature>:0`. TensorFlow's
# converter gives them those names if the SavedModel's signature is called `action`.

DECISIONS = ("inlining_decision", "index_to_evict", "priority")  # of LLVM's three advisors
SIGNATURE = "action"
_C_TYPES = {"int64": "int64_t", "float32": "float"}

Tensors = dict[str, Any]  # by name


def decision_function(serve: Callable[[Tensors], Tensors], specs: Tensors, decision: str) -> Any:
    """Return a `tf.function` that gives the action of `serve` for a batch of one, as `decision`."""
    tf = tensorflow()
    single = {
        key: tf.TensorSpec([1, *spec.shape[1:]], spec.dtype, key) for key, spec in specs.items()
    }

    def decide(features: Tensors) -> Tensors:
        return {decision: tf.reshape(serve(features)["action"], [-1])}

    return tf.function(decide, input_signature=[single], autograph=False)


def add_tflite_files(folder: Path, decision: str) -> None:
    """Convert the `action` signature of the SavedModel in `folder`, and describe its output."""
    tf = tensorflow()
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=[SIGNATURE])
    (folder / "model.tflite").write_bytes(converter.convert())
    (graph,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    output = graph.signature_def[SIGNATURE].outputs[decision]  # TFLite keeps its tensor's name
    name, _, port = output.name.rpartition(":")
    tensor = {
        "name": name,
        "port": int(port),
        "type": _C_TYPES[tf.as_dtype(output.dtype).name],
        "shape": [dimension.size for dimension in output.tensor_shape.dim],
    }
    write_json(folder / "output_spec.json", [{"logging_name": decision, "tensor_spec": tensor}])


WITHOUT_SHIELD = (
    "Note: the SavedModel is the network alone, without the shield. Its scores are those of "
    "`unshielded`."
)


def _layers(layers: nn.Module, values: Any) -> Any:
    """Return what an MLP computes, in TensorFlow's operations."""
    for layer in layers.children():
        if isinstance(layer, nn.Linear):
            values = values @ layer.weight.T.numpy() + layer.bias.numpy()
        else:
            values = tensorflow().nn.relu(values)
    return values


def _body(network: Network, inputs: Any) -> Any:
    """Return what a network's body makes of flat inputs, in TensorFlow's operations."""
    tf, body = tensorflow(), network.body
    values = (inputs - network.centre.numpy()) / network.scale.numpy()
    if not isinstance(body, TableNetwork):
        return _layers(body, values)
    slots, columns = network.shapes["manoeuvres"]
    table = tf.reshape(values[:, network.columns_of("manoeuvres")], [-1, slots, columns])
    context = [*(values[:, network.columns_of(name)] for name in body.others), table[:, ON_ROUTE]]
    codes = (
        table @ body.slot.weight.T.numpy() + _layers(body.context, tf.concat(context, 1))[:, None]
    )
    outputs = _layers(body.head, tf.nn.relu(codes))
    return tf.concat(tf.unstack(outputs, 2, axis=2), axis=1)


def export_model(policy_file: Path, folder: Path) -> None:
    """Write a policy as a SavedModel.

    Its `serving_default` takes the policy's inputs by name. It gives `action`, and a discrete
    action's `logits`. A policy for one of LLVM's advisors also gets what LLVM loads.
    """
    policy = load_policy(policy_file)
    if not isinstance(policy.network.body, nn.Sequential | TableNetwork):
        raise MilemarkError(
            "Only a policy whose train.network.kind is mlp or table can become a SavedModel."
        )
    if policy.shielded:
        say(WITHOUT_SHIELD)
    tf = tensorflow()
    specs = policy.tensorflow_specs(tf)
    network = partial(_body, policy.network)

    def serve(features: dict[str, Any]) -> dict[str, Any]:
        inputs = [tf.cast(features[name], tf.float32) for name in specs]
        rows = tf.shape(inputs[0])[0]
        widths = [math.prod(shape) for shape in policy.network.shapes.values()]
        columns = [tf.reshape(x, [rows, width]) for x, width in zip(inputs, widths, strict=True)]
        flat = tf.concat(columns, axis=1)
        return policy.serve_in_tensorflow(tf, network, flat, features)

    module = tf.Module()
    module.serve = tf.function(serve, input_signature=[specs], autograph=False)
    if policy.action_name in DECISIONS:
        module.decide = decision_function(serve, specs, policy.action_name)
        signatures = {"serving_default": module.serve, SIGNATURE: module.decide}
        tf.saved_model.save(module, str(folder), signatures=signatures)
        add_tflite_files(folder, policy.action_name)
    else:
        tf.saved_model.save(module, str(folder), signatures=module.serve)
