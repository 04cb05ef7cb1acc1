"""The last steps between a model and the file that ships."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgesel.core.preprocessing import METADATA_KEY, ModelCard

SMALL_BYTES = 256
WEIGHT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.INT8)


def card_in(model: onnx.ModelProto) -> ModelCard:
    found = [entry.value for entry in model.metadata_props if entry.key == METADATA_KEY]
    return ModelCard.model_validate_json(found[0]) if found else ModelCard()


def labelled(model: onnx.ModelProto, card: ModelCard) -> onnx.ModelProto:
    helper.set_model_props(model, {METADATA_KEY: card.model_dump_json()})
    return model


def settings_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for tensors in (each for node in graph.node for each in (node.input, node.output)):
        tensors[:] = [names.get(name, name) for name in tensors]
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = names.get(value.name, value.name)


def with_batch_of_one(model: onnx.ModelProto) -> bytes:
    """Graphs are written for any batch, so only the declared shapes change. `model` is left as it was."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    del fixed.graph.value_info[:]
    batch = fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    for value in (*fixed.graph.input, *fixed.graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param == batch != "":
                dimension.dim_value = 1
    return fixed.SerializeToString()


def at_precision(model: onnx.ModelProto, card: ModelCard, precision: str) -> onnx.ModelProto:
    return labelled(model, card.model_copy(update={"precision": precision}))


def hollowed(model: bytes) -> bytes:
    """With constant weights it takes as long to run, and next to no time to send."""
    blank = onnx.ModelProto.FromString(model)
    for tensor in blank.graph.initializer:
        if len(tensor.raw_data) > SMALL_BYTES and tensor.data_type in WEIGHT_TYPES and len(tensor.dims) > 1:
            kind = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            value = 1 / math.prod(tensor.dims[1:]) if tensor.data_type == onnx.TensorProto.FLOAT else 1
            tensor.raw_data = np.full(math.prod(tensor.dims), value, kind).tobytes()
    return blank.SerializeToString()
