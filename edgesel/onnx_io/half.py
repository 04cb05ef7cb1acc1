"""What fp16 does to a model, simulated in float, since only a GPU runs such a file as it ships."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def rounded_to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each layer's weights and results are rounded, and overflow, as they would there."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph, nodes = copy.graph, list[onnx.NodeProto]()
    read = {name for node in graph.node if node.op_type in LAYERS for name in node.input}
    for tensor in graph.initializer:
        if tensor.name in read and tensor.data_type == TensorProto.FLOAT:
            with np.errstate(over="ignore"):
                values = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for node in graph.node:
        nodes.append(node)
        if node.op_type in LAYERS:
            name, node.output[0] = node.output[0], f"{node.output[0]}.exact"
            nodes.append(helper.make_node("Cast", node.output, [f"{name}.half"], to=TensorProto.FLOAT16))
            nodes.append(helper.make_node("Cast", [f"{name}.half"], [name], to=TensorProto.FLOAT))
    del graph.node[:]
    graph.node.extend(nodes)
    return copy
