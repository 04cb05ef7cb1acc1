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
from edgesel.onnx_io.translations import FOR_ANY_TYPE, TRANSLATIONS, Step, onnx_type

LARGEST_MODEL = 2**31 - 2**24  # protobuf's limit, less room for the graph
BATCH = "batch"


def write_onnx(network: Network) -> onnx.ModelProto:
    """In fp32, for any batch size, at the oldest opset that has all its operators."""
    return with_tensor_names(network)[0]


def with_tensor_names(network: Network) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """The model, and what it calls each node's result."""
    size = sum(weight.nbytes for weight in network.weights.values())
    if size > LARGEST_MODEL:
        raise InputError(
            f"The model's weights take {size / 1e9:.1f} GB, and an ONNX file holds 2 GB. Use a smaller model."
        )
    try:
        model, names = _write(network, PORTABLE_OPSET)
    except NeedsNewerOpset:
        model, names = _write(network, EXPORTER_OPSET)
    return labelled(model, network.card), names


def _write(network: Network, opset: int) -> tuple[onnx.ModelProto, dict[str, Any]]:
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
        real = all(x.dtype == torch.float32 for x in [*operands, *leaves(result)])
        if node.kind in TRANSLATIONS and (real or node.kind in FOR_ANY_TYPE):
            args = mapped(lambda leaf: names[leaf.name] if isinstance(leaf, Ref) else leaf, node.args)
            step = Step(
                node.kind, args, names[node.source], tuple(operands[0].shape), tuple(result.shape), batch_size
            )
            made = TRANSLATIONS[node.kind](draft, step)
        if made:
            names[node.name] = made
        else:
            batch = draft.add("ConstantOfShape", batch_size())
            parts = borrow(draft, node, operands, [names[name] for name in node.reads], batch)
            names[node.name] = parts[0] if isinstance(result, torch.Tensor) else parts

    inputs = [_described(given.name, given.dtype, [BATCH, *given.shape]) for given in graph.inputs]
    labels = _output_names(graph.outputs, {*draft.constants, *(given.name for given in graph.inputs)})
    outputs = []
    for name, label, shape in zip(graph.results, labels, _output_shapes(network), strict=True):
        draft.nodes.append(helper.make_node("Identity", [names[name]], [label], draft.name()))
        outputs.append(_described(label, examples[name].dtype, shape))
    return draft.model(inputs, outputs), names


def _output_names(outputs: Any, taken: set[str]) -> list[str]:
    """The keys of a dict or the fields of a named tuple, made distinct from every other tensor's name."""
    outputs = outputs._asdict() if hasattr(outputs, "_fields") else outputs
    count = sum(isinstance(leaf, Ref) for leaf in leaves(outputs))
    names = ["output"] if count == 1 else [f"output_{index}" for index in range(count)]
    if isinstance(outputs, dict) and all(isinstance(value, Ref) for value in outputs.values()):
        names = [str(key) for key in outputs]
    for index in range(count):
        while not names[index] or names[index] in taken or names[index] in names[:index]:
            names[index] += "_out"
    return names


@torch.no_grad()
def _output_shapes(network: Network) -> list[list[Any]]:
    shapes = [network.examples[name].shape for name in network.graph.results]
    if all(shape[:1] == (EXAMPLE_BATCH,) and EXAMPLE_BATCH not in shape[1:] for shape in shapes):
        return [[BATCH, *shape[1:]] for shape in shapes]
    # Only another batch size shows which axes follow it.
    others = Network(network.graph, network.weights, network.card).run(network.noise(1))
    labels = {(EXAMPLE_BATCH, 1): BATCH}
    return [
        [
            size if size == alone else labels.get((size, alone))
            for size, alone in zip(shape, y.shape, strict=True)
        ]
        for shape, y in zip(shapes, others, strict=True)
    ]


def _described(name: str, dtype: torch.dtype, shape: list[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx_type(dtype), shape)
