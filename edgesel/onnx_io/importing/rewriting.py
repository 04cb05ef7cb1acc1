"""Putting back together what exporters take apart, so that it is trained and quantised as one step."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from edgesel.onnx_io.files import settings_of

GATED = {"Sigmoid": "Swish", "HardSigmoid": "HardSwish"}


def with_activations(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Exporters spell SiLU and the hard swish as a product with a gate."""
    makers = {name: node for node in nodes for name in node.output}

    def whole(node: onnx.NodeProto) -> onnx.NodeProto:
        for x, gate in (node.input, node.input[::-1]) if node.op_type == "Mul" else ():
            maker = makers.get(gate)
            usual = maker and (
                maker.op_type == "Sigmoid" or np.isclose(settings_of(maker).get("alpha", 0), 1 / 6)
            )
            if maker and usual and maker.op_type in GATED and maker.input[0] == x:
                return helper.make_node(GATED[maker.op_type], [x], node.output, node.name)
        return node

    return list(map(whole, nodes))


def with_scales_folded(
    nodes: list[onnx.NodeProto], constants: dict[str, np.ndarray], results: Sequence[str]
) -> list[onnx.NodeProto]:
    """Keras writes BatchNorm and biases as a Mul and an Add. New weights are added to `constants`."""
    readers = Counter([*results, *(name for node in nodes for name in node.input)])
    made = dict[str, onnx.NodeProto]()

    def folded(node: onnx.NodeProto) -> onnx.NodeProto:
        for x, other in (node.input, node.input[::-1]) if node.op_type in ("Mul", "Add") else ():
            layer = made.get(x)
            if not layer or layer.op_type != "Conv" or readers[x] > 1:
                continue
            if not {other, *layer.input[1:]} <= constants.keys():
                continue
            weight, *own = (constants[name] for name in layer.input[1:])
            by_channel = (len(weight), *[1] * (weight.ndim - 2))
            if constants[other].shape not in (by_channel, (1, *by_channel)):
                continue
            value, bias = constants[other].ravel(), own[0] if own else np.zeros(len(weight), weight.dtype)
            scale, shift = (value, 0) if node.op_type == "Mul" else (np.ones_like(value), value)
            names = [f"{node.output[0]}.{part}" for part in ("weight", "bias")]
            constants.update(
                zip(names, (weight * scale.reshape(*by_channel, 1), bias * scale + shift), strict=True)
            )
            return helper.make_node(
                "Conv", [layer.input[0], *names], node.output, layer.name, **settings_of(layer)
            )
        return node

    return [made.setdefault(node.output[0], folded(node)) if node.output[0] else node for node in nodes]


def needed(nodes: list[onnx.NodeProto], wanted: set[str]) -> list[onnx.NodeProto]:
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(node.input)
            kept.append(node)
    return kept[::-1]
