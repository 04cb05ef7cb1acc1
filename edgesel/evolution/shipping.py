"""From a trained network to the ONNX model that would ship, at a given precision."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch

from edgesel.graph.network import Network
from edgesel.graph.plan import Precision
from edgesel.onnx_io.calibration import activation_ranges
from edgesel.onnx_io.files import at_precision, hollowed, with_batch_of_one
from edgesel.onnx_io.parity import verified_onnx
from edgesel.onnx_io.quantising import FLOAT_LAYERS, Quantiser
from edgesel.onnx_io.running import Runtime
from edgesel.recovery.lessons import Lessons
from edgesel.targets.target import Target

CALIBRATION_IMAGES = 48
SECONDS_EACH = 0.06
WORTH_TIME = 2.0  # a slower variant must be this many times closer to fp32
NEGLIGIBLE = 0.01  # of the distance between two unrelated images' outputs


class Shipping:
    def __init__(self, lessons: Lessons, target: Target | None, symmetric: bool) -> None:
        self.lessons, self.target, self.symmetric = lessons, target, symmetric
        self.float_layers = 0

    def convert(self, network: Network, precision: Precision, *, tune: bool = False) -> onnx.ModelProto:
        """With `tune`, INT8 is also tried with other numbers of float layers, and the best is remembered."""
        count = min(CALIBRATION_IMAGES, len(self.lessons.pool))
        images = self.lessons.split.inputs(self.lessons.pool[:count], network.card.preprocessing)
        model = verified_onnx(network, images)
        if precision != "int8":
            return at_precision(model, network.card, precision)
        quantiser = Quantiser(model, self.symmetric)
        if not quantiser.layers:
            return at_precision(model, network.card, precision)
        singly = [[x[index : index + 1] for x in images] for index in range(count)]
        ranges = activation_ranges(model, quantiser.activations(), singly)
        options = [n for n in FLOAT_LAYERS if n < len(quantiser.layers) and (tune or n <= self.float_layers)]
        variants = {
            n: at_precision(quantiser.quantise(ranges, n), network.card, precision)
            for n in (options if tune else options[-1:])
        }
        if not tune:
            return variants[options[-1]]
        self.float_layers = options[self._best(model, list(variants.values()), singly)]
        return variants[self.float_layers]

    def _best(self, reference: onnx.ModelProto, variants: list[onnx.ModelProto], examples: Sequence[Sequence[np.ndarray]]) -> int:
        def outputs(model: onnx.ModelProto) -> list[torch.Tensor]:
            return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*Runtime(model).map(examples), strict=True)]

        task, wanted = self.lessons.task, outputs(reference)
        errors = np.array([task.distance(outputs(variant), wanted, None) for variant in variants])
        unrelated = task.distance([y.roll(1, 0) for y in wanted], wanted, None)
        close = np.flatnonzero(errors <= max(WORTH_TIME * errors.min(), NEGLIGIBLE * unrelated))
        if not self.target or len(close) == 1:
            return int(close[0])
        return int(close[np.argmin(self.time([variants[index] for index in close]))])

    def time(self, models: Sequence[onnx.ModelProto]) -> list[float]:
        assert self.target
        files = [with_batch_of_one(model) for model in models]
        files = [hollowed(file) for file in files] if self.target.device.remote else files
        return [timing.median_ms for timing in self.target.time(files, SECONDS_EACH * len(files))]
