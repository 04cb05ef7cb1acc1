"""The range and the mean of each activation on real images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgesel.onnx_io.draft import Draft
from edgesel.onnx_io.running import Runtime
from edgesel.onnx_io.translations import reduce

Ranges = dict[str, tuple[float, float]]
COVERED = 90  # percent of images whose extremes fit; the rarer ones would cost every image its precision


@dataclass(frozen=True)
class Calibration:
    ranges: Ranges
    means: dict[str, np.ndarray] = field(default_factory=dict)  # per channel, of what convolutions read


def calibrate(
    model: onnx.ModelProto, names: Sequence[str], examples: Iterable[Sequence[np.ndarray]], rare: int = 0
) -> Calibration:
    """The last `rare` examples are of rare classes. Their extremes are their signal, so all of them fit."""
    if not names:
        return Calibration({})
    draft = Draft(model.opset_import[0].version, "range")
    rows = [draft.add("Flatten", name, axis=0) for name in names]
    extremes = [reduce(draft, op, row, [1]) for row in rows for op in ("ReduceMin", "ReduceMax")]
    convolved = list({node.input[0] for node in model.graph.node if node.op_type == "Conv"} & set(names))
    results = [draft.add("Concat", *extremes, axis=1)]
    results += [draft.add("GlobalAveragePool", name) for name in convolved]
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.node.extend(draft.nodes)
    probe.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in draft.constants.items()
    )
    del probe.graph.output[:]
    probe.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in results
    )
    seen, *pooled = map(np.concatenate, zip(*Runtime(probe).map(examples), strict=True))
    usual = len(seen) - rare
    lows = np.vstack([np.percentile(seen[:usual, ::2], 100 - COVERED, 0), seen[usual:, ::2]]).min(0)
    highs = np.vstack([np.percentile(seen[:usual, 1::2], COVERED, 0), seen[usual:, 1::2]]).max(0)
    return Calibration(
        {name: (float(low), float(high)) for name, low, high in zip(names, lows, highs, strict=True)},
        {name: values[:usual].mean(0).ravel() for name, values in zip(convolved, pooled, strict=True)},
    )
