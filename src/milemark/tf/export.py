"""An MLP policy as a SavedModel."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from milemark.base.errors import MilemarkError
from milemark.learn.emergency_brake import is_emergency
from milemark.learn.gates import ACTIONS, GatedNetwork
from milemark.learn.networks import Network
from milemark.learn.policy import STEERING_SPAN, Policy, load_policy
from milemark.sim.observation import LEAST_PUSH, MOST_LEFT, MOST_PUSH, MOST_RIGHT, STEER
from milemark.tf import llvm
from milemark.tf.stored import tensorflow
from milemark.traces import saved_model as trace_model
from milemark.traces.policy import TracePolicy


def _mlp(network: Network, inputs: Any) -> Any:
    """Return what `network` computes, in TensorFlow's operations."""
    values = (inputs - network.centre.numpy()) / network.scale.numpy()
    for layer in network.body.children():
        if isinstance(layer, nn.Linear):
            values = values @ layer.weight.T.numpy() + layer.bias.numpy()
        else:
            values = tensorflow().nn.relu(values)
    return values


def _gated(network: GatedNetwork, outputs: Any, ceilings: Any) -> Any:
    """Return what `network` makes of its body's outputs, in TensorFlow's operations."""
    tf = tensorflow()
    gates = tf.sigmoid(outputs[:, ACTIONS:] + network.gate_bias.numpy())
    heeded = tf.reduce_max(tf.nn.relu(outputs[:, :1] - ceilings[..., 0]) * gates, axis=1)
    return tf.stack([outputs[:, 0] - heeded, outputs[:, 1]], axis=1)


def _actions(policy: Policy, outputs: Any, ego: Any) -> Any:
    """Return what `policy.actions_of` does, in TensorFlow's operations."""
    tf = tensorflow()
    if policy.sim.task == "route":
        push = tf.clip_by_value(outputs[:, 0], ego[:, LEAST_PUSH], ego[:, MOST_PUSH])
        steer = ego[:, STEER] + STEERING_SPAN * outputs[:, 1]
        steer = tf.clip_by_value(steer, -ego[:, MOST_RIGHT], ego[:, MOST_LEFT])
        return tf.stack([push, steer], axis=1)
    return tf.clip_by_value(outputs, -1.0, 1.0)


def _input_specs(tf: Any, policy: Policy | TracePolicy) -> dict[str, Any]:
    if isinstance(policy, TracePolicy):
        return trace_model.input_specs(tf, policy)
    return {
        name: tf.TensorSpec([None, *shape], "bool" if name.endswith("mask") else "float32", name)
        for name, shape in policy.network.shapes.items()
    }


def export_model(policy_file: Path, folder: Path) -> None:
    """Write an MLP policy as a SavedModel.

    Its `serving_default` takes the policy's inputs by name. It gives `action`, and a discrete
    action's `logits`. A policy for one of LLVM's advisors also gets what LLVM loads.
    """
    policy = load_policy(policy_file)
    if not isinstance(policy.network.body, nn.Sequential):
        raise MilemarkError(
            "Only a policy whose train.network.kind is mlp can be exported as a SavedModel."
        )
    tf = tensorflow()
    specs = _input_specs(tf, policy)
    network = partial(_mlp, policy.network)

    def serve(features: dict[str, Any]) -> dict[str, Any]:
        inputs = [tf.cast(features[name], tf.float32) for name in specs]
        rows = tf.shape(inputs[0])[0]
        widths = [math.prod(shape) for shape in policy.network.shapes.values()]
        columns = [tf.reshape(x, [rows, width]) for x, width in zip(inputs, widths, strict=True)]
        flat = tf.concat(columns, axis=1)
        if isinstance(policy, TracePolicy):
            return trace_model.outputs(tf, policy, network, flat, features)
        outputs = network(flat)
        if isinstance(policy.network, GatedNetwork):
            outputs = _gated(policy.network, outputs, features["ceilings"])
        if policy.has_emergency_brake:
            push = tf.where(is_emergency(features["hazards"]), -1.0, outputs[:, 0])
            outputs = tf.stack([push, outputs[:, 1]], axis=1)
        return {"action": _actions(policy, outputs, features["ego"])}

    module = tf.Module()
    module.serve = tf.function(serve, input_signature=[specs], autograph=False)
    if isinstance(policy, TracePolicy) and policy.schema.action in llvm.DECISIONS:
        module.decide = llvm.decision_function(serve, specs, policy.schema.action)
        signatures = {"serving_default": module.serve, llvm.SIGNATURE: module.decide}
        tf.saved_model.save(module, str(folder), signatures=signatures)
        llvm.add_tflite_files(folder, policy.schema.action)
    else:
        tf.saved_model.save(module, str(folder), signatures=module.serve)
