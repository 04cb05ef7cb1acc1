"""No ONNX model is used before it has given PyTorch's outputs."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxsim
import torch

from edgesel.core.errors import InputError, gist
from edgesel.graph.network import Network, exactly, mismatch
from edgesel.onnx_io.files import card_in, labelled
from edgesel.onnx_io.running import Runtime
from edgesel.onnx_io.writing import write_onnx

TOLERANCE = 2e-3
SLACK = 1e-6  # onnxruntime's sigmoid is only this exact, however small its result


class ParityError(InputError):
    pass


def simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    return labelled(onnxsim.simplify(model)[0], card_in(model))


def verified_onnx(network: Network, inputs: Sequence[np.ndarray] | None = None) -> onnx.ModelProto:
    """Simplified, in fp32. It is checked on `inputs` or on noise: singly, as it ships, and as a batch."""
    inputs = [x[:3] for x in inputs] if inputs else [x.cpu().numpy() for x in network.noise(3)]
    batches = inputs, [x[:1] for x in inputs]
    with torch.no_grad(), exactly():
        expected = [network.run([torch.from_numpy(x).to(network.device) for x in batch]) for batch in batches]
    model = write_onnx(network)
    try:
        model = simplified(model)
        found = map(Runtime(model), batches)
        difference = max(mismatch(*pair, SLACK) for pair in zip(expected, found, strict=True))
    except Exception as error:
        raise InputError(
            f"onnxruntime cannot run the exported model ({gist(error)}). Replace the operator that it names."
        ) from error
    if difference > TOLERANCE:
        raise ParityError(
            f"The ONNX model's outputs differ from PyTorch's by {difference:.1%}, so it is not used. "
            "Look for steps that rounding can tip over, such as sorting or thresholds, "
            "and move them outside the model."
        )
    return model
