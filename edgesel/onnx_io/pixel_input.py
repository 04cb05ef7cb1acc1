"""Making a file take a camera's pixels: uint8, NHWC, and normalised inside."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgesel.core.preprocessing import Preprocessing
from edgesel.onnx_io.files import settings_of

LUMA = (0.299, 0.587, 0.114)


def take_pixels(model: onnx.ModelProto, how: Preprocessing, bgr: bool) -> None:
    """The input keeps its name. It has three channels, for a grey model too.

    A convolution takes the scale and the channels' order into its weights. It takes the mean into its bias
    only if it does not pad, since its zeros stand for the mean. An INT8 model folds nothing and repeats the
    arithmetic that it was scored with, because a change in the last bit tips its rounding.
    """
    graph, source = model.graph, model.graph.input[0]
    readers = [node for node in graph.node if source.name in node.input]
    quantised = any(node.op_type == "QuantizeLinear" for node in graph.node)
    layers = [] if quantised else _first_layers(graph, source.name)
    nodes: list[NodeProto] = []

    def add(kind: str, constant: np.ndarray | None = None, **attributes: Any) -> None:
        name = f"{source.name}.pixels.{len(nodes)}"
        inputs = [nodes[-1].output[0] if nodes else source.name]
        if constant is not None:
            inputs.append(f"{name}.constant")
            graph.initializer.append(numpy_helper.from_array(constant, inputs[-1]))
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))

    add("Cast", to=TensorProto.FLOAT)  # first, because TensorRT does nothing else with uint8
    add("Transpose", perm=[0, 3, 1, 2])
    order = slice(None, None, -1 if bgr != how.bgr else 1)
    if how.channels == 1:
        add("Conv", _by_channel(LUMA[::-1] if bgr else LUMA), kernel_shape=[1, 1])
        add("Add", _by_channel([0.5]))
        add("Floor")
    elif bgr != how.bgr and not layers:
        add("Gather", np.array([2, 1, 0], np.int64), axis=1)
    mean, std = np.array(how.mean), np.array(how.std)
    scale, padded = 1 / (255 * std), any(map(_pads, layers))
    if not layers:
        add("Mul", _by_channel(scale))
    if mean.any() and (padded or not layers):
        add("Sub", _by_channel(255 * mean[order] if layers else mean / std))
    for layer in layers:
        _fold(graph, layer, scale, 255 * mean * (not padded), order)

    for node in readers:
        node.input[:] = [nodes[-1].output[0] if name == source.name else name for name in node.input]
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    batch = source.type.tensor_type.shape.dim[0]
    shape = [batch.dim_param or batch.dim_value, *how.size, 3]
    source.CopyFrom(helper.make_tensor_value_info(source.name, TensorProto.UINT8, shape))


def _by_channel(values: ArrayLike) -> np.ndarray:
    return np.array(values, np.float32).reshape(1, -1, 1, 1)


def _pads(layer: NodeProto) -> bool:
    settings = settings_of(layer)
    return any(settings.get("pads", ())) or settings.get("auto_pad", "").startswith("SAME")


def _first_layers(graph: onnx.GraphProto, name: str) -> list[NodeProto]:
    """The float convolutions that read the input, if nothing else does."""
    stored = {tensor.name for tensor in graph.initializer}
    readers = [node for node in graph.node if name in node.input]
    plain = all(
        node.op_type == "Conv" and settings_of(node).get("group", 1) == 1 and stored >= set(node.input[1:])
        for node in readers
    )
    return readers if plain else []


def _fold(
    graph: onnx.GraphProto, layer: NodeProto, scale: np.ndarray, offset: np.ndarray, order: slice
) -> None:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    old = list(layer.input[1:])
    weight, *bias = (numpy_helper.to_array(stored[name]).astype(np.float64) for name in old)
    weight = weight * scale[:, None, None]
    folded = {"weight": weight[:, order], "bias": sum(bias) - weight.sum((2, 3)) @ offset}
    # Under new names, since another layer may share the old ones.
    layer.input[1:] = [f"{layer.output[0]}.folded_{part}" for part in folded]
    for name, values in zip(layer.input[1:], folded.values(), strict=True):
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    for name in set(old).difference(*(node.input for node in graph.node)):
        graph.initializer.remove(stored[name])
