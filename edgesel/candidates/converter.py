"""From a trained network to the ONNX model that would ship, as its plan says."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch

from edgesel.graph.network import Network
from edgesel.graph.plan import Grids, Plan
from edgesel.onnx_io.calibration import Calibration, calibrate
from edgesel.onnx_io.files import at_precision
from edgesel.onnx_io.parity import verified_onnx
from edgesel.onnx_io.quantising import FLOAT_LAYERS, Quantiser
from edgesel.onnx_io.running import Runtime
from edgesel.onnx_io.writing import with_tensor_names
from edgesel.recovery.teacher import TeacherCache, images_to_judge, sample_size

CALIBRATION_IMAGES = 48  # usual ones, and as many of rare classes
WORTH_TIME = 2.0  # a slower variant must be this many times closer to fp32
NEGLIGIBLE = 0.005  # of the distance between two unrelated images' outputs


class Converter:
    def __init__(self, teacher: TeacherCache, symmetric: bool) -> None:
        self.teacher, self.symmetric = teacher, symmetric
        count = min(CALIBRATION_IMAGES, images_to_judge(teacher.original))
        self.usual, self.rare = np.arange(min(count, len(teacher.pool))), teacher.rare_places(count)

    def convert(self, network: Network, plan: Plan) -> onnx.ModelProto:
        model = verified_onnx(network, self.teacher.arrays(np.arange(3), network.card.preprocessing))
        if plan.precision == "int8":
            return self._quantised(network, model, [plan.float_layers])[0]
        return at_precision(model, network.card, plan.precision)

    def accurate_int8(self, network: Network) -> dict[int, onnx.ModelProto]:
        """By their `float_layers`, the INT8 variants that are about as close to fp32 as any."""
        reference, examples, task = self.convert(network, Plan()), self._examples(network), self.teacher.task
        counts = [count for count in FLOAT_LAYERS if count < max(1, len(Quantiser(reference).layers))]
        variants = self._quantised(network, reference, counts)

        def outputs(model: onnx.ModelProto) -> list[torch.Tensor]:
            batches = Runtime(model).map(examples[: sample_size(network, len(examples))])
            return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*batches, strict=True)]

        wanted = outputs(reference)
        errors = np.array([task.distance(outputs(variant), wanted, None) for variant in variants])
        unrelated = task.distance([y.roll(1, 0) for y in wanted], wanted, None)
        most = max(WORTH_TIME * errors.min(), NEGLIGIBLE * unrelated, errors.min())
        return {counts[at]: variants[at] for at in np.flatnonzero(~(errors > most))}

    def grids(self, network: Network, plan: Plan) -> Grids:
        """How its INT8 model would round each node's result."""
        model, names = with_tensor_names(network)
        quantiser, calibration = self._calibrated(network, model)
        grids = quantiser.grids(calibration, plan.float_layers)
        return {node: grids[name] for node, name in names.items() if isinstance(name, str) and name in grids}

    def _examples(self, network: Network) -> list[list[np.ndarray]]:
        """Usual images, and then rare ones."""
        images = self.teacher.arrays(np.append(self.usual, self.rare), network.card.preprocessing)
        return [[x[index : index + 1] for x in images] for index in range(len(images[0]))]

    def _calibrated(self, network: Network, model: onnx.ModelProto) -> tuple[Quantiser, Calibration]:
        quantiser = Quantiser(model, self.symmetric)
        return quantiser, calibrate(model, quantiser.activations(), self._examples(network), len(self.rare))

    def _quantised(
        self, network: Network, model: onnx.ModelProto, counts: Sequence[int]
    ) -> list[onnx.ModelProto]:
        quantiser, ranges = self._calibrated(network, model)
        return [at_precision(quantiser.quantise(ranges, count), network.card, "int8") for count in counts]
