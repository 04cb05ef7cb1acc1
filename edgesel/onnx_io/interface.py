"""Giving an exported file the inputs, outputs and metadata that the user's own model has."""

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper

from edgesel.core.preprocessing import FileInterface, OutputPlace
from edgesel.onnx_io.files import card_in, rename
from edgesel.onnx_io.pixel_input import take_pixels
from edgesel.onnx_io.yolo_metadata import label_for_yolo

TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def restore_interface(model: onnx.ModelProto) -> None:
    card = card_in(model)
    if card.input != "float" and card.preprocessing:
        take_pixels(model, card.preprocessing, bgr=card.input == "bgr")
    if card.outputs:
        _restore_outputs(model.graph, card.outputs)
    if card.file:
        helper.set_model_props(
            model, card.file.metadata | {entry.key: entry.value for entry in model.metadata_props}
        )
    label_for_yolo(model)
    if card.file:
        _restore_file(model.graph, card.file)


def _shape(value: onnx.ValueInfoProto) -> list[int | str]:
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def _describe(value: onnx.ValueInfoProto, name: str, axes: Sequence[int]) -> None:
    shape = [_shape(value)[axis] for axis in axes]
    value.CopyFrom(helper.make_tensor_value_info(name, value.type.tensor_type.elem_type, shape))


def _turn_output(graph: onnx.GraphProto, output: onnx.ValueInfoProto, axes: list[int]) -> None:
    """Without axis 0, it is the first image's."""
    name, source = output.name, f"{output.name}.{len(graph.node)}"
    rename(graph, {name: source})
    if 0 in axes:
        graph.node.append(helper.make_node("Transpose", [source], [name], perm=axes))
    else:
        graph.initializer.append(helper.make_tensor(f"{source}.first", TensorProto.INT64, [], [0]))
        graph.node.append(helper.make_node("Gather", [source, f"{source}.first"], [name]))
    _describe(output, name, axes)


def _restore_outputs(graph: onnx.GraphProto, places: Sequence[OutputPlace]) -> None:
    labels = [output.name for output in graph.output]
    rename(graph, {label: labels[place.position] for label, place in zip(labels, places, strict=True)})
    for output, place in zip(graph.output, places, strict=True):
        others, at = list(range(1, len(_shape(output)))), place.batch_axis
        _turn_output(graph, output, others if at is None else [*others[:at], 0, *others[at:]])
    graph.output.sort(key=lambda output: labels.index(output.name))


def _restore_file(graph: onnx.GraphProto, file: FileInterface) -> None:
    names = {
        value.name: name
        for value, name in zip((*graph.input, *graph.output), (file.input, *file.outputs), strict=True)
    }
    rename(graph, {name: f"{name}.inner" for name in names.values()} | names)
    if not file.channels_last:
        return
    if graph.input[0].type.tensor_type.elem_type != TensorProto.UINT8:  # pixels are channels last already
        rename(graph, {file.input: (turned := f"{file.input}.channels_first")})
        graph.node.insert(0, helper.make_node("Transpose", [file.input], [turned], perm=TO_FIRST))
        _describe(graph.input[0], file.input, TO_LAST)
    for output in graph.output:
        if len(_shape(output)) == 4:
            _turn_output(graph, output, TO_LAST)
