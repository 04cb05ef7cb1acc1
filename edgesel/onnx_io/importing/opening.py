"""From a file to a module that has been shown to give the file's outputs."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxsim
import torch
from onnx import helper

from edgesel.core.errors import InputError, gist
from edgesel.core.preprocessing import METADATA_KEY, FileInterface, ModelCard, yolo_preprocessing
from edgesel.graph.capture import eager_outputs
from edgesel.graph.network import mismatch
from edgesel.models.input_format import DEFAULTS
from edgesel.onnx_io.files import card_in
from edgesel.onnx_io.importing.differences import first_difference
from edgesel.onnx_io.importing.module import OnnxModule
from edgesel.onnx_io.importing.untrainable import UntrainableError
from edgesel.onnx_io.importing.yolo_head import with_own_decoding
from edgesel.onnx_io.parity import SLACK, TOLERANCE
from edgesel.onnx_io.running import Runtime
from edgesel.onnx_io.yolo_metadata import TASKS
from edgesel.targets.onnx_files import read_onnx

QUANTISED = ("Quantize", "Dequantize", "QLinear", "QGemm", "Integer", "NBits")


def import_onnx(path: Path, size: tuple[int, int] | None) -> OnnxModule:
    """`size` is for a file that leaves its own open."""
    model = onnx.load_from_string(read_onnx(path))
    if found := next(
        (n.op_type for n in model.graph.node if any(mark in n.op_type for mark in QUANTISED)), None
    ):
        raise InputError(
            f"{path} is already quantised (it has {found}), so it cannot be trained. "
            "Pass the fp32 file that it was made from; edgesel quantises by itself."
        )
    image = _image_input(model, path)
    sides = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    channels_last = sides[3] in (1, 3) and sides[1] not in (1, 3)
    channels, *own = (sides[3], *sides[1:3]) if channels_last else sides[1:]
    card = _card(model, path, channels or 3, image.name, channels_last)
    if not all(own):
        own = list(size or (card.preprocessing.size if card.preprocessing else DEFAULTS["size"]))
    noise = torch.rand(max(1, sides[0]), channels or 3, *own, generator=torch.Generator().manual_seed(0))
    given = (noise.permute(0, 2, 3, 1) if channels_last else noise).numpy()
    try:
        expected = Runtime(model)(
            [given.astype(helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type))]
        )
        # Only constants are folded. onnxsim's fusions would write the image's size into more places.
        fixed = {image.name: list(given.shape)}
        simple = onnxsim.simplify(model, overwrite_input_shapes=fixed, perform_optimization=False)[0]
        simple = onnx.shape_inference.infer_shapes(simple)
    except Exception as error:
        raise InputError(
            f"onnxruntime cannot run {path} on an input of {given.shape} ({gist(error)}). "
            "Give its size with --size, or export it again."
        ) from error
    expected = [np.moveaxis(y, 3, 1) if channels_last and y.ndim == 4 else y for y in expected]
    difference = np.inf
    try:
        for module in _readings(simple.graph, card, channels_last):
            with suppress(InputError):
                difference = mismatch(expected, eager_outputs(module, [noise]), SLACK)
            if difference < TOLERANCE:
                module.card, module.pretrained_cfg = card, {"input_size": tuple(noise.shape[1:])}
                module.input_channels = noise.shape[1]
                return module
    except InputError as error:
        raise UntrainableError(path, str(error), simple, card) from error
    raise UntrainableError(path, first_difference(simple, module, torch.from_numpy(given)), simple, card)


def _readings(graph: onnx.GraphProto, card: ModelCard, channels_last: bool) -> Iterator[OnnxModule]:
    if card.task == "boxes":
        yield from with_own_decoding(graph)
    yield OnnxModule(graph, [output.name for output in graph.output], channels_last)


def _image_input(model: onnx.ModelProto, path: Path) -> onnx.ValueInfoProto:
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [given for given in model.graph.input if given.name not in stored]
    kinds = [(given.type.tensor_type.elem_type, len(given.type.tensor_type.shape.dim)) for given in inputs]
    if kinds != [(onnx.TensorProto.FLOAT, 4)]:
        raise InputError(
            f"{path} takes {', '.join(map(helper.printable_value_info, inputs))}, and edgesel reads "
            "files that take one float32 image. Export it so, or pass its PyTorch model."
        )
    return inputs[0]


def _card(model: onnx.ModelProto, path: Path, channels: int, name: str, channels_last: bool) -> ModelCard:
    metadata = {entry.key: entry.value for entry in model.metadata_props if entry.key != METADATA_KEY}
    outputs = [output.name for output in model.graph.output]
    file = FileInterface(input=name, outputs=outputs, channels_last=channels_last, metadata=metadata)
    card = card_in(model).model_copy(update={"file": file, "outputs": None})
    if card.preprocessing or not {"task", "imgsz", "names"} <= metadata.keys():
        return card
    task: Any = next((ours for ours, theirs in TASKS.items() if theirs == metadata["task"]), None)
    if not task or "True" in metadata.get("end2end", "") or "'nms': True" in metadata.get("args", ""):
        raise InputError(
            f"{path} is an Ultralytics export for {metadata['task']}, or suppresses boxes itself. "
            "Pass a detector or a classifier, exported with the default options, or its .pt file."
        )
    try:
        size, names = (ast.literal_eval(metadata[key]) for key in ("imgsz", "names"))
        how, names = yolo_preprocessing(task, size, channels), [str(names[at]) for at in range(len(names))]
    except (ValueError, SyntaxError, LookupError, TypeError) as error:
        raise InputError(
            f"The imgsz or names in the metadata of {path} are damaged. Export it again."
        ) from error
    return card.model_copy(update={"preprocessing": how, "class_names": names, "task": task})
