"""Small ONNX files that load on onnxruntime 1.10."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgesel.core.preprocessing import METADATA_KEY, ModelCard


def serialise(nodes, weights, shape, *, card: ModelCard | None = None, opset=15, ir=8) -> bytes:
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir)
    if card:
        onnx.helper.set_model_props(model, {METADATA_KEY: card.model_dump_json()})
    return model.SerializeToString()


def network(width=8, shape=(1, 3, 16, 16), *, int8=False, constant=False, **options) -> bytes:
    """Two convolutions and a pool, in fp32 or in per-channel QDQ."""
    random = np.random.default_rng(0)
    nodes, weights, value = [], {"scale": np.float32(0.04), "zero": np.uint8(128)}, "image"

    def requantise(name):
        nodes.append(helper.make_node("QuantizeLinear", [name, "scale", "zero"], [f"{name}_q"]))
        nodes.append(helper.make_node("DequantizeLinear", [f"{name}_q", "scale", "zero"], [f"{name}_dq"]))
        return f"{name}_dq"

    value = requantise(value) if int8 else value
    for name, inputs in (("a", 3), ("b", width)):
        levels = (
            np.ones((width, inputs, 3, 3)) if constant else random.integers(-60, 60, (width, inputs, 3, 3))
        )
        step = np.float32(0.01 / inputs**0.5)
        if int8:
            stored = (levels.astype(np.int8), np.full(width, step, np.float32), np.zeros(width, np.int8))
            parts = dict(zip((f"{name}_levels", f"{name}_step", f"{name}_zero"), stored, strict=True))
            weights |= parts
            nodes.append(helper.make_node("DequantizeLinear", list(parts), [f"{name}_w"], axis=0))
        else:
            weights[f"{name}_w"] = (levels * step).astype(np.float32)
        nodes.append(helper.make_node("Conv", [value, f"{name}_w"], [name], pads=[1] * 4))
        value = requantise(name) if int8 else name
    nodes.append(helper.make_node("ReduceMax", [value], ["scores"], axes=[2, 3], keepdims=0))
    return serialise(nodes, weights, shape, **options)


def brightest_channel(card: ModelCard | None, batch=1) -> bytes:
    """A classifier of red, green and blue."""
    mean = helper.make_node("ReduceMean", ["image"], ["scores"], axes=[2, 3], keepdims=0)
    return serialise([mean], {}, (batch, 3, 8, 8), card=card)


def images(count=2):
    random = np.random.default_rng(1)
    return [(random.standard_normal((1, 3, 16, 16), np.float32),) for _ in range(count)]
