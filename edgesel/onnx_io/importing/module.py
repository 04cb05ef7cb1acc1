"""A simplified ONNX graph as a module. Its first operands are images, channels first."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from edgesel.core.errors import InputError
from edgesel.core.preprocessing import ModelCard
from edgesel.data.classes import listed
from edgesel.onnx_io.files import settings_of
from edgesel.onnx_io.importing.operators import OPERATORS, Call, Images
from edgesel.onnx_io.importing.rewriting import needed, with_activations, with_scales_folded

TRAINED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu"}
TRAINED |= {f"{kind}Normalization" for kind in ("Batch", "Instance", "Group", "Layer")}


@dataclass(frozen=True)
class Step:
    call: Call
    inputs: list[str]
    outputs: list[str]
    holder: str  # the name of the part that holds its constants


class OnnxModule(nn.Module):
    card: ModelCard
    pretrained_cfg: dict[str, Any]
    input_channels: int

    def __init__(self, graph: onnx.GraphProto, results: Sequence[str], channels_last: bool) -> None:
        """The graph has one input, and every shape. `results` are the tensors to return."""
        super().__init__()
        self.source, self.results, self.channels_last = graph.input[0].name, list(results), channels_last
        shapes, self.steps = shapes_in(graph), list[Step]()
        self.size = shapes[self.source][1:3] if channels_last else shapes[self.source][2:]
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for node in (node for node in graph.node if node.op_type == "Constant"):
            (value,) = settings_of(node).values()
            is_tensor = isinstance(value, onnx.TensorProto)
            constants[node.output[0]] = numpy_helper.to_array(value) if is_tensor else np.array(value)
        nodes = [node for node in graph.node if node.op_type != "Constant"]
        nodes = needed(with_scales_folded(with_activations(nodes), constants, results), set(results))
        if unknown := Counter(node.op_type for node in nodes if node.op_type not in OPERATORS):
            raise InputError(f"edgesel cannot train through {listed(unknown)}")
        for node in nodes:
            operands = [constants.get(name) for name in node.input]
            whole = node.op_type == "Gather" and _takes_everything(operands[1], shapes[node.input[0]])
            # Weights are read from the module, which a copy of them here would double.
            small = [x if x is None or x.size <= 16 else np.empty(0) for x in operands]
            call = Call(
                "Reshape" if whole else node.op_type,
                settings_of(node),
                small,
                shapes.get(node.input[0], ()),
                [shapes.get(name, ()) for name in node.output],
            )
            self.steps.append(Step(call, list(node.input), list(node.output), self._holding(node, operands)))

    def _holding(self, node: onnx.NodeProto, operands: list[np.ndarray | None]) -> str:
        name = re.sub(r"\W+", "_", node.name or node.op_type).strip("_")
        while not name or hasattr(self, name):
            name += "_"
        holder = nn.Module()
        for position, operand in enumerate(operands):
            if operand is not None:
                value = torch.tensor(operand.astype(np.float32) if operand.dtype.kind == "f" else operand)
                if node.op_type in TRAINED and position <= 2:
                    holder.register_parameter(_key(position), nn.Parameter(value))
                else:
                    holder.register_buffer(_key(position), value)
        self.add_module(name, holder)
        return name

    def forward(self, images: Tensor) -> Any:
        scale = images.shape[2] / self.size[0], images.shape[3] / self.size[1]
        values = {self.source: images.permute(0, 2, 3, 1) if self.channels_last else images}
        for step in self.steps:
            values |= self.take(step, values, Images(images.shape[0], scale))
        return self.finished([values[name] for name in self.results])

    def take(self, step: Step, values: dict[str, Tensor], images: Images) -> dict[str, Tensor]:
        holder = getattr(self, step.holder)
        operands = (values.get(name, getattr(holder, _key(at), None)) for at, name in enumerate(step.inputs))
        made = OPERATORS[step.call.kind](step.call, images, *operands)
        return dict(zip(step.outputs, made if isinstance(made, tuple | list) else [made], strict=False))

    def finished(self, results: list[Tensor]) -> Any:
        results = [y.permute(0, 3, 1, 2) if self.channels_last and y.ndim == 4 else y for y in results]
        return results[0] if len(results) == 1 else tuple(results)


def shapes_in(graph: onnx.GraphProto) -> dict[str, tuple[int, ...]]:
    values = (*graph.input, *graph.value_info, *graph.output)
    shapes = {
        value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim) for value in values
    }
    return shapes | {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}


def _takes_everything(places: np.ndarray | None, shape: tuple[int, ...]) -> bool:
    """PyTorch's exporter spells a change of strides in this way."""
    return places is not None and len(shape) == 1 and np.array_equal(places.ravel(), np.arange(shape[0]))


def _key(position: int) -> str:
    return {1: "weight", 2: "bias"}.get(position, f"operand_{position}")
