"""A policy's network as a SavedModel. The shield is no part of it."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from milemark.base.errors import MilemarkError
from milemark.base.progress import say
from milemark.learn.networks import Network, TableNetwork
from milemark.learn.policy import load_policy
from milemark.sim.observation import ON_ROUTE
from milemark.tf import llvm
from milemark.tf.stored import tensorflow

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
    if policy.action_name in llvm.DECISIONS:
        module.decide = llvm.decision_function(serve, specs, policy.action_name)
        signatures = {"serving_default": module.serve, llvm.SIGNATURE: module.decide}
        tf.saved_model.save(module, str(folder), signatures=signatures)
        llvm.add_tflite_files(folder, policy.action_name)
    else:
        tf.saved_model.save(module, str(folder), signatures=module.serve)
