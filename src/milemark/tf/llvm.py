"""What LLVM's development mode loads from a model's folder: `model.tflite` and `output_spec.json`.

LLVM feeds one decision at a time to the tensors named `action_<feature>:0`. TensorFlow's converter
gives them those names if the SavedModel's signature is called `action`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from milemark.base.files import write_json
from milemark.tf.stored import tensorflow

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
