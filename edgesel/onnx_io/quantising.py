"""INT8 with per-channel weights, in the QDQ form that onnxruntime fuses on a CPU, or in TensorRT's."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from edgesel.graph.plan import Grids
from edgesel.onnx_io.calibration import Calibration, Ranges
from edgesel.onnx_io.draft import Draft
from edgesel.onnx_io.files import settings_of
from edgesel.onnx_io.rounding import balanced, mean_shift

# x86 without VNNI adds pairs of products in 16 bits: 2 * 255 * 64 fits, and 2 * 255 * 127 does not.
SAFE_WEIGHT = 64
RGB = 3
FLOAT_LAYERS = (0, 1, 2, 3, 5, 8)
MOVES_VALUES = {"MaxPool", "Resize", "Slice", "Reshape", "Transpose", "Flatten", "DepthToSpace"}
COMPUTES = {"Add", "Mul", "Concat", "GlobalAveragePool", "AveragePool", "Sigmoid", "LeakyRelu"}
AVERAGES = {"GlobalAveragePool", "AveragePool"}
HARD = {"HardSwish", "HardSigmoid"}
SATURATES = {"HardSwish": (-3, np.inf), "HardSigmoid": (-3, 3), "Sigmoid": (-8, 8), "Swish": (-8, np.inf)}


@dataclass(frozen=True)
class Grid:
    scale: float
    zero: int


class Quantiser:
    """Finds what can run in integers. The last layers, and all that decodes their results, stay in float."""

    def __init__(self, model: onnx.ModelProto, symmetric: bool = False) -> None:
        self.model, self.rewriter = model, TensorRtRewriter if symmetric else Rewriter
        self.nodes = list(model.graph.node)
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.outputs = {output.name for output in model.graph.output}
        self.decoded, feeds_a_layer = set(self.outputs), set[str]()
        self.layers: list[NodeProto] = []
        for node in reversed(self.nodes):
            is_layer, hidden = self._is_layer(node), not feeds_a_layer.isdisjoint(node.output)
            if is_layer or hidden:
                feeds_a_layer.update(node.input)
            if is_layer and hidden:
                self.layers.insert(0, node)
            if not is_layer and self.decoded.intersection(node.output):
                self.decoded.update(node.input)

    def _is_layer(self, node: NodeProto) -> bool:
        if node.op_type not in ("Conv", "Gemm", "MatMul") or node.input[1] not in self.constants:
            return False
        source = self.makers.get(node.input[0])
        while source and source.op_type in MOVES_VALUES:
            source = self.makers.get(source.input[0])
        if source and source.op_type == "Softmax":
            return False  # the mean of a distribution, as in a detector's boxes, is part of the decoding
        return all(name in self.constants for name in node.input[2:]) and (
            node.op_type == "Conv" or self.constants[node.input[1]].ndim == 2
        )

    def activations(self) -> list[str]:
        """The tensors whose ranges are needed."""
        asked: Ranges = defaultdict(lambda: (0.0, 1.0))
        for float_layers in FLOAT_LAYERS:
            self.rewriter(self, Calibration(asked), float_layers, weights=False).run()
        return list(asked)

    def grids(self, calibration: Calibration, float_layers: int) -> Grids:
        """For each tensor that is rounded."""
        rewriter = self.rewriter(self, calibration, float_layers, weights=False)
        rewriter.run()
        least, most = rewriter.span
        return {name: (g.scale, least - g.zero, most - g.zero) for name, (_, g) in rewriter.rounded.items()}

    def quantise(self, calibration: Calibration, float_layers: int = 0) -> onnx.ModelProto:
        """`float_layers` leaves the first few in float: they are the sensitive ones in small networks."""
        return (
            self.rewriter(self, calibration, float_layers)
            .run()
            .model(self.model.graph.input, self.model.graph.output)
        )


class Rewriter:
    """For CPUs: uint8 activations, rounded after every operator that has an integer kernel."""

    span = 0, 255

    def __init__(
        self, found: Quantiser, calibration: Calibration, float_layers: int, weights: bool = True
    ) -> None:
        self.found, self.weights = found, weights
        self.ranges, self.means = calibration.ranges, calibration.means
        self.chosen = {layer.output[0] for layer in found.layers[float_layers:]}
        self.draft = Draft(found.model.opset_import[0].version, "q")
        self.draft.constants |= found.constants
        self.rounded: dict[str, tuple[str, Grid]] = {}  # a tensor's value after Q and DQ
        self.integer: set[str] = set()  # tensors that exist only rounded

    def run(self) -> Draft:
        for node in self.found.nodes:
            result, data = node.output[0], node.input[:1] if node.op_type in MOVES_VALUES else node.input
            if result in self.integer:
                continue  # an activation that its producer's range has absorbed
            follows = result not in self.found.decoded and not self.integer.isdisjoint(data)
            follows = follows and not self.found.constants.keys() & set(data)
            if result in self.chosen:
                self.layer(node)
            elif follows and node.op_type in MOVES_VALUES:
                source, grid = self.rounded[data[0]]
                self.keep(result, self.copy(node, source, *node.input[1:]), grid)
            elif follows and node.op_type in COMPUTES:
                self.finish(result, self.copy(node, *(self.read(name)[0] for name in data)))
            elif follows and node.op_type in HARD and self.is_standard(node):
                self.hard_activation(node)
            else:
                self.in_float(node, *map(self.latest, node.input))
        return self.draft

    def in_float(self, node: NodeProto, *inputs: str) -> None:
        self.copy(node, *inputs)
        self.draft.nodes[-1].output[:] = node.output

    def copy(self, node: NodeProto, *inputs: str) -> str:
        result = self.draft.add(node.op_type, *inputs)
        self.draft.nodes[-1].attribute.extend(node.attribute)
        return result

    def grid(self, low: float, high: float) -> Grid:
        low, high = min(low, 0), max(high, 1e-6)
        return Grid((high - low) / 255, round(-255 * low / (high - low)))

    def on(self, grid: Grid) -> tuple[str, str]:
        return self.draft.constant(grid.scale, np.float32), self.draft.constant(grid.zero, np.uint8)

    def through(self, value: str, grid: Grid) -> str:
        scale = self.on(grid)
        return self.draft.add("DequantizeLinear", self.draft.add("QuantizeLinear", value, *scale), *scale)

    def keep(self, name: str, value: str, grid: Grid) -> None:
        self.rounded[name] = self.through(value, grid), grid
        self.integer.add(name)

    def latest(self, name: str) -> str:
        return self.rounded[name][0] if name in self.integer else name

    def read(self, name: str) -> tuple[str, Grid]:
        if name not in self.rounded:
            grid = self.grid(*self.ranges[name])
            self.rounded[name] = self.through(name, grid), grid
        return self.rounded[name]

    def finish(self, name: str, value: str) -> None:
        """Round a result. A ReLU after it is absorbed, and values that the next step flattens are cut."""
        readers = self.found.readers[name]
        if (
            len(readers) == 1
            and self.is_rectifier(readers[0])
            and readers[0].output[0] not in self.found.outputs
        ):
            name = readers[0].output[0]
            self.keep(name, value, self.grid(*self.ranges[name]))
            return
        kinds = sorted(reader.op_type for reader in readers)
        if kinds == ["Mul", "Sigmoid"] and readers[0].output[0] in readers[1].input:
            kinds = ["Swish"]
        flat = len(kinds) == 1 and self.is_standard(readers[0])
        limits = SATURATES.get(kinds[0], (-np.inf, np.inf)) if flat else (-np.inf, np.inf)
        self.keep(name, value, self.grid(*np.clip(self.ranges[name], *limits)))

    def is_rectifier(self, node: NodeProto) -> bool:
        floor = (
            self.found.constants.get(node.input[1])
            if node.op_type == "Clip" and len(node.input) > 1
            else None
        )
        return node.op_type == "Relu" or (floor is not None and floor == 0)

    @staticmethod
    def is_standard(node: NodeProto) -> bool:
        return node.op_type != "HardSigmoid" or any(
            a.name == "alpha" and np.isclose(a.f, 1 / 6) for a in node.attribute
        )

    def hard_activation(self, node: NodeProto) -> None:
        """onnxruntime has no integer kernel for these, but rounding x + 3 onto 0-6 is the hard sigmoid."""
        x, unit = self.rounded[node.input[0]][0], Grid(1 / 255, 0)
        three = self.draft.add(
            "DequantizeLinear", self.draft.constant([255], np.uint8), *self.on(Grid(3 / 255, 0))
        )
        steps = self.draft.add("QuantizeLinear", self.draft.add("Add", x, three), *self.on(Grid(6 / 255, 0)))
        gate = self.draft.add("DequantizeLinear", steps, *self.on(unit))
        if node.op_type == "HardSwish":
            self.finish(node.output[0], self.draft.add("Mul", x, gate))
        else:
            self.rounded[node.output[0]] = gate, unit
            self.integer.add(node.output[0])

    def layer(self, node: NodeProto) -> None:
        weight, *bias = (self.found.constants[name] for name in node.input[1:])
        settings = settings_of(node)
        if weight.ndim == 4 and weight.shape[1] == RGB and settings.get("group", 1) == 1:
            # The fast integer kernels read channels in fours, which halves the time of a first layer.
            weight, grid = np.pad(weight, ((0, 0), (0, 1), (0, 0), (0, 0))), self.read(node.input[0])[1]
            source = self.through(
                self.draft.add("Pad", self.latest(node.input[0]), self.draft.ints([0] * 5 + [1, 0, 0])), grid
            )
        else:
            source, grid = self.read(node.input[0])
        value = self.copy(
            node, source, *self.parameters(node, settings, weight, bias, grid.scale) if self.weights else ()
        )
        if node.op_type == "MatMul" or node.output[0] in self.found.outputs:
            self.draft.nodes[-1].output[0] = node.output[0]
        else:
            self.finish(node.output[0], value)

    def parameters(
        self, node: NodeProto, settings: dict, weight: np.ndarray, bias: list, input_scale: float
    ) -> list[str]:
        depthwise = (
            node.op_type == "Conv" and settings.get("group", 1) == len(weight) > 1 and weight.shape[1] == 1
        )
        largest = 127 if depthwise else SAFE_WEIGHT
        steps, scale, bias = self.rounded_weight(node, weight, bias, input_scale, largest)

        def stored(values: np.ndarray, step: np.ndarray, kind: type, axis: int) -> str:
            parts: tuple = np.rint(values).astype(kind), step.ravel(), np.zeros(step.size, kind)
            return self.draft.add("DequantizeLinear", *map(self.draft.constant, parts), axis=axis)

        bias_step = scale.ravel() * np.float32(input_scale)
        return [
            stored(steps, scale, np.int8, _output_axis(node)),
            *(stored(values / bias_step, bias_step, np.int32, 0) for values in bias),
        ]

    def rounded_weight(
        self, node: NodeProto, weight: np.ndarray, bias: list, input_scale: float, largest: int
    ) -> tuple[np.ndarray, np.ndarray, list]:
        """Its steps, their scale, and the bias that makes up for the rounding."""
        others = tuple(axis for axis in range(weight.ndim) if axis != _output_axis(node))
        scale = np.abs(weight).max(others, keepdims=True) / largest
        floor = (
            np.abs(bias[0]).reshape(scale.shape) / input_scale / 2**30 if bias else 0
        )  # the bias must fit in int32
        scale = np.maximum(np.maximum(scale, floor), 1e-12).astype(np.float32)

        steps = (
            balanced(weight / scale, largest) if self.means else np.rint(weight / scale)
        )  # a probe has none
        if bias and node.op_type == "Conv" and (means := self.means.get(node.input[0])) is not None:
            means = np.pad(means, (0, max(0, weight.shape[1] - len(means))))
            bias = [bias[0] - mean_shift(steps * scale - weight, means)]
        return steps, scale, bias


class TensorRtRewriter(Rewriter):
    """Symmetric int8, rounded only where a layer, an average or a shortcut reads it.

    TensorRT fuses all between a layer and the next rounding: its bias, a residual Add, SiLU.
    """

    span = -128, 127

    def run(self) -> Draft:
        last_layer: dict[str, int] = defaultdict(lambda: -1)  # the latest integer layer behind a tensor
        for position, node in enumerate(self.found.nodes):
            inputs, behind = list(node.input), [last_layer[name] for name in node.input]
            latest = position if node.output[0] in self.chosen else max(behind, default=-1)
            last_layer.update(dict.fromkeys(node.output, latest))
            if latest == position:
                self.layer(node)
                continue
            follows = latest >= 0 and self.found.nodes[latest].op_type == "Conv"
            is_residual = node.op_type == "Add" and 0 <= min(behind) < latest
            if (
                follows
                and node.output[0] not in self.found.decoded
                and (is_residual or node.op_type in AVERAGES)
            ):
                shortcut = behind.index(min(behind))
                inputs[shortcut] = self.read(inputs[shortcut])[0]
            self.in_float(node, *inputs)
        return self.draft

    def grid(self, low: float, high: float) -> Grid:
        return Grid(max(-low, high, 1e-6) / 127, 0)

    def on(self, grid: Grid) -> tuple[str, str]:
        return self.draft.constant(grid.scale, np.float32), self.draft.constant(0, np.int8)

    def layer(self, node: NodeProto) -> None:
        source, grid = self.read(node.input[0])
        if not self.weights:
            return
        weight, *bias = (self.found.constants[name] for name in node.input[1:])
        steps, scale, bias = self.rounded_weight(node, weight, bias, grid.scale, 127)
        # TensorRT 8.2 refuses int8 constants, so the weight is stored in float, already on its grid.
        value = self.draft.constant(steps * scale, np.float32)
        on = self.draft.constant(scale.ravel()), self.draft.constant(np.zeros(scale.size, np.int8))
        for op in ("QuantizeLinear", "DequantizeLinear"):
            value = self.draft.add(op, value, *on, axis=_output_axis(node))
        value = self.copy(node, source, value)
        # onnxruntime turns a layer's own bias into int32, which TensorRT refuses. It leaves an Add alone.
        for values in bias:
            by_channel = values.reshape(1, -1, *[1] * (weight.ndim - 2))
            self.draft.add("Add", value, self.draft.constant(by_channel, np.float32))
        self.draft.nodes[-1].output[0] = node.output[0]


def _output_axis(node: NodeProto) -> int:
    return int(node.op_type != "Conv" and not settings_of(node).get("transB"))
