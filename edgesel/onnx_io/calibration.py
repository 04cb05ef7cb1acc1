"""The range of each activation on real images."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgesel.onnx_io.draft import Draft
from edgesel.onnx_io.running import Runtime
from edgesel.onnx_io.translations import reduce

Ranges = dict[str, tuple[float, float]]
COVERED = 90  # percent of images whose extremes fit; the rarer ones would cost every image its precision


def activation_ranges(
    model: onnx.ModelProto, names: Sequence[str], examples: Iterable[Sequence[np.ndarray]]
) -> Ranges:
    draft = Draft(model.opset_import[0].version, "range")
    rows = [draft.add("Flatten", name, axis=0) for name in names]
    extremes = [reduce(draft, op, row, [1]) for row in rows for op in ("ReduceMin", "ReduceMax")]
    result = draft.add("Concat", *extremes, axis=1)
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.node.extend(draft.nodes)
    probe.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in draft.constants.items()
    )
    del probe.graph.output[:]
    probe.graph.output.append(helper.make_tensor_value_info(result, TensorProto.FLOAT, None))
    seen = np.concatenate([outputs[0] for outputs in Runtime(probe).map(examples)])
    lows, highs = np.percentile(seen[:, ::2], 100 - COVERED, 0), np.percentile(seen[:, 1::2], COVERED, 0)
    return {name: (float(low), float(high)) for name, low, high in zip(names, lows, highs, strict=True)}
