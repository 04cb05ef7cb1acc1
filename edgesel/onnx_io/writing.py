"""From a network to an ONNX model."""

from functools import cache
from typing import Any

import onnx
import torch
from onnx import helper

from edgesel.core.errors import InputError
from edgesel.graph.network import EXAMPLE_BATCH, Network
from edgesel.graph.nodes import GETITEM, Ref, leaves, mapped
from edgesel.onnx_io.borrowing import EXPORTER_OPSET, NeedsNewerOpset, borrow
from edgesel.onnx_io.draft import PORTABLE_OPSET, Draft
from edgesel.onnx_io.files import labelled
from edgesel.onnx_io.translations import TRANSLATIONS, Step

LARGEST_MODEL = 2**31 - 2**24  # protobuf's limit, less room for the graph
BATCH = "batch"


def write_onnx(network: Network) -> onnx.ModelProto:
    """In fp32, for any batch size, at the oldest opset that has all its operators."""
    size = sum(weight.nbytes for weight in network.weights.values())
    if size > LARGEST_MODEL:
        raise InputError(
            f"The model's weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB. Use a smaller model."
        )
    try:
        model = _write(network, PORTABLE_OPSET)
    except NeedsNewerOpset:
        model = _write(network, EXPORTER_OPSET)
    return labelled(model, network.card)


def _write(network: Network, opset: int) -> onnx.ModelProto:
    graph, examples, draft = network.graph, network.examples, Draft(opset)
    names: dict[str, Any] = {given.name: given.name for given in graph.inputs}
    names |= {
        name: draft.constant(weight.detach().cpu().numpy(), name=name)
        for name, weight in network.weights.items()
    }
    first = graph.inputs[0]
    batch_size = cache(lambda: draft.add("Shape", first.name, end=1))

    for node in graph.nodes:
        if node.op == GETITEM:
            names[node.name] = names[node.source][node.args["index"]]
            continue
        operands, result, made = [examples[name] for name in node.reads], examples[node.name], None
        if node.kind in TRANSLATIONS and all(x.dtype == torch.float32 for x in [*operands, *leaves(result)]):
            args = mapped(lambda leaf: names[leaf.name] if isinstance(leaf, Ref) else leaf, node.args)
            step = Step(
                node.kind, args, names[node.source], tuple(operands[0].shape), tuple(result.shape), batch_size
            )
            made = TRANSLATIONS[node.kind](draft, step)
        if made:
            names[node.name] = made
        else:
            parts = borrow(
                draft,
                node,
                operands,
                [names[name] for name in node.reads],
                draft.add("ConstantOfShape", batch_size()),
            )
            names[node.name] = parts[0] if isinstance(result, torch.Tensor) else parts

    outputs = []
    for name, label in zip(graph.results, _output_names(graph.outputs), strict=True):
        draft.nodes.append(helper.make_node("Identity", [names[name]], [label], draft.name()))
        outputs.append(_described(label, examples[name]))
    return draft.model([_described(given.name, examples[given.name]) for given in graph.inputs], outputs)


def _output_names(outputs: Any) -> list[str]:
    count = sum(isinstance(leaf, Ref) for leaf in leaves(outputs))
    if isinstance(outputs, dict) and all(isinstance(value, Ref) for value in outputs.values()):
        return [str(key) for key in outputs]
    return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]


def _described(name: str, example: torch.Tensor) -> onnx.ValueInfoProto:
    shape: list[Any] = list(example.shape)
    if shape[:1] == [EXAMPLE_BATCH]:
        shape[0] = BATCH
    else:  # the batch is on another axis, or on none
        shape = [None] * len(shape)
    dtype = helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=example.dtype).numpy().dtype)
    return helper.make_tensor_value_info(name, dtype, shape)
