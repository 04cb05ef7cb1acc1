"""From a trained network to the ONNX model that would ship, at a given precision."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch

from edgesel.graph.network import Network
from edgesel.graph.plan import Precision
from edgesel.onnx_io.calibration import calibrate
from edgesel.onnx_io.files import at_precision, hollowed, with_batch_of_one
from edgesel.onnx_io.parity import verified_onnx
from edgesel.onnx_io.quantising import FLOAT_LAYERS, Quantiser
from edgesel.onnx_io.running import Runtime
from edgesel.recovery.lessons import Lessons, sample_size
from edgesel.targets.target import Target

CALIBRATION_IMAGES, RARE_IMAGES = 48, 48
SECONDS_EACH = 0.06
WORTH_TIME = 2.0  # a slower variant must be this many times closer to fp32
NEGLIGIBLE = 0.005  # of the distance between two unrelated images' outputs


class Shipping:
    def __init__(self, lessons: Lessons, symmetric: bool) -> None:
        self.lessons, self.symmetric = lessons, symmetric
        self.float_layers, self.rare = 0, lessons.rare_places(RARE_IMAGES)

    def _examples(self, network: Network) -> list[list[np.ndarray]]:
        """Usual images, and then rare ones."""
        usual = np.arange(min(CALIBRATION_IMAGES, len(self.lessons.pool)))
        images = self.lessons.arrays(np.append(usual, self.rare), network.card.preprocessing)
        return [[x[index : index + 1] for x in images] for index in range(len(images[0]))]

    def _variants(
        self, network: Network, model: onnx.ModelProto, options: Sequence[int]
    ) -> list[onnx.ModelProto]:
        quantiser = Quantiser(model, self.symmetric)
        calibration = calibrate(model, quantiser.activations(), self._examples(network), len(self.rare))
        return [
            at_precision(quantiser.quantise(calibration, count), network.card, "int8") for count in options
        ]

    def convert(self, network: Network, precision: Precision) -> onnx.ModelProto:
        model = verified_onnx(network, self.lessons.arrays(np.arange(3), network.card.preprocessing))
        if precision == "int8":
            return self._variants(network, model, [self.float_layers])[0]
        return at_precision(model, network.card, precision)

    def tune(self, network: Network, target: Target | None) -> onnx.ModelProto:
        """The fastest INT8 variant that is about as close to fp32 as any. Later conversions follow it."""
        reference, examples, task = self.convert(network, "fp32"), self._examples(network), self.lessons.task
        options = [count for count in FLOAT_LAYERS if count < max(1, len(Quantiser(reference).layers))]
        variants = self._variants(network, reference, options)

        examples = examples[: sample_size(network, len(examples))]

        def outputs(model: onnx.ModelProto) -> list[torch.Tensor]:
            return [
                torch.from_numpy(np.concatenate(parts))
                for parts in zip(*Runtime(model).map(examples), strict=True)
            ]

        wanted = outputs(reference)
        errors = np.array([task.distance(outputs(variant), wanted, None) for variant in variants])
        unrelated = task.distance([y.roll(1, 0) for y in wanted], wanted, None)
        close = np.flatnonzero(errors <= max(WORTH_TIME * errors.min(), NEGLIGIBLE * unrelated, errors.min()))
        best = close[np.argmin(time_models(target, [variants[index] for index in close])) if target else 0]
        self.float_layers = options[best]
        return variants[best]


def timeable(target: Target, model: onnx.ModelProto) -> bytes:
    file = with_batch_of_one(model)
    return hollowed(file) if target.device.remote else file


def time_models(target: Target, models: Sequence[onnx.ModelProto]) -> list[float]:
    timings = target.time([timeable(target, model) for model in models], SECONDS_EACH * len(models))
    return [timing.median_ms for timing in timings]
