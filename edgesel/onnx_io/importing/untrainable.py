"""A file that PyTorch cannot follow. onnxruntime can still run it, so it can be scored and quantised."""

from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnxsim
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import ModelCard, OutputPlace
from edgesel.graph.network import Network
from edgesel.graph.nodes import Graph, Input, Ref
from edgesel.onnx_io.draft import PORTABLE_OPSET
from edgesel.onnx_io.files import labelled, rename
from edgesel.onnx_io.interface import TO_FIRST, TO_LAST
from edgesel.onnx_io.running import Runtime

OWN_CURE = "Pass the PyTorch model that it was exported from, or export it without those steps."
SIZED_BY_DATA = {"NonMaxSuppression", "NonZero", "Unique", "Compress"}


class UntrainableError(InputError):
    """`model` is the file at one input size."""

    def __init__(self, path: Path, cause: str, model: onnx.ModelProto, card: ModelCard) -> None:
        self.path, self.model, self.card = path, model, card
        self.fact = f"{path} cannot be pruned, because {cause}."
        obstacle = _obstacle(model.graph)
        offer = (
            f"Nor can it be quantised: {obstacle}." if obstacle else "`edgesel search` can still quantise it."
        )
        self.can_quantise = not obstacle
        super().__init__(f"{self.fact} {offer} {OWN_CURE}")


class FileNetwork(Network):
    """A network with nothing to cut, whose outputs come from the file. Its images are channels first."""

    example_inputs = None

    def __init__(self, path: Path, model: onnx.ModelProto, card: ModelCard) -> None:
        (image,), results = model.graph.input, [Ref(output.name) for output in model.graph.output]
        given = Input(image.name, tuple(_shape(image)[1:]), torch.float32)
        super().__init__(Graph((given,), (), tuple(results) if results[1:] else results[0]), {}, card)
        self.path, self.file = path, model
        self.pretrained_cfg, self.input_channels = {"input_size": given.shape}, given.shape[0]

    @classmethod
    def after(cls, error: UntrainableError) -> FileNetwork:
        model = error.model
        try:
            if max(used.version for used in model.opset_import if not used.domain) < PORTABLE_OPSET:
                model = onnx.version_converter.convert_version(model, PORTABLE_OPSET)
            model = onnxsim.simplify(model)[0]  # BatchNorm is folded before its layer is rounded
        except RuntimeError as cause:
            raise InputError(f"{error.fact} Nor can it be quantised ({gist(cause)}). {OWN_CURE}") from cause
        model.opset_import.sort(key=lambda used: used.domain)
        del model.opset_import[1:]
        if error.card.file and error.card.file.channels_last:
            _turn_channels_first(model.graph)
        return cls(error.path, model, error.card)

    def scoring(self, position: int, card: ModelCard) -> FileNetwork:
        """With that output first."""
        outputs, model = list(self.file.graph.output), self.model
        order = sorted(range(len(outputs)), key=lambda at: at != position)
        del model.graph.output[:]
        model.graph.output.extend(outputs[at] for at in order)
        places = tuple(OutputPlace(position=at) for at in order) if position else None
        return FileNetwork(self.path, model, card.model_copy(update={"outputs": places}))

    @property
    def model(self) -> onnx.ModelProto:
        """A copy, as a run stores it."""
        return labelled(onnx.ModelProto.FromString(self.file.SerializeToString()), self.card)

    @property
    def weights(self) -> dict[str, Tensor]:
        stored = (each for each in self.file.graph.initializer if each.data_type == onnx.TensorProto.FLOAT)
        return {each.name: torch.tensor(numpy_helper.to_array(each)) for each in stored}

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.weights.values())

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @cached_property
    def examples(self) -> dict[str, Any]:
        names, inputs = [self.graph.inputs[0].name, *self.graph.results], self.noise()
        return {name: x.to("meta") for name, x in zip(names, [*inputs, *self.run(inputs)], strict=True)}

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self.file)

    def run(self, inputs: Any, call: Any = None) -> list[Tensor]:
        return list(map(torch.from_numpy, next(self._runtime.map([[x.numpy() for x in inputs]]))))


def _obstacle(graph: onnx.GraphProto) -> str | None:
    for node in graph.node:
        if node.domain:
            return f"{node.op_type} is not a standard operator"
        if any(attribute.type == attribute.GRAPH for attribute in node.attribute):
            return f"{node.op_type} holds a graph of its own"
        if node.op_type in SIZED_BY_DATA and not all(all(_shape(output)) for output in graph.output):
            return f"after {node.op_type}, each image's outputs have another size"
    if any(_shape(value)[:1] != [1] for value in (*graph.input, *graph.output)):
        return "its input and outputs must have a first axis of one image"
    return None


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in value.type.tensor_type.shape.dim]


def _turn_channels_first(graph: onnx.GraphProto) -> None:
    """An export turns them back, and runtimes cancel the pairs."""
    for value in (*graph.input, *graph.output):
        if len(shape := _shape(value)) != 4:
            continue
        name, inner, kind = value.name, f"{value.name}.channels_last", value.type.tensor_type.elem_type
        rename(graph, {name: inner})
        if value is graph.input[0]:
            graph.node.insert(0, helper.make_node("Transpose", [name], [inner], perm=TO_LAST))
        else:
            graph.node.append(helper.make_node("Transpose", [inner], [name], perm=TO_FIRST))
        value.CopyFrom(helper.make_tensor_value_info(name, kind, [shape[axis] for axis in TO_FIRST]))
