"""Any operator without a translation of ours goes through PyTorch's exporter, one node at a time."""

from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from edgesel.core.errors import InputError, gist
from edgesel.graph.capture import quietly
from edgesel.graph.network import EXAMPLE_BATCH, execute
from edgesel.graph.nodes import Batch, Node, Ref, mapped
from edgesel.onnx_io.draft import Draft

EXPORTER_OPSET = 18  # the lowest that it writes
_exported: dict[str, onnx.GraphProto] = {}


class NeedsNewerOpset(Exception):
    pass


class OneNode(nn.Module):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.node = node

    def forward(self, batch: Tensor, operands: list[Tensor]) -> Any:
        remaining = iter(operands)

        def resolve(leaf: Any) -> Any:
            if isinstance(leaf, Batch):
                return leaf.times * batch.shape[0]
            return next(remaining) if isinstance(leaf, Ref) else leaf

        return execute(self.node, mapped(resolve, self.node.args))


def borrow(draft: Draft, node: Node, examples: list[Tensor], operands: list[str], batch: str) -> list[str]:
    """Add the exporter's nodes to the draft, and return their results. `batch` has one entry per example."""
    settings = mapped(lambda leaf: "" if isinstance(leaf, Ref) else leaf, node.args)
    key = repr((node.op, settings, [(x.shape, x.dtype) for x in examples]))
    if key not in _exported:
        _exported[key] = _export(node, examples)
    graph = _exported[key]
    names = {"": ""} | {given.name: name for given, name in zip(graph.input, [batch, *operands], strict=True)}
    names |= {tensor.name: draft.constant(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    for inner in graph.node:
        names |= {output: draft.name() for output in inner.output if output}
        copy = onnx.helper.make_node(
            inner.op_type, [names[x] for x in inner.input], [names[y] for y in inner.output], draft.name()
        )
        copy.attribute.extend(inner.attribute)
        if draft.opset < EXPORTER_OPSET:
            _lower(copy, draft)
        draft.nodes.append(copy)
    return [names[output.name] for output in graph.output]


def _lower(node: onnx.NodeProto, draft: Draft) -> None:
    """Spell a node as the draft's older opset does."""
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
        settings = {
            a.name: onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == "keepdims"
        }
        if len(node.input) > 1 and node.input[1] in draft.constants:
            settings["axes"] = draft.constants[node.input.pop()].tolist()
        del node.attribute[:]
        node.attribute.extend(onnx.helper.make_attribute(key, value) for key, value in settings.items())
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": draft.opset}
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise NeedsNewerOpset from error


def _export(node: Node, examples: list[Tensor]) -> onnx.GraphProto:
    operands = [torch.zeros(x.shape, dtype=x.dtype) for x in examples]
    free = torch.export.Dim.AUTO
    sizes = (
        {0: free},
        [
            {axis: free for axis, size in enumerate(x.shape) if size % EXAMPLE_BATCH == 0 and axis < 2}
            for x in operands
        ],
    )
    try:
        with quietly():
            program = torch.onnx.export(
                OneNode(node).eval(),
                (torch.zeros(EXAMPLE_BATCH), operands),
                dynamic_shapes=sizes,
                opset_version=EXPORTER_OPSET,
                verbose=False,
            )
        assert program
        return program.model_proto.graph
    except Exception as error:
        raise InputError(
            f"The operator {node.op} cannot be exported to ONNX ({gist(error.__cause__ or error)}). "
            "Replace it with simpler operations, or move it outside the model."
        ) from error
