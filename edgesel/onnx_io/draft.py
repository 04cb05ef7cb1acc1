"""An ONNX graph under construction."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

PORTABLE_OPSET = 15  # with IR 8, the newest that a Jetson Nano's onnxruntime loads
IR_VERSION = 8


class Draft:
    def __init__(self, opset: int, prefix: str = "t") -> None:
        self.opset, self.prefix = opset, prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"/{self.prefix}{self._count}"

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> str:
        name = name or self.name()
        self.constants[name] = np.asarray(value, dtype)
        return name

    def ints(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = self.name()
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        needed, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(nodes[::-1], "edgesel", inputs, outputs)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="edgesel")
        model.graph.initializer.extend(
            numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in needed
        )
        return model
