"""Giving an exported file's outputs the order and the axes that the model's own have."""

import onnx
from onnx import TensorProto, helper

from edgesel.onnx_io.files import card_in


def restore_outputs(model: onnx.ModelProto) -> None:
    places, graph = card_in(model).outputs, model.graph
    if not places:
        return
    labels = [output.name for output in graph.output]
    for tensors in (each for node in graph.node for each in (node.input, node.output)):
        tensors[:] = [f"{name}.batch_first" if name in labels else name for name in tensors]
    restored = {}
    for output, place in zip(graph.output, places, strict=True):
        tensor, source, label = output.type.tensor_type, f"{output.name}.batch_first", labels[place.position]
        shape, order = (
            [dim.dim_param or dim.dim_value for dim in tensor.shape.dim],
            list(range(1, len(tensor.shape.dim))),
        )
        if place.batch_axis is None:
            graph.initializer.append(
                helper.make_tensor(first := f"{label}.first", TensorProto.INT64, [], [0])
            )
            graph.node.append(helper.make_node("Gather", [source, first], [label]))
        else:
            order.insert(place.batch_axis, 0)
            graph.node.append(helper.make_node("Transpose", [source], [label], perm=order))
        restored[label] = helper.make_tensor_value_info(
            label, tensor.elem_type, [shape[axis] for axis in order]
        )
    del graph.output[:]
    graph.output.extend(restored[label] for label in labels)
