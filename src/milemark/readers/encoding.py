"""Writing protobuf with its runtime, from messages that are declared in Python."""

from collections.abc import Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message_factory

from milemark.base.arrays import Array


class Field(NamedTuple):
    number: int
    type: str  # a scalar type such as int64, or the name of a message
    repeated: bool = False
    packed: bool = False


def message_classes(package: str, messages: Mapping[str, Mapping[str, Field]]) -> SimpleNamespace:
    """Return a proto2 message class for each name, as `protoc` would generate it."""
    descriptor = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for name, field in fields.items():
            label = descriptor.LABEL_REPEATED if field.repeated else descriptor.LABEL_OPTIONAL
            declared = message.field.add(name=name, number=field.number, label=label)
            if field.type in messages:
                declared.type = descriptor.TYPE_MESSAGE
                declared.type_name = f".{package}.{field.type}"
            else:
                declared.type = descriptor.Type.Value(f"TYPE_{field.type.upper()}")
            if field.packed:
                declared.options.packed = True
    classes = message_factory.GetMessages([file])
    return SimpleNamespace(**{name: classes[f"{package}.{name}"] for name in messages})


# TensorFlow's messages as they are on the wire, where a map is a list of entries. A FeatureList
# takes its features already serialised.
_TF = message_classes(
    "tensorflow",
    {
        "BytesList": {"value": Field(1, "bytes", repeated=True)},
        "FloatList": {"value": Field(1, "float", repeated=True, packed=True)},
        "Int64List": {"value": Field(1, "int64", repeated=True, packed=True)},
        "Feature": {
            "bytes_list": Field(1, "BytesList"),
            "float_list": Field(2, "FloatList"),
            "int64_list": Field(3, "Int64List"),
        },
        "FeatureEntry": {"key": Field(1, "string"), "value": Field(2, "Feature")},
        "Features": {"feature": Field(1, "FeatureEntry", repeated=True)},
        "FeatureList": {"feature": Field(1, "bytes", repeated=True)},
        "FeatureListEntry": {"key": Field(1, "string"), "value": Field(2, "FeatureList")},
        "FeatureLists": {"feature_list": Field(1, "FeatureListEntry", repeated=True)},
        "SequenceExample": {
            "context": Field(1, "Features"),
            "feature_lists": Field(2, "FeatureLists"),
        },
    },
)


def _float_feature(values: list[float]) -> bytes:
    return _TF.Feature(float_list={"value": values}).SerializeToString()


def _integer_feature(values: list[int]) -> bytes:
    return _TF.Feature(int64_list={"value": values}).SerializeToString()


@lru_cache(maxsize=2**16)
def _single_integer_feature(value: int) -> bytes:
    """Most features of compiler traces are one small count, so the same few recur."""
    return _integer_feature([value])


def _features(column: Array) -> list[bytes]:
    """Return a serialised `Feature` for each step of a column [steps, ...]."""
    rows = column.reshape(len(column), -1)
    if len(rows) > 1 and not rows.size:  # a group that is switched off: all steps are alike
        return _features(rows[:1]) * len(rows)
    if column.dtype.kind == "f":
        return list(map(_float_feature, rows.tolist()))
    integers = rows.astype(np.int64, copy=False)
    if column.ndim == 1:
        return list(map(_single_integer_feature, integers.ravel().tolist()))
    return list(map(_integer_feature, integers.tolist()))


def sequence_example(columns: Mapping[str, Array], episode_id: str) -> bytes:
    """Return a `tf.train.SequenceExample` with a feature list for each column [steps, ...].

    A step's values are flattened. The context holds the episode's `id`.
    """
    example = _TF.SequenceExample()
    example.context.feature.add(key="id").value.bytes_list.value.append(episode_id.encode())
    lists = example.feature_lists.feature_list
    for key, column in columns.items():
        lists.add(key=key).value.feature.extend(_features(column))
    return example.SerializeToString()
