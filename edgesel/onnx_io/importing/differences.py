"""Finding the operator that PyTorch and onnxruntime disagree on."""

import onnx
import torch
from torch import Tensor

from edgesel.core.errors import gist
from edgesel.graph.network import mismatch
from edgesel.onnx_io.importing.module import OnnxModule
from edgesel.onnx_io.importing.operators import Images
from edgesel.onnx_io.parity import SLACK, TOLERANCE
from edgesel.onnx_io.running import Runtime


@torch.no_grad()
def first_difference(model: onnx.ModelProto, module: OnnxModule, given: Tensor) -> str:
    """Each step is given onnxruntime's operands, so that earlier rounding is not blamed on it."""
    names = [name for step in module.steps for name in step.outputs if name]
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    theirs = dict(zip(names, map(torch.from_numpy, Runtime(probe)([given.numpy()])), strict=True))
    theirs[module.source] = given
    for step in module.steps:
        where = f"{step.call.kind}, where it makes {step.outputs[0]!r}"
        try:
            ours = module.take(step, theirs, Images(len(given), (1, 1)))
        except Exception as error:
            return f"edgesel cannot follow its use of {where} ({gist(error)})"
        if mismatch([theirs[name] for name in ours], list(ours.values()), SLACK) > TOLERANCE:
            return f"PyTorch first differs from onnxruntime at its {where}"
    return "its outputs differ between PyTorch and onnxruntime, though no one operator does"
